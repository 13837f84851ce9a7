"""A dense convolution and the strided dilation of each of its channels, as one operator for a CPU in float32.

The convolution's map stays in the cache, and is never written out. Each output then depends on one pixel of that map,
so at stride 2 the backward pass has a quarter of the convolution's work.
"""
