"""A training step as CUDA graphs. Launching a small network's kernels one by one takes longer than running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_REHEARSALS = 2  # kernels compile, and optimisers make their state, outside a graph


class Replayed:
    """Stands in for `work`, which must take tensors of the same shapes every time, and never wait for the GPU.

    Its Python runs only in the first few calls, and each later call overwrites the result of the one before.
    """

    def __init__(self, work: Callable[..., Any], stream: torch.cuda.Stream) -> None:
        self._work, self._stream, self._calls = work, stream, 0
        self._graph = torch.cuda.CUDAGraph()

    def _rehearse(self, *tensors: Tensor) -> Any:
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            result = self._work(*tensors)
        usual.wait_stream(self._stream)
        return result

    def _record(self, *tensors: Tensor) -> None:
        self._tensors = [tensor.clone() for tensor in tensors]
        # Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._result = self._work(*self._tensors)

    def __call__(self, *tensors: Tensor) -> Any:
        self._calls += 1
        if self._calls <= _REHEARSALS:
            return self._rehearse(*tensors)
        if self._calls == _REHEARSALS + 1:
            self._record(*tensors)
        for kept, tensor in zip(self._tensors, tensors, strict=True):
            kept.copy_(tensor)
        self._graph.replay()
        return self._result
