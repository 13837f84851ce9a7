"""The exact Euclidean distance transform.

A back end is a module with `transform(mask, output, spacing, signed)`. `mask` is contiguous, bool or of bytes, and not
empty; `spacing` has a number for each of its last axes; `output` is contiguous float32 or float64.

Squared distance is a sum over the axes, so the axes are taken one at a time. Along each, a line of `heights`
becomes its lower envelope, `min(heights[j] + (i - j) ** 2 for j)`. The best `j` never falls as `i` rises, so the
answers at two places bound the search for all those between. A signed transform holds the distances of the
background as negative numbers in the same tensor, since each pixel has only one of the two.
"""
