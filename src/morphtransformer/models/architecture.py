"""The description of a network, and the named ones."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

from ..errors import InputError

CHOICES = {
    "mixer": ("morph", "identity", "avgpool", "maxpool", "conv", "attention"),
    "operations": ("both", "dilation", "erosion"),
    "stem": ("whitening", "strided", "none"),
    "downsample": ("dilation", "maxpool", "conv"),
    "pool": ("mean", "max", "softmax", "centre", "vote"),
}
_WHITENED_CHANNELS = 4


@dataclass(frozen=True)
class Architecture:
    """A run stores every field. A new field's default must therefore keep the networks that exist as they are."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    strides: tuple[int, ...] = (2, 2, 2)
    attention: tuple[bool, ...] = (False, False, False)  # multi-head self-attention, by stage
    kernel_sizes: tuple[int, ...] = (3, 5, 7)  # spread evenly over the blocks; one size is a fixed kernel
    mixer: str = "morph"
    operations: str = "both"
    across_channels: bool = False  # the paper's equations 1 and 2; otherwise each channel on its own
    conv_after: bool = False  # a convolution after each dilation and erosion
    beta: float | None = None
    element_std: float = 0.3
    mlp_ratio: float = 2.0
    separate_mlp: bool = False  # otherwise the MLP's first layer is what combines the mixer's branches
    stem: str = "whitening"
    stem_stride: int = 1
    entry_kernel: int = 3  # of the convolution that changes the width
    downsample: str = "dilation"
    pool: str = "mean"
    head_width: int = 0
    pass_through: bool = True  # the mixer's last quarter; otherwise the convolution takes it too
    overlap: bool = False  # a downsampling dilation is a pixel wider than its stride
    element_dome: float = 0.0  # an element starts this much lower at the middle of each edge than at its centre
    small_first_kernel: bool = False  # 2 x 2 after whitening, where the map is largest

    def __post_init__(self) -> None:
        def require(condition: bool, name: str, wanted: str) -> None:
            if not condition:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}")

        for name, choices in CHOICES.items():
            require(getattr(self, name) in choices, name, f"one of {', '.join(choices)}")
        for name, least in (("widths", 4), ("depths", 0), ("strides", 1), ("kernel_sizes", 1), ("attention", 0)):
            values = getattr(self, name)
            require(isinstance(values, tuple) and bool(values), name, "a list")
            require(all(isinstance(v, int) and v >= least for v in values), name, f"whole numbers of at least {least}")
            require(name == "kernel_sizes" or len(values) == len(self.widths), name, "one for each of the widths")
        require(all(size % 2 for size in self.kernel_sizes), "kernel_sizes", "odd")
        for name in ("across_channels", "conv_after", "separate_mlp", "pass_through", "overlap", "small_first_kernel"):
            require(getattr(self, name) in (True, False), name, "true or false")
        for name, least in (("stem_stride", 1), ("entry_kernel", 1), ("head_width", 0)):
            require(
                isinstance(getattr(self, name), int) and getattr(self, name) >= least,
                name,
                f"a whole number of at least {least}",
            )
        for name in ("mlp_ratio", "element_std", *(["beta"] if self.beta is not None else [])):
            require(
                isinstance(getattr(self, name), (int, float)) and 0 < getattr(self, name) < math.inf,
                name,
                "a positive number",
            )
        require(
            isinstance(self.element_dome, (int, float)) and 0 <= self.element_dome < math.inf,
            "element_dome",
            "a number of at least 0",
        )

    def changed(self, changes: dict[str, Any]) -> "Architecture":
        """A single value for a field that is a list stands for every stage."""
        fields = dataclasses.asdict(self)
        if unknown := [name for name in changes if name not in fields]:
            raise InputError(f"the architecture has no {unknown[0]!r}; it has {', '.join(fields)}")
        for name in (name for name in fields if name in changes):  # the widths come first
            value = changes[name]
            if isinstance(fields[name], tuple) and not isinstance(value, (list, tuple)):
                value = [value] * (1 if name == "kernel_sizes" else len(fields["widths"]))
            fields[name] = tuple(value) if isinstance(value, list) else value
        return Architecture(**fields)

    def suited_to(self, size: tuple[int, int], channels: int) -> "Architecture":
        """Strides that leave the last stage a map of about 4 to 14 pixels a side."""
        if self.stem == "none":
            return self
        halvings = max(0, int(math.log2(math.sqrt(size[0] * size[1]) / 3.5)))
        stages = len(self.widths)
        if halvings > stages:
            return dataclasses.replace(
                self, stem="strided", stem_stride=2 ** (halvings - stages if halvings < 6 else halvings - stages - 1)
            )
        strides = (1,) * (stages - halvings) + (2,) * halvings
        return dataclasses.replace(
            self, strides=strides, stem="whitening" if channels <= _WHITENED_CHANNELS else "none"
        )


DEFAULT_MODEL = "morph_nano"
_tuned = functools.partial(
    Architecture,
    pool="softmax",
    pass_through=False,
    overlap=True,
    element_std=0.05,
    element_dome=0.5,
    small_first_kernel=True,
)
PRESETS = {
    "morph_paper": Architecture(
        widths=(16, 48, 48),
        depths=(1, 1, 4),
        strides=(4, 2, 2),
        attention=(True, True, True),
        across_channels=True,
        conv_after=True,
        element_std=1.0,
        separate_mlp=True,
        stem="none",
        downsample="conv",
        head_width=2048,
    ),
    "morph_nano": _tuned(widths=(32, 64, 160), depths=(0, 1, 1)),
    "morph_tiny": _tuned(widths=(64, 128, 256), depths=(1, 2, 3)),
    "morph_small": _tuned(widths=(128, 256, 448), depths=(2, 4, 4), attention=(False, False, True)),
}
