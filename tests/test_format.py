"""Runs saved in a released format must keep opening, and keep their meaning."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import morphtransformer as mt
from morphtransformer.inference.run_folder import read_config

SAVED = sorted(Path(__file__).parent.glob("saved_runs/*/config.json"))


def made_up_weights(model):
    """They follow from each tensor's name and shape alone, so a renamed or reshaped one changes the answer."""
    weights = {}
    for name, tensor in model.state_dict().items():
        values = np.sin(np.arange(tensor.numel()) ** 2 * 0.37 + zlib.crc32(name.encode()) % 1000).reshape(tensor.shape)
        is_scale = name.endswith("running_var") or (tensor.dim() == 1 and name.endswith("weight"))
        values = 1 + values / 4 if is_scale else values * (1.5 / tensor[0].numel() ** 0.5 if tensor.dim() > 1 else 0.2)
        weights[name] = torch.tensor(values).to(tensor.dtype)
    return weights


def answer(config, folder):
    shutil.copy(config, folder)
    safetensors.torch.save_file(made_up_weights(read_config(folder).build_model()), folder / "model.safetensors")
    classifier = mt.load(folder)
    pixels = (np.arange(20 * 24 * 12).reshape(20, 24, 12) ** 2 % 251).astype(np.uint8)
    if classifier.config.scene:
        return np.log(classifier.predict_proba(pixels + 900.0)[3, 4])
    return np.log(classifier.predict_proba([pixels[..., :3]])[0] + 1e-30)


@pytest.mark.parametrize("config", SAVED, ids=lambda path: path.parent.name)
def test_a_saved_run_gives_the_answer_that_it_gave_when_it_was_saved(config, tmp_path):
    np.testing.assert_allclose(
        answer(config, tmp_path), json.loads(config.with_name("answer.json").read_text()), rtol=1e-3, atol=1e-3
    )
