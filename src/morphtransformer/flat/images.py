"""The check shared by the operations that take `ndim`."""

from torch import Tensor


def check_images(name: str, images: Tensor, ndim: int) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(images).__name__}; convert it with torch.as_tensor")
    if images.is_complex():
        raise TypeError(f"{name} must be bool, integer or real, not {images.dtype}; take its .abs() or .real")
    if not isinstance(ndim, int) or ndim not in (1, 2, 3):
        raise ValueError(f"ndim must be 1, 2 or 3, the number of last axes that make one image, not {ndim!r}")
    if images.dim() < ndim:
        raise ValueError(f"{name} {list(images.shape)} has fewer than {ndim=} axes; lower ndim")
