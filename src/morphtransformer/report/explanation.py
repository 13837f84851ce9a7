"""One image's explanation, as a picture."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..errors import printable
from ..files import atomic_file
from ..inference.explain import Explanation
from .pictures import viewable

_MOST_ELONGATED = 4  # a thinner image is drawn thicker, or it would be a line


def draw_explanation(explanation: Explanation, path: Path) -> None:
    stages, image = explanation.stages, viewable(explanation.pixels)
    figure = Figure(figsize=(10, 4.6 + 2.6 * len(stages)), layout="constrained")
    top, *rows = figure.subfigures(1 + len(stages), squeeze=False, height_ratios=[4.6] + [2.6] * len(stages))[:, 0]
    height, width = image.shape[:2]
    aspect = float(np.clip(height / width, 1 / _MOST_ELONGATED, _MOST_ELONGATED)) * width / height  # of a pixel
    plain, heated = top.subplots(1, 2)
    plain.imshow(image, aspect=aspect)
    plain.set_title(f"{printable(explanation.label)} ({explanation.confidence:.1%})", parse_math=False)
    heated.imshow(image.mean(2), cmap="gray", vmin=0, vmax=255, aspect=aspect)
    reach = np.abs(explanation.heat).max() or 1
    heat = heated.imshow(explanation.heat, cmap="RdBu_r", vmin=-reach, vmax=reach, alpha=0.6, aspect=aspect)
    heated.set_title("Red spoke for this class, blue against")
    top.colorbar(heat, ax=heated, shrink=0.8, label="log-odds lost when hidden")
    for row, (stage, views) in zip(rows, stages.items(), strict=True):
        row.suptitle(f"{stage}: the channel that each operation reshapes most")
        panels = row.subplots(1, 4)
        for view, pair in zip(views, panels.reshape(2, 2), strict=False):
            for panel, values, title in zip(pair, (view.before, view.after), ("before", "after"), strict=True):
                panel.imshow(values, cmap="viridis", aspect=aspect * height / width * values.shape[1] / values.shape[0])
                panel.set_title(f"{title} {view.operation}", fontsize=10)
        for panel in panels:
            panel.set_axis_off()
    plain.set_axis_off()
    heated.set_axis_off()
    with atomic_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the command prints the class name as well
        figure.savefig(file, format="png", dpi=90, metadata={"Software": "morphtransformer"})
