"""Compile, for the GPU architecture given, what real calls would launch. Needs no GPU."""

import functools
import importlib
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from morphtransformer import flat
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


@functools.cache
def backend(package, _):
    module = importlib.import_module(f"{package}.gpu")
    for name, kernel in vars(module.triton_kernels).items():
        if isinstance(kernel, triton.JITFunction) and not name.startswith("_"):
            kernel.run = functools.partial(compile_only, kernel.run)
    return module


register.backend = backend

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

flat.distance_transform(torch.ones(2, 70, dtype=torch.bool))
for dtype in (torch.bool, torch.bfloat16):
    flat.fill_holes(torch.ones(40, dtype=dtype), ndim=1)

flat.erode(torch.ones(9, 9, dtype=torch.bool), flat.diamond(1))
flat.dilate(torch.ones(9, 9, dtype=torch.bfloat16, requires_grad=True), (3,))
flat.soft_skeleton(torch.ones(9, 9, requires_grad=True), 0).sum().backward()
