"""Import these from `ckconv_ort.ops`."""

from ckconv_ort.ops import (
    AutoPad,
    BiasGradientProblem,
    ConvProblem,
    Dims,
    Direction,
    DType,
    Epilogue,
    FlattenProblem,
    GlobalAverageProblem,
    ImageProblem,
    LayoutProblem,
    OperandKind,
    PoolKind,
    PoolProblem,
    Transposition,
    Window,
)

__all__ = [
    "AutoPad",
    "BiasGradientProblem",
    "ConvProblem",
    "DType",
    "Dims",
    "Direction",
    "Epilogue",
    "FlattenProblem",
    "GlobalAverageProblem",
    "ImageProblem",
    "LayoutProblem",
    "OperandKind",
    "PoolKind",
    "PoolProblem",
    "Transposition",
    "Window",
]
