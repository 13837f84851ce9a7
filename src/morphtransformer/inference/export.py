"""A classifier as one ONNX file, checked in ONNX Runtime before it is written."""

import contextlib
import copy
import importlib.util
import io
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.preprocessing import Preprocessing
from ..errors import InputError
from ..files import write_atomically
from .calibration import trust_in
from .predictor import Answers, Predictor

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


def _trust(predictor: Predictor, images: Tensor) -> Tensor:
    """The probes are unfamiliar, which shrinks any difference in their probabilities by this much."""
    if predictor.confidence is None:
        return torch.ones(1)
    familiarity = predictor.confidence.familiarity
    (strangeness,) = predictor.in_batches(lambda part: (predictor.evidence(part).strangeness(familiarity),), images)
    return trust_in(strangeness)[:, None]


class _Exported(nn.Module):
    def __init__(self, predictor: Predictor, outputs: int) -> None:
        super().__init__()
        self.predictor, self.outputs = copy.deepcopy(predictor).cpu(), outputs

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.predictor(images)[: self.outputs])


def _shrink(model: Any) -> None:
    """The optimiser's rewriting takes several times as long if it is given the constants of every slice."""
    from onnx_ir.passes import common
    from onnxscript.optimizer import fold_constants

    fold_constants(model)
    common.RemoveUnusedNodesPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.DeduplicateInitializersPass()(model)
    common.CommonSubexpressionEliminationPass()(model)


def _graph(predictor: Predictor, metadata: dict[str, str], outputs: Sequence[str]) -> bytes:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                _Exported(predictor, len(outputs)).eval(),
                (_probe_images(predictor.preprocessing, 2),),
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=[{0: "batch"}],
                dynamo=True,
                optimize=False,
            )
            assert program is not None
            _shrink(program.model)
            program.optimize()
    finally:
        logger.setLevel(level)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which hold the paths of this machine
    program.model.producer_name = "morphtransformer"
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def export_onnx(
    predictor: Predictor, classes: Sequence[str], notes: dict[str, str], path: Path, unfamiliar: bool = False
) -> float:
    """Returns the largest difference between ONNX Runtime's probabilities and ours."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise InputError(f"export needs more packages; run: pip install {' '.join(missing)}")
    if unfamiliar and predictor.confidence is None:
        raise InputError("this run has no record of what is familiar; drop --unfamiliar, or train it again")
    import onnxruntime

    shape = json.dumps(predictor.preprocessing.shape)
    graph = _graph(
        predictor, {"classes": json.dumps(classes), "input_shape": shape} | notes, Answers._fields[: 1 + unfamiliar]
    )
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 7):
        images = _probe_images(predictor.preprocessing, count)
        (found,) = session.run(["probabilities"], {"images": images.numpy()})
        differences.append(
            ((torch.from_numpy(found) - predictor.probabilities(images)).abs() / _trust(predictor, images)).max()
        )
    if not (difference := float(np.max(differences))) <= TOLERANCE:
        raise InputError(
            f"the exported model differs from the run by {difference:.2g}, over {TOLERANCE:g}; nothing was written"
        )
    write_atomically(path, graph)
    return difference
