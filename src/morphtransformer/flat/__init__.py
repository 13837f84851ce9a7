"""Morphology with fixed shapes, on masks, images and volumes. The values are SciPy's and scikit-image's."""

__all__: list[str] = []
