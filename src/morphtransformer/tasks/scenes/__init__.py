"""Hyperspectral scenes: each pixel of one cube is classified from the patch around it."""
