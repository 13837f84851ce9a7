"""Bringing the `config.json` of an earlier format up to date. It happens in memory: the folder is left as it is."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..checks import checked, field_names
from ..data.scale import Scale
from ..models import Architecture

# Some or all runs of format 1 lack these fields.
_ARCHITECTURE_1 = {
    "pass_through": True,
    "overlap": False,
    "element_dome": 0.0,
    "small_first_kernel": False,
    "residues": False,
}
_RECIPE_1 = {
    "hold": 0.0,
    "momentum": 0.9,
    "shrunk_until": 0.0,
    "balance": 0.0,
    "margins": [],
    "mirrored_until": 0.0,
    "overlay": 0.0,
}
# All runs of formats 1 and 2 lack these.
_ARCHITECTURE_2 = {"grey": False, "stem_downsample": "dilation", "traces": 0, "trace_rounds": 3}


def _architecture_from_1(old: dict[str, Any]) -> dict[str, Any]:
    if missing := set(field_names(Architecture)) - {*old, *_ARCHITECTURE_1, *_ARCHITECTURE_2}:
        raise KeyError(f"architecture.{min(missing)}")
    # Format 1 stored the stride that was asked for, but other stems ignored it, and an odd one was rounded down.
    stride = old["stem_stride"] if old["stem"] == "strided" else 1
    stride = max(1, stride // 2 * 2) if isinstance(stride, int) else stride
    return asdict(checked(Architecture, _ARCHITECTURE_1 | old | {"stem_stride": stride}, "architecture.{}".format))


def _cube_scale_from_1(scene: dict[str, Any]) -> dict[str, Any] | None:
    """Format 1 kept only the bands' means. They tell the scale, unless the cube was centred."""
    means = np.array(scene["band_mean"], float)
    noise = np.linalg.norm(np.linalg.pinv(np.array(scene["band_projection"], float)), axis=0)  # which it makes 1
    is_centred = means.mean() < noise.mean() or np.mean(means < 0) > 0.2
    return None if is_centred else asdict(Scale.estimated(means.tolist(), (means / 2).tolist()))


def _preprocessing_from_1(old: dict[str, Any]) -> dict[str, Any]:
    stored = old["preprocessing"]
    is_ordinary = stored["dtype"] == "uint8" and stored["channels"] in (1, 3)
    scale = old["scene"] and _cube_scale_from_1(old["scene"])
    return stored | {"scale": scale, "declared_depth": is_ordinary}


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "task": "scene" if old["scene"] else "images",
        "scene": old["scene"] and old["scene"] | {"band_loadings": None},
        "architecture": old["architecture"] and _architecture_from_1(old["architecture"]),
        "preprocessing": _preprocessing_from_1(old),
        "split": old["split"] | {"digests": "stored", "left_out_count": 0},
        "recipe": _RECIPE_1 | old["recipe"] | {"adamw_heads": "last", "flips": bool(old["recipe"]["flips"])},
    }


def _from_2(old: dict[str, Any]) -> dict[str, Any]:
    if not (architecture := old["architecture"]):
        return old
    unchanged: dict[str, Any] = (
        {"overlap": False} if architecture["downsample"] == "maxpool" else {}
    )  # max pools never overlapped
    if type(architecture["entry_kernel"]) is int and architecture["entry_kernel"] > 0:
        unchanged["entry_kernel"] = architecture["entry_kernel"] | 1  # an even size was rounded up
    return old | {"architecture": architecture | _ARCHITECTURE_2 | unchanged}


def migrated(values: dict[str, Any], version: int) -> dict[str, Any]:
    for step in (_from_1, _from_2)[version - 1 :]:
        values = step(values)
    return values
