"""Linear layers for a frozen backbone. torch multiplies through MKL, which does not use AVX-512 on AMD's CPUs."""

import torch
from torch import Tensor, nn


class QuickLinear(nn.Linear):
    """Multiplies through oneDNN where nothing is differentiated, cast or traced."""

    def forward(self, x: Tensor) -> Tensor:
        is_recorded = torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing()
        is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if is_recorded or not is_plain or not x.numel():
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")


def use_quick_linears(model: nn.Module) -> None:
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = QuickLinear
