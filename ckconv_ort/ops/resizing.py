"""Resizes the axes between the first and the last, of which there are one to three."""

import struct
from dataclasses import dataclass, replace
from typing import Literal, get_args

from ckconv_ort.ops.bodies import Value, node, stored, wide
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
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.movement import SIZES
from ckconv_ort.ops.windows import to_first_perm, to_last_perm

Mode = Literal["nearest", "linear"]
Coordinates = Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
NearestMode = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_METHOD = (
    replace(SHAPE, length=(3, 5)),
    Attribute("mode", str, choices=get_args(Mode)),
    Attribute("coordinates", str, choices=get_args(Coordinates)),
    Attribute("nearest_mode", str, choices=get_args(NearestMode)),
)
_SCALES = Attribute("scales", float, (2**-149, LARGEST_FLOAT), length=(3, 5))


def _fp32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def rescaled(size: int, scale: float) -> int:
    """In fp32, as the runtime has it."""
    return int(_fp32(_fp32(size) * _fp32(scale)))


@dataclass(frozen=True)
class ResizeProblem(TensorProblem):
    dtype: DType
    shape: Dims
    mode: Mode
    coordinates: Coordinates
    nearest_mode: NearestMode
    scales: tuple[float, ...] = ()  # Without them, a second input gives the sizes.

    ops = (
        Op("CkResize", "As ONNX, with no antialiasing", (*_METHOD, _SCALES)),
        Op("CkResizeTo", "As `CkResize`, to the sizes S", _METHOD, (TENSOR, SIZES)),
    )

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

    def fallback(self, opset: int) -> list[Value]:
        x = node("Transpose", wide("X"), perm="@fallback_to_first")
        stated = "@scales" if self.scales else node("Identity", "S")
        amounts = node("Gather", stated, "@fallback_to_first")
        inputs = (x, None, amounts) if self.scales else (x, None, None, amounts)
        modes = {"mode": "@mode", "nearest_mode": "@nearest_mode"}
        y = node("Resize", *inputs, coordinate_transformation_mode="@coordinates", **modes)
        return [stored(node("Transpose", y, perm="@fallback_to_last"))]

    def fallback_attributes(self) -> Attributes:
        """The runtime interpolates few ranks channels-last, so the body moves the channels."""
        rank = len(self.shape) - 2
        return {"fallback_to_first": to_first_perm(rank), "fallback_to_last": to_last_perm(rank)}
