"""The problems between convolutions that take a dense tensor as it lies, whatever its layout.

A field is the node's attribute of that name. A `shape` has -1 for a size that may change; kernels
are built for the other sizes, and the library checks those on every run.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ckconv_ort.ops.expression import Expression
from ckconv_ort.ops.problem import Dims, DType

MAX_RANK = 6


@dataclass(frozen=True)
class ElementwiseProblem:
    op_type: ClassVar[str] = "CkElementwise"

    dtype: DType
    in_dtypes: tuple[DType, ...]
    shapes: tuple[Dims, ...]  # All of the output's rank.
    expression: Expression = ()


@dataclass(frozen=True)
class ConcatProblem:
    op_type: ClassVar[str] = "CkConcat"

    dtype: DType
    shapes: tuple[Dims, ...]
    axis: int


@dataclass(frozen=True)
class SliceProblem:
    op_type: ClassVar[str] = "CkSlice"

    dtype: DType
    shape: Dims
    starts: Dims
    ends: Dims
    steps: Dims


@dataclass(frozen=True)
class PadProblem:
    op_type: ClassVar[str] = "CkPad"

    dtype: DType
    shape: Dims
    pads: Dims
    mode: Literal["constant", "reflect", "edge"] = "constant"
    fill: float = 0.0


@dataclass(frozen=True)
class TransposeProblem:
    op_type: ClassVar[str] = "CkTranspose"

    dtype: DType
    shape: Dims
    perm: Dims


@dataclass(frozen=True)
class ReshapeProblem:
    op_type: ClassVar[str] = "CkReshape"

    dtype: DType


@dataclass(frozen=True)
class ExactReshapeProblem(ReshapeProblem):
    """As under ONNX's `allowzero`, a size of 0 is an empty axis."""

    op_type: ClassVar[str] = "CkReshapeExact"


@dataclass(frozen=True)
class ResizeProblem:
    dtype: DType
    shape: Dims
    mode: Literal["nearest", "linear"]
    coordinates: Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    scales: tuple[float, ...] = ()  # Without them, a second input gives the sizes.

    @property
    def op_type(self) -> str:
        return "CkResize" if self.scales else "CkResizeTo"


@dataclass(frozen=True)
class ReduceMeanProblem:
    op_type: ClassVar[str] = "CkReduceMean"

    dtype: DType
    shape: Dims
    axes: Dims  # Neighbouring and rising.


@dataclass(frozen=True)
class LayerNormProblem:
    op_type: ClassVar[str] = "CkLayerNorm"

    dtype: DType
    shape: Dims
    epsilon: float


@dataclass(frozen=True)
class GroupNormProblem:
    op_type: ClassVar[str] = "CkGroupNorm"

    dtype: DType
    shape: Dims
    groups: int
    epsilon: float


TensorProblem = (
    ElementwiseProblem
    | ConcatProblem
    | SliceProblem
    | PadProblem
    | TransposeProblem
    | ReshapeProblem
    | ExactReshapeProblem
    | ResizeProblem
    | ReduceMeanProblem
    | LayerNormProblem
    | GroupNormProblem
)
