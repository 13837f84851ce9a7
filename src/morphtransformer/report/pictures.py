"""Charts and small pictures, as data URIs that a page can hold."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

# Okabe and Ito's colours, which stay apart under colour blindness, and three more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#777777")
_THUMBNAIL_SIDE = 128


class Line(NamedTuple):
    x: Sequence[Any]
    y: Sequence[Any]
    colour: str
    dashed: bool = False
    name: str = ""  # for a legend. Users' own names belong in the page, where they stay text


def _uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def line_chart(lines: Sequence[Line], x_label: str, y_label: str, is_log: bool = False) -> str:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    has_legend = any(line.name for line in lines)
    figure = Figure(figsize=(10, 4.5) if has_legend else (5, 3.2))
    figure.subplots_adjust(*((0.08, 0.11, 0.76, 0.97) if has_legend else (0.16, 0.15, 0.97, 0.96)))
    axes = figure.subplots()
    for x, y, colour, dashed, name in lines:
        style: dict[str, Any] = {"linestyle": "--" if dashed else "-", "marker": "o" if len(x) < 25 else ""}
        axes.plot(x, np.array(y, float), color=colour, markersize=3, label=name, **style)
    axes.set(xlabel=x_label, ylabel=y_label)
    if is_log:
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=x_label.startswith("epoch"), min_n_ticks=1))
    if has_legend:
        named = {name: line for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}  # each name once
        axes.legend(named.values(), named, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handlelength=4)
    if "accuracy" in y_label:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return _uri("svg+xml", buffer.getvalue())


def viewable(pixels: np.ndarray) -> np.ndarray:
    """8-bit RGB for any `[H, W, C]` image: the first three channels, stretched if they are deeper."""
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, 2)
    if shown.dtype == np.uint8:
        return shown
    return np.rint((shown - shown.min()) / (np.ptp(shown) or 1) * 255).astype(np.uint8)


def thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(viewable(pixels))
    shrink = min(1, _THUMBNAIL_SIDE / max(image.size))
    image = image.resize((max(1, round(image.width * shrink)), max(1, round(image.height * shrink))))
    image.save(buffer := io.BytesIO(), "PNG")
    return _uri("png", buffer.getvalue())


def element_sheet(weight: np.ndarray, most: int = 16) -> str:
    """The first structuring elements of a layer, side by side. Across channels, each tap's highest is shown."""
    from matplotlib import colormaps

    elements = weight[:most].max(1)
    heights = (elements - elements.min((1, 2), keepdims=True)) / np.maximum(
        np.ptp(elements, (1, 2), keepdims=True), 1e-12
    )
    scale = max(1, 42 // max(elements.shape[1:]))
    tiles = colormaps["viridis"](heights, bytes=True).repeat(scale, 1).repeat(scale, 2)
    Image.fromarray(np.hstack(list(np.pad(tiles, ((0, 0), (0, 0), (0, 6), (0, 0)))))).save(
        buffer := io.BytesIO(), "PNG"
    )
    return _uri("png", buffer.getvalue())
