"""A top hat in an ordinary network finds small bright specks on an uneven background."""

import torch
from torch import nn

from morphtransformer.nn import TopHat2d


def specimens(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Smooth blotches. Half of the images also have one speck."""
    images = nn.functional.interpolate(torch.randn(count, 1, 4, 4), size=24, mode="bicubic")
    labels = torch.randint(2, (count,))
    images[torch.arange(count), 0, *torch.randint(2, 22, (2, count))] += labels
    return images, labels


torch.manual_seed(0)
model = nn.Sequential(
    TopHat2d(1, 4, kernel_size=3), nn.Conv2d(1, 8, 3), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2)
)
optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(150):
    images, labels = specimens(32)
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimiser.step()

images, labels = specimens(1000)
accuracy = (model(images).argmax(1) == labels).float().mean().item()
print(f"Accuracy on new images: {accuracy:.1%}")
