"""A residual MLP on each pixel, as one operator for a CPU in float32, where nothing is learning.

A few pixels at a time go through both layers, so the hidden map is never written out.
"""
