"""Compile, for the GPU architecture given, what real calls would launch. Needs no GPU."""

import functools
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from morphtransformer.functional import erosion2d
from morphtransformer.ops import register
from morphtransformer.ops.max_plus import gpu

target = GPUTarget("cuda", int(sys.argv[1]), 32)
triton.runtime.driver.set_active(
    SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
)


def compile_only(run, *arguments, warmup, **constants):
    kernel = run(*arguments, warmup=True, **constants)
    assert kernel.asm["cubin"] and f"sm_{target.arch}" in kernel.asm["ptx"]
    print(kernel.name)


for name, kernel in vars(gpu.triton_kernels).items():
    if isinstance(kernel, triton.JITFunction) and not name.startswith("_"):
        kernel.run = functools.partial(compile_only, kernel.run)
register.backend = lambda *_: gpu

for dtype, groups, beta, long_offsets in [
    (torch.float32, 32, None, False),
    (torch.bfloat16, 1, None, True),
    (torch.float16, 32, 2.0, True),
    (torch.float32, 1, 2.0, False),
]:
    gpu.LARGEST_SHORT_OFFSET = 0 if long_offsets else 2**30
    x = torch.zeros(2, 32, 9, 9, dtype=dtype).to(memory_format=torch.channels_last).requires_grad_()
    w = torch.zeros(32, 32 // groups, 3, 3, requires_grad=True)
    erosion2d(x, w, groups=groups, beta=beta).sum().backward()
    erosion2d(x.detach(), w.detach(), groups=groups, beta=beta)
