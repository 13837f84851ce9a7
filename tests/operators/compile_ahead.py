"""Compile, for the GPU architecture given, what real calls would launch. Needs no GPU."""

import importlib
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from morphtransformer import flat
from morphtransformer.functional import erosion2d, geodesic_dilation2d
from morphtransformer.ops import register
from morphtransformer.ops.max_plus import gpu


def compile_instead_of_launching(capability, on_launch):
    """From now on, a call on CPU tensors gives each kernel, its grid and its named arguments to `on_launch`."""
    target, run = GPUTarget("cuda", capability, 32), triton.JITFunction.run

    def compile_only(function, *arguments, grid, warmup, **constants):
        kernel = run(function, *arguments, grid=grid, warmup=True, **constants)
        assert kernel.asm["cubin"] and f"sm_{capability}" in kernel.asm["ptx"]
        on_launch(kernel, grid, dict(zip(function.arg_names, arguments, strict=False)) | constants)

    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    triton.JITFunction.run = compile_only
    register.backend = lambda package, _: importlib.import_module(f"{package}.gpu")


def call_every_kernel():
    for dtype, layout, groups, beta, long_offsets in [
        (torch.float64, torch.contiguous_format, 32, None, False),
        (torch.bfloat16, torch.channels_last, 1, None, True),
        (torch.float16, torch.channels_last, 32, 2.0, True),
        (torch.float32, torch.contiguous_format, 1, 2.0, False),
    ]:
        gpu.LARGEST_SHORT_OFFSET = 0 if long_offsets else 2**30
        x = torch.zeros(2, 32, 10, 10, dtype=dtype).to(memory_format=layout).requires_grad_()
        w = torch.zeros(32, 32 // groups, 2, 2, requires_grad=True)
        erosion2d(x, w, groups=groups, beta=beta).sum().backward()  # the soft one runs the hard one without winners

    flat.distance_transform(torch.ones(2, 70, dtype=torch.bool))
    for dtype in (torch.bool, torch.bfloat16):
        flat.fill_holes(torch.ones(40, dtype=dtype), ndim=1)

    flat.erode(torch.ones(9, 9, dtype=torch.bool), flat.diamond(1))
    flat.dilate(torch.ones(9, 9, dtype=torch.bfloat16, requires_grad=True), (3,))
    flat.soft_skeleton(torch.ones(9, 9, requires_grad=True), 0).sum().backward()
    geodesic_dilation2d(torch.ones(1, 9, 70, requires_grad=True), torch.ones(1), 1).sum().backward()


if __name__ == "__main__":
    compile_instead_of_launching(int(sys.argv[1]), lambda kernel, *_: print(kernel.name))
    call_every_kernel()
