"""Training on a GPU."""

import pytest
import torch
from samples import SMALL, arrays, stop_at

import morphtransformer as mt
from morphtransformer.training import fit, loop

pytestmark = [pytest.mark.usefixtures("no_report"), pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
SETTINGS = [{"image_size": 32}, {"recipe": "paper", "model": "morph_paper"}]


def train(out, **settings):
    return mt.train(arrays(), out, **{"epochs": 6, "architecture": SMALL, "device": "cuda", "batch_size": 8} | settings)


def assert_same_weights(one, other):
    torch.testing.assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setattr(fit, "has_fast_bfloat16", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_run_opens_on_the_cpu_and_no_step_waits(tmp_path, monkeypatch, compiled):
    original = loop.Loop._step

    def watched(self, *arguments):
        torch.cuda.set_sync_debug_mode("error" if self.position.step > 2 else "default")
        try:
            return original(self, *arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop.Loop, "_step", watched)
    monkeypatch.setattr(fit, "_COMPILE_FROM_STEPS", 0 if compiled else 10**9)
    assert train(tmp_path, epochs=10, flips=True).metrics["accuracy"] == 1
    assert mt.load(tmp_path).evaluate(arrays())["accuracy"] == 1


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_gpu_run_resumes(tmp_path, monkeypatch, repeatable, settings):
    whole = train(tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        stop_at(patch, 7, KeyboardInterrupt)
        train(tmp_path / "broken", **settings)
    assert_same_weights(whole, mt.train(arrays(), tmp_path / "broken", resume=True, device="cuda"))
