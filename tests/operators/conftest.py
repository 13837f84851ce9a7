import pytest
import torch


@pytest.fixture(params=["numba", "torch", "triton"])
def backend(request, monkeypatch):
    """Runs a test on each back end: Triton's on a GPU if there is one, and otherwise in its interpreter."""
    from morphtransformer.kernels import library, reference

    if request.param == "triton":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            with torch.device("cuda"):
                yield request.param
            return
    if request.param != "numba":
        chosen = reference if request.param == "torch" else pytest.importorskip("morphtransformer.kernels.gpu")
        monkeypatch.setattr(library, "backend", lambda _: chosen)
    yield request.param
