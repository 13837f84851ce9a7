"""Draws what each operation of `flat` does, into flat.png."""

import torch
from matplotlib.figure import Figure

from morphtransformer import flat

y, x = torch.meshgrid(torch.arange(120), torch.arange(160), indexing="ij")


def disc(row, column, radius):
    return (y - row) ** 2 + (x - column) ** 2 <= radius**2


def bar(top, bottom, left, right):
    return (top <= y) & (y < bottom) & (left <= x) & (x < right)


# Two shapes with a thin bridge, holes, a crack and specks, and a wave apart from them.
mask = disc(42, 42, 28) | bar(18, 66, 98, 146) | bar(41, 44, 60, 100) | disc(12, 84, 2) | disc(72, 82, 2)
mask &= ~(disc(42, 42, 11) | disc(54, 134, 2) | bar(18, 42, 118, 121))
mask |= ((y - 96 - 8 * torch.sin(x / 11)).abs() < 7) & bar(0, 120, 14, 146)

footprint, seed = flat.ball(4), disc(30, 106, 3)
pictures = {
    "mask, with a seed in red": mask,
    "dilate": flat.dilate(mask, footprint),
    "erode": flat.erode(mask, footprint),
    "opening": flat.opening(mask, footprint),
    "closing": flat.closing(mask, footprint),
    "gradient": flat.gradient(mask, footprint),
    "top_hat": flat.top_hat(mask, footprint),
    "black_hat": flat.black_hat(mask, footprint),
    "fill_holes": flat.fill_holes(mask),
    "reconstruct, from the seed": flat.reconstruct(seed, mask),
    "soft_skeleton": flat.soft_skeleton(mask, 25),
    "distance_transform": flat.distance_transform(mask),
}

figure = Figure(figsize=(10, 6.4), layout="constrained")
for axes, (title, picture) in zip(figure.subplots(3, 4).flat, pictures.items(), strict=True):
    axes.imshow(picture.float().numpy(), cmap="Blues", vmin=0, interpolation="nearest")
    axes.contour(mask, [0.5], colors="darkorange", linewidths=0.7)
    axes.set(title=title, xticks=[], yticks=[])
figure.axes[0].contourf(seed, [0.5, 1], colors="red")
figure.savefig("flat.png", dpi=100)
