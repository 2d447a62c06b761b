"""Import these from `ckconv_ort.ops`."""

from ckconv_ort.ops import (
    MAX_RANK,
    ConcatProblem,
    ElementwiseProblem,
    ExactReshapeProblem,
    GroupNormProblem,
    LayerNormProblem,
    PadProblem,
    ReduceMeanProblem,
    ReshapeProblem,
    ResizeProblem,
    SliceProblem,
    TensorProblem,
    TransposeProblem,
)

__all__ = [
    "MAX_RANK",
    "ConcatProblem",
    "ElementwiseProblem",
    "ExactReshapeProblem",
    "GroupNormProblem",
    "LayerNormProblem",
    "PadProblem",
    "ReduceMeanProblem",
    "ReshapeProblem",
    "ResizeProblem",
    "SliceProblem",
    "TensorProblem",
    "TransposeProblem",
]
