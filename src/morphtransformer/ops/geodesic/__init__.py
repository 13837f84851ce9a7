"""Geodesic dilation: levels spread from pixel to pixel, and lose each pixel's cost on the way.

A sweep goes through the rows in order. A pixel is offered the best of its three neighbours in the row before, less its
own cost, and takes that if it is more than it has. A round is four sweeps: down, right, up and left.

A back end is a module with `forward(levels, costs, rounds)` and `backward(levels, costs, grad, rounds)`. The tensors
are contiguous `[planes, H, W]`, not empty, and alike in shape and dtype, which is float32 or float64.
"""

# Where a pixel's level came from in a sweep. On a tie the lower number wins.
OWN, STRAIGHT, BEFORE, AFTER = range(4)
