import dataclasses
import importlib

import pytest
import torch


@pytest.fixture(autouse=True)
def forget_back_ends():
    """Some tests change the back end, which is remembered for each kind of call."""
    from morphtransformer.ops.max_plus import eager

    eager._routine.cache_clear()
    yield
    eager._routine.cache_clear()


@pytest.fixture(params=["numba", "torch", "triton"])
def backend(request, monkeypatch):
    """Runs a test on each back end: Triton's on a GPU if there is one, and otherwise in its interpreter."""
    from morphtransformer.ops import register

    if request.param == "triton":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            with torch.device("cuda"):
                yield request.param
            return
        # The interpreter spends half its time looking for overflows, which it would report only when debugging.
        builder = importlib.import_module("triton.runtime.interpreter").interpreter_builder
        monkeypatch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
        # Its time goes by the program, however many threads that has.
        monkeypatch.setattr("morphtransformer.ops.max_plus.gpu.FORWARD_THREADS", 4096)
        monkeypatch.setattr("morphtransformer.ops.max_plus.gpu.BACKWARD_THREADS", 1024)
    if request.param != "numba":
        name = "reference" if request.param == "torch" else "gpu"
        monkeypatch.setattr(register, "backend", lambda package, _: importlib.import_module(f"{package}.{name}"))
    yield request.param
