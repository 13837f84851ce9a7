"""Morphology with fixed shapes, on masks, images and volumes. The values are SciPy's and scikit-image's."""

from .distance import distance_transform
from .filters import black_hat, closing, dilate, erode, gradient, opening, top_hat
from .footprints import ball, diamond
from .reconstruction import fill_holes, reconstruct
from .skeleton import soft_skeleton

__all__ = [
    "ball",
    "black_hat",
    "closing",
    "diamond",
    "dilate",
    "distance_transform",
    "erode",
    "fill_holes",
    "gradient",
    "opening",
    "reconstruct",
    "soft_skeleton",
    "top_hat",
]
