"""Reconstruction by dilation, and hole filling, which is its dual with the border for a seed.

Each pixel has a *level*, which starts at the seed, and a *cap*, the mask. A level spreads to the neighbours as far as
their caps allow, until nothing changes. The order of those steps does not affect the result.

A back end is a module with `spread(seed, mask, output, ndim, connectivity)`. The tensors are contiguous, not empty,
and alike in shape and dtype. A `seed` of None asks for the holes of `mask` to be filled. An image that holds a NaN
becomes all NaN. It returns False, with `output` undefined, if the seed exceeds the mask.
"""
