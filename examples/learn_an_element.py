"""A layer learns an unknown structuring element from images and their dilations."""

import torch

from morphtransformer import functional, nn

torch.manual_seed(0)
offsets = torch.arange(-2, 3.0)
secret = -0.2 * (offsets[:, None].abs() + offsets.abs())[None, None]  # a pyramid

layer = nn.Dilation2d(1, 1, kernel_size=5)
optimiser = torch.optim.Adam(layer.parameters(), lr=0.03)
for _ in range(300):
    images = torch.randn(8, 1, 32, 32)
    loss = torch.nn.functional.mse_loss(layer(images), functional.dilation2d(images, secret))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

error = (layer.weight - secret).abs().max().item()
print(layer.weight.detach()[0, 0].round(decimals=2))
print(f"Largest error: {error:.4f}")
