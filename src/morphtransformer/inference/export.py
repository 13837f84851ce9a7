"""A classifier as one ONNX file, checked in ONNX Runtime before it is written."""

import contextlib
import copy
import importlib.util
import io
import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.preprocessing import RESIZE_RULE, Preprocessing
from ..errors import InputError
from ..files import write_atomically
from .classifier import Classifier

TOLERANCE = 1e-4


def _probe_images(preprocessing: Preprocessing, count: int) -> Tensor:
    """Blotches and grain with the training data's mean and deviation."""
    generator = torch.Generator().manual_seed(count)
    height, width, channels = preprocessing.shape
    blotches = functional.interpolate(
        torch.randn(count, channels, 5, 5, generator=generator), (height, width), mode="bilinear"
    )
    values = (blotches + 0.2 * torch.randn(blotches.shape, generator=generator)).permute(0, 2, 3, 1).contiguous()
    values = values * torch.tensor(preprocessing.std) + torch.tensor(preprocessing.mean)
    return (values.clamp(0, 1) * 255).to(torch.uint8) if preprocessing.dtype == "uint8" else values


def _graph(classifier: Classifier) -> bytes:
    config = classifier.config
    pipeline = copy.deepcopy(nn.Sequential(classifier.normalise, classifier.model, nn.Softmax(1))).cpu().eval()
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                pipeline,
                (_probe_images(config.preprocessing, 2),),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: "batch"}],
                dynamo=True,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold the paths of this machine
    metadata = {
        "classes": json.dumps(config.classes),
        "resize": RESIZE_RULE,
        "input_shape": json.dumps(config.preprocessing.shape),
    }
    if config.scene:
        metadata |= {"resize": "none: the input is a patch of reduced bands", "scene": json.dumps(config.scene)}
    elif config.preprocessing.dtype != "uint8":
        metadata["scale"] = "divide integer pixels by their type's maximum; give floats as they are"
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def export_onnx(classifier: Classifier, path: Path) -> float:
    """Returns the largest difference between ONNX Runtime's probabilities and ours."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise InputError(f"export needs more packages; run: pip install {' '.join(missing)}")
    import onnxruntime

    graph = _graph(classifier)
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 7):
        images = _probe_images(classifier.config.preprocessing, count)
        (found,) = session.run(None, {"images": images.numpy()})
        differences.append(np.abs(found - classifier.logits(images).softmax(1).numpy()).max())
    if not (difference := float(np.max(differences))) <= TOLERANCE:
        raise InputError(
            f"the exported model differs from the run by {difference:.2g}, over {TOLERANCE:g}; nothing was written"
        )
    write_atomically(path, graph)
    return difference
