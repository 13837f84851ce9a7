"""The description of a network, and the named ones."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Len

from ..checks import Amount, Checked, Positive, checked

_WHITENED_CHANNELS = 4
_MOST_STAGES = 16
Span = Annotated[int, Ge(1), Le(255)]  # pixels
Downsample = Literal["dilation", "maxpool", "conv"]


@dataclass(frozen=True)
class Architecture(Checked):
    """A run stores every field. The defaults are `morph_nano`'s."""

    widths: Annotated[tuple[Annotated[int, Ge(4), Le(2**16)], ...], Len(1, _MOST_STAGES)] = (32, 64, 160)
    depths: tuple[Annotated[int, Ge(0), Le(256)], ...] = (0, 1, 1)
    strides: tuple[Span, ...] = (2, 2, 2)
    attention: tuple[bool, ...] = (False, False, False)  # multi-head self-attention, by stage
    kernel_sizes: Annotated[tuple[Span, ...], Len(1)] = (3, 5, 7)  # spread evenly over the blocks
    mixer: Literal["morph", "identity", "avgpool", "maxpool", "conv", "attention"] = "morph"
    operations: Literal["both", "dilation", "erosion"] = "both"
    across_channels: bool = False  # the paper's equations 1 and 2; otherwise each channel on its own
    conv_after: bool = False  # a convolution after each dilation and erosion
    beta: Annotated[float, Ge(1e-20), Le(1e20)] | None = None
    element_std: Positive = 0.05
    mlp_ratio: Annotated[Positive, Le(64)] = 2.0
    separate_mlp: bool = False  # otherwise the MLP's first layer is what combines the mixer's branches
    stem: Literal["whitening", "strided", "none"] = "whitening"
    stem_stride: Span = 1
    residues: bool = False  # the strided stem also sees the image less its local means
    grey: bool = False  # the strided stem sees only the mean of the channels
    stem_downsample: Downsample = "dilation"  # the last halving of the strided stem
    traces: Annotated[int, Ge(0), Le(64)] = 0  # channels of the strided stem's geodesic dilation
    trace_rounds: Annotated[int, Ge(1), Le(16)] = 3
    entry_kernel: Span = 2  # of the convolution that changes the width; the next odd size if no pooling follows
    downsample: Downsample = "dilation"
    pool: Literal["mean", "max", "softmax", "centre", "vote"] = "softmax"
    head_width: Annotated[int, Ge(0), Le(2**16)] = 0
    pass_through: bool = False  # the mixer's last quarter; otherwise the convolution takes it too
    overlap: bool = True  # a downsampling dilation or max pool is a pixel wider than its stride
    element_dome: Amount = 0.5  # an element starts this much lower at the middle of each edge than at its centre
    small_first_kernel: bool = True  # 2 x 2 after whitening, where the map is largest

    def __post_init__(self) -> None:
        for name in ("depths", "strides", "attention"):
            if len(getattr(self, name)) != len(self.widths):
                raise ValueError(f"{name} must be one for each of the widths, not {getattr(self, name)}")
        if not all(size % 2 for size in self.kernel_sizes):
            raise ValueError(f"kernel_sizes must be odd, not {self.kernel_sizes}")
        if self.stem_stride > 1 and self.stem != "strided":
            raise ValueError(f"stem_stride needs the strided stem, not {self.stem!r}; drop one of the two")
        if self.traces and self.stem != "strided":
            raise ValueError(f"traces needs the strided stem, not {self.stem!r}; drop one of the two")

    @property
    def block_sizes(self) -> list[int]:
        count, sizes = sum(self.depths), self.kernel_sizes
        return [sizes[block * len(sizes) // count] for block in range(count)]

    def changed(self, changes: dict[str, Any]) -> "Architecture":
        """A single value for a field that is a list stands for every stage."""
        values = asdict(self) | changes
        for name in ("widths", "depths", "strides", "attention", "kernel_sizes"):
            if not isinstance(values[name], (list, tuple)):
                stages = self.widths if name == "widths" else values["widths"]
                values[name] = [values[name]] * (1 if name == "kernel_sizes" else len(stages))
        # The stem and its stride go together, so the one that is not named follows the other.
        if "stem" not in changes and (values["stem_stride"] != 1 or values["traces"]):
            values["stem"] = "strided"
        if "stem_stride" not in changes and values["stem"] != "strided":
            values["stem_stride"] = 1
        if "stem_downsample" not in changes and "downsample" in changes:
            values["stem_downsample"] = values["downsample"]
        return checked(Architecture, values)

    def suited_to(self, size: tuple[int, int], channels: int) -> "Architecture":
        """Strides that leave the last stage a map of about 4 to 14 pixels a side."""
        if self.stem == "none":
            return self
        halvings = max(0, int(math.log2(math.sqrt(size[0] * size[1]) / 3.5)))
        stages = len(self.widths)
        if halvings > stages:
            stem_stride = 2 ** (halvings - stages if halvings < 6 else halvings - stages - 1)
            return replace(self, stem="strided", stem_stride=stem_stride, entry_kernel=self.entry_kernel | 1)
        strides = (1,) * (stages - halvings) + (2,) * halvings
        return replace(self, strides=strides, stem="whitening" if channels <= _WHITENED_CHANNELS else "none")


PRESETS = {
    "morph_paper": Architecture(
        widths=(16, 48, 48),
        depths=(1, 1, 4),
        strides=(4, 2, 2),
        attention=(True, True, True),
        across_channels=True,
        conv_after=True,
        element_std=1.0,
        element_dome=0.0,
        separate_mlp=True,
        pass_through=True,
        stem="none",
        entry_kernel=3,
        small_first_kernel=False,
        downsample="conv",
        overlap=False,
        pool="mean",
        head_width=2048,
    ),
    "morph_nano": Architecture(),
    "morph_tiny": Architecture(widths=(64, 128, 256), depths=(1, 2, 3), entry_kernel=3),
    "morph_small": Architecture(
        widths=(128, 256, 448), depths=(2, 4, 4), attention=(False, False, True), entry_kernel=3
    ),
}
