"""Weights. A constant one is scaled in float64, moved channels-last and rounded once."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.facts import Array, read_tensor
from ckconv_ort.passes.nodes import Refusal, label
from ckconv_ort.passes.rewriter import Rewriter
from ckconv_ort.passes.sizes import static
from ckconv_ort.problem import ConvProblem, Dims, DType

# The float64 copy is made a piece at a time, so it stays in the cache and adds no memory.
_PIECE_ELEMENTS = 1 << 17

STAYS_IN_PLACE = "ckconv.stays_in_place"
"""The key in an external tensor's `meta` that promises that saving will not write over its file."""


def weight_dims(problem: ConvProblem) -> Dims:
    """The weight's shape in ONNX's layout."""
    return (problem.out_channels, problem.in_channels // problem.groups, *problem.window.filter)


def prepare_weight(
    head: ir.Node,
    weight: ir.Value,
    problem: ConvProblem,
    rewriter: Rewriter,
    scale: Array | None = None,
    is_transposed: bool = False,
) -> Callable[[], ir.Value]:
    """Packs a constant, or refuses. Calling the result adds the weight to the graph.

    `scale` has a factor for each channel that the op writes.
    """
    facts, dtype = rewriter.facts, problem.dtype
    tensor, dims = facts.tensor(weight), static(facts.shape(weight))
    if tensor is None or dims is None:
        if (default := weight.const_value) is not None and default.dtype != int(dtype):
            _PackedWeight(default, tuple(default.shape.numpy()), dtype).refuse_overflow()
        stored = rewriter.stored_dtype(head.outputs[0])
        return lambda: rewriter.twin(weight, weight_dims(problem), stored)
    if scale is not None:
        scale = scale.reshape(problem.groups if problem.transposition else len(scale), -1)
    packed = _PackedWeight(tensor, dims, dtype, scale, is_transposed)
    key = (id(tensor), dims, is_transposed) if scale is None else packed
    if key not in rewriter.packed_weights:
        packed.refuse_overflow()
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

    def refuse_overflow(self) -> None:
        data = read_tensor(self._source)  # Also finds a broken tensor now, and not when saving.
        if self._is_a_plain_move():
            return
        factor = 1.0 if self._scale is None else float(np.abs(self._scale).max())
        largest = float(self.dtype.max)
        # The type's own range often settles it, with no look at the data.
        if float(self._source.dtype.max) * factor <= largest:
            return
        with np.errstate(invalid="ignore"):
            if max(float(data.max()), -float(data.min())) * factor <= largest:
                return
        del data  # A second mapping of an external weight would count as memory again.
        for _ in self._pieces():
            pass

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


def round_once(exact: Array, dtype: DType, role: str) -> Array:
    with np.errstate(over="ignore"):
        source = _round_to_odd(exact) if dtype is DType.bf16 else exact
        rounded = source.astype(ir.DataType(dtype).numpy())
    infinite = np.isinf(rounded)
    if infinite.any() and (lost := exact[infinite & np.isfinite(exact)]).size:
        raise Refusal(f"a {role} of {lost[0]:g} overflows {dtype.name}")
    return rounded


def _round_to_odd(exact: Array) -> Array:
    """The way to bf16 leads through fp32. An odd last bit there keeps a near tie from tying."""
    nearest = exact.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact))
    odd: Array = toward_zero | (nearest != exact)
    return odd.view(np.float32)
