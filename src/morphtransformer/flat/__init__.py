"""Morphology with fixed shapes, on masks, images and volumes. The values are SciPy's and scikit-image's."""

from .distance import distance_transform
from .reconstruction import fill_holes, reconstruct

__all__ = ["distance_transform", "fill_holes", "reconstruct"]
