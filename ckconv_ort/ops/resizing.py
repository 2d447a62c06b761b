"""Resizes the axes between the first and the last, of which there are one to three."""

import struct
from dataclasses import dataclass, replace
from typing import Literal, get_args

from ckconv_ort.ops.bodies import Value, disguised, node, stored, wide
from ckconv_ort.ops.declaration import (
    LARGEST_FLOAT,
    SHAPE,
    TENSOR,
    Attribute,
    Attributes,
    Dims,
    Op,
    TensorProblem,
    require,
)
from ckconv_ort.ops.dtypes import COPIED, FLOATS, DType
from ckconv_ort.ops.movement import SIZES
from ckconv_ort.ops.windows import to_first_perm, to_last_perm

Mode = Literal["nearest", "linear"]
Coordinates = Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
NearestMode = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
# The coordinates and the roundings with which a whole scale repeats each pixel.
REPEATING = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_ceil"),
    ("half_pixel", "round_prefer_floor"),
}

_COORDINATES = Attribute("coordinates", str, choices=get_args(Coordinates))
_METHOD = (
    replace(SHAPE, length=(3, 5)),
    Attribute("mode", str, choices=get_args(Mode)),
    _COORDINATES,
    Attribute("nearest_mode", str, choices=get_args(NearestMode)),
)
_CUBIC_METHOD = (
    replace(SHAPE, length=(4, 4)),
    _COORDINATES,
    Attribute("cubic_coeff_a", float, (-LARGEST_FLOAT, LARGEST_FLOAT)),
    Attribute("exclude_outside", bool),
)
_SCALES = Attribute("scales", float, (2**-149, LARGEST_FLOAT), length=(3, 5))
_CHANNELS_FIRST = node("Transpose", wide("X"), perm="@fallback_to_first")


def _fp32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def rescaled(size: int, scale: float) -> int:
    """In fp32, as the runtime has it."""
    return int(_fp32(_fp32(size) * _fp32(scale)))


class _Resizing(TensorProblem):
    """The first of its `ops` has scales, and the second has an input that gives the sizes."""

    shape: Dims
    scales: tuple[float, ...]

    @property
    def op(self) -> Op:
        return self.ops[not self.scales]

    def check(self) -> None:
        if self.scales:
            require(len(self.scales) == len(self.shape), "as many scales as its shape has sizes")
            require(self.scales[0] == self.scales[-1] == 1, "scales that start and end with 1")

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        if not self.scales:
            return [inputs[1]]
        batch, *image, channels = inputs[0]
        return [(batch, *map(rescaled, image, self.scales[1:-1]), channels)]

    def fallback_attributes(self) -> Attributes:
        """The runtime interpolates few ranks channels-last, so the body moves the channels."""
        rank = len(self.shape) - 2
        return {"fallback_to_first": to_first_perm(rank), "fallback_to_last": to_last_perm(rank)}

    def _resized(self, x: Value, **method: str) -> list[Value]:
        stated = "@scales" if self.scales else node("Identity", "S")
        amounts = node("Gather", stated, "@fallback_to_first")
        inputs = (x, None, amounts) if self.scales else (x, None, None, amounts)
        y = node("Resize", *inputs, coordinate_transformation_mode="@coordinates", **method)
        return [stored(node("Transpose", y, perm="@fallback_to_last"))]


@dataclass(frozen=True)
class ResizeProblem(_Resizing):
    dtype: DType
    shape: Dims
    mode: Mode
    coordinates: Coordinates
    nearest_mode: NearestMode
    scales: tuple[float, ...] = ()

    ops = (
        Op("CkResize", "As ONNX, with no antialiasing", (*_METHOD, _SCALES), dtypes=COPIED),
        Op("CkResizeTo", "As `CkResize`, to the sizes S", _METHOD, (TENSOR, SIZES), dtypes=COPIED),
    )

    def check(self) -> None:
        super().check()
        require(self.dtype in FLOATS or self.mode == "nearest", "a float type to interpolate")

    def fallback(self, opset: int) -> list[Value]:
        return self._resized(_CHANNELS_FIRST, mode="@mode", nearest_mode="@nearest_mode")


@dataclass(frozen=True)
class CubicResizeProblem(_Resizing):
    dtype: DType
    shape: Dims
    coordinates: Coordinates
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    scales: tuple[float, ...] = ()

    ops = (
        Op(
            "CkCubicResize",
            "As `CkResize` in the mode `cubic`, in 2D",
            (*_CUBIC_METHOD, replace(_SCALES, length=(4, 4))),
            has_cpu_kernel=False,
        ),
        Op(
            "CkCubicResizeTo",
            "As `CkCubicResize`, to the sizes S",
            _CUBIC_METHOD,
            (TENSOR, SIZES),
            has_cpu_kernel=False,
        ),
    )

    def fallback(self, opset: int) -> list[Value]:
        method = {"cubic_coeff_a": "@cubic_coeff_a", "exclude_outside": "@exclude_outside"}
        # The runtime would cancel the two Transposes, and then refuse to shrink channels-last.
        return self._resized(disguised(_CHANNELS_FIRST), mode='"cubic"', **method)
