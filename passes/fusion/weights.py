"""Weights. A constant one is scaled in float64, moved channels-last and rounded once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from ckconv_ort.model.tensors import STAYS_IN_PLACE
from ckconv_ort.ops import ConvProblem, Dims, DType
from ckconv_ort.passes.analysis.facts import Array, read_tensor
from ckconv_ort.passes.analysis.nodes import label
from ckconv_ort.passes.analysis.quantization import dequantizer_of
from ckconv_ort.passes.analysis.sizes import static
from ckconv_ort.passes.fusion.rounding import Channels, round_once
from ckconv_ort.passes.fusion.small_weights import dequantized_at_opening
from ckconv_ort.passes.rewriting.rewriter import Rewriter

# The float64 copy is made a piece at a time, so it stays in the cache and adds no memory.
_PIECE_ELEMENTS = 1 << 17


@dataclass(frozen=True, slots=True)
class WeightUse:
    scale: Array | None = None
    """A factor for each channel that the op writes."""
    is_transposed: bool = False
    spare_share: float = 1 / 2
    """How many of the channels may vanish."""
    may_shrink: bool = True
    """Whether the scale may take a channel close to underflow."""


def weight_dims(problem: ConvProblem) -> Dims:
    """The weight's shape in ONNX's layout."""
    return (problem.out_channels, problem.in_channels // problem.groups, *problem.window.filter)


def prepare_weight(
    head: ir.Node,
    weight: ir.Value,
    problem: ConvProblem,
    rewriter: Rewriter,
    use: WeightUse = WeightUse(),
) -> Callable[[], ir.Value]:
    """Packs a constant, or refuses. Calling the result adds the weight to the graph."""
    facts, dtype, scale = rewriter.facts, problem.dtype, use.scale
    tensor, dims = facts.tensor(weight), static(facts.shape(weight))
    if tensor is None or dims is None:
        if (default := weight.const_value) is not None and default.size == math.prod(
            weight_dims(problem)
        ):
            _check_range(default, problem, use)
        stored = rewriter.stored_dtype(head.outputs[0])
        return lambda: rewriter.twin(weight, weight_dims(problem), stored, dtype)
    _check_range(tensor, problem, use)
    if (source := dequantizer_of(weight)) is not None:
        return lambda: dequantized_at_opening(source, problem, scale, use.is_transposed, rewriter)
    if scale is not None:
        scale = scale.reshape(problem.groups if problem.transposition else len(scale), -1)
    packed = _PackedWeight(tensor, dims, dtype, scale, use.is_transposed)
    key = (id(tensor), dims, dtype, use.is_transposed) if scale is None else packed
    if key not in rewriter.packed_weights:
        # The rewriter tells arrays apart by identity. This one stands in, and takes no memory.
        zero = np.zeros((), packed.dtype.numpy())
        rewriter.packed_weights[key] = np.broadcast_to(zero, packed.shape.numpy())

    def add() -> ir.Value:
        value = rewriter.initializer(rewriter.packed_weights[key], f"{label(head)}.ck_weight")
        packed.name, value.const_value = value.name, packed
        if isinstance(tensor, ir.ExternalTensor) and STAYS_IN_PLACE not in tensor.meta:
            value.const_value = ir.Tensor(packed.numpy(), name=value.name)
        return value

    return add


def _check_range(tensor: ir.TensorProtocol, problem: ConvProblem, use: WeightUse) -> None:
    data = read_tensor(tensor)  # Also finds a broken tensor now, and not when saving.
    if use.scale is None and (tensor.dtype == int(problem.dtype) or problem.dtype is DType.fp32):
        return
    # Axes 0 and 2 count the channels that the op writes.
    if problem.transposition:
        groups = problem.groups
        data = data.reshape(
            groups, problem.out_channels // groups, problem.in_channels // groups, -1
        )
    elif use.is_transposed:
        data = data.reshape(1, -1, problem.out_channels, 1)
    else:
        data = data.reshape(problem.out_channels, 1, 1, -1)
    channels = Channels(data, use.scale, problem.dtype)
    channels.refuse_overflow()
    if not use.may_shrink:
        channels.refuse_shrinking()
    channels.refuse_vanishing(use.spare_share)


class _PackedWeight(ir.LazyTensor):
    """[K, C, filter...] as [K, filter..., C] of `dtype`, computed in pieces as it is written.

    Each row of `scale` serves an equal block of K, with one factor or one for each C.
    """

    def __init__(
        self,
        source: ir.TensorProtocol,
        dims: Dims,
        dtype: DType,
        scale: Array | None = None,
        is_transposed: bool = False,
    ) -> None:
        k, c, *filter_ = reversed(dims) if is_transposed else dims
        super().__init__(self._whole, ir.DataType(dtype), ir.Shape([k, *filter_, c]))
        self._source, self._dims = source, dims
        self._scale, self._is_transposed = scale, is_transposed

    def tofile(self, file: BinaryIO) -> None:
        for piece in self._pieces():
            file.write(piece.view(np.uint8).data)

    def _whole(self) -> ir.Tensor[Array]:
        return ir.Tensor(np.concatenate(list(self._pieces())).reshape(self.shape.numpy()))

    def _is_a_plain_move(self) -> bool:
        return self._scale is None and self._source.dtype == self.dtype

    def _pieces(self) -> Iterator[Array]:
        data = read_tensor(self._source).reshape(self._dims)
        moved = np.moveaxis(data.T if self._is_transposed else data, 1, -1)
        scale = np.ones((1, 1)) if self._scale is None else self._scale
        moved = moved.reshape(len(scale), -1, *moved.shape[1:])
        factors = np.expand_dims(scale, tuple(range(1, moved.ndim - 1)))
        for piece, factor in _cut(moved, np.broadcast_to(factors, moved.shape)):
            if self._is_a_plain_move():
                yield piece.ravel()
            else:
                exact = piece.astype(np.float64, order="C")
                exact *= factor
                yield round_once(exact, DType(self.dtype), "weight").ravel()


def _cut(data: Array, factors: Array) -> Iterator[tuple[Array, Array]]:
    """Two arrays of one shape, in pieces that follow each other in C order."""
    step = _PIECE_ELEMENTS // (data.size // len(data))
    for start in range(0, len(data), max(step, 1)):
        if step:
            yield data[start : start + step], factors[start : start + step]
        else:
            yield from _cut(data[start], factors[start])
