"""Row reductions with expressions around them. The order is fixed, so the bits never change."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import index
from ckconv_ort.kernels.triton.source.operators import apply, divide, maximum
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.vectors import unravel


@triton.jit
def neutral(NAME: tl.constexpr, OP: tl.constexpr) -> tl.tensor:
    START: tl.constexpr = float("-inf") if NAME == "row_max" else 0.0
    return tl.full((OP.tile_rows, OP.tile_depth, OP.tile_columns), START, tl.float32)


@triton.jit
def total_of(NAME: tl.constexpr, terms: tl.tensor, length: tl.tensor) -> tl.tensor:
    if NAME == "row_max":
        total = tl.reduce(terms, 1, maximum, keep_dims=True)
    else:
        total = tl.sum(terms, 1, keep_dims=True)
        if NAME == "row_mean":
            total = divide(total, tl.maximum(length, 1))
    return total


@triton.jit
def load_operands(
    inputs: tl.tuple,
    IS_ROW: tl.tuple,
    offset: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
    length: tl.tensor,
) -> tl.tuple:
    values: tl.tuple = (tl.load(inputs[0] + offset, mask & (at < length), 0.0).to(tl.float32),)
    for i in tl.static_range(1, len(inputs)):
        if IS_ROW[i]:
            values += (tl.load(inputs[i] + at, at < length, 0.0),)
        else:
            values += (tl.broadcast_to(tl.load(inputs[i]), (1, 1, 1)),)
    return values


@triton.jit
def with_steps(values: tl.tuple, totals: tl.tuple, REDUCES: tl.tuple, OP: tl.constexpr) -> tl.tuple:
    """Adds as many steps as `totals` has entries after its first. A reduction's is its result."""
    for step in tl.static_range(len(totals) - 1):
        if REDUCES[step]:
            values += (totals[1 + step],)
        else:
            values += (apply(OP.operators[step], OP.arguments[step], values),)
    return values


@triton.jit
def reduce_rows(
    y: tl.tensor,
    inputs: tl.tuple,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    IS_ROW: tl.tuple,
    REDUCES: tl.tuple,
    KEEPS_ROWS: tl.constexpr,
    FITS: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """The rows are the middle axis of inputs[0], which is [outer, length, inner].

    A row that FITS the tile is read once. A longer one is read for each reduction and for y.
    """
    await_inputs(OP)
    tile = unravel(index(tl.program_id(0), OP), (tl.cdiv(inner, OP.tile_columns),), OP)
    row = tile[0] * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None, None]
    lane = index(0, OP) + tl.arange(0, OP.tile_depth)[None, :, None]
    column = tile[1] * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, None, :]
    mask = (row < outer) & (column < inner)
    offset = (row * length + lane) * inner + column
    values = load_operands(inputs, IS_ROW, offset, lane, mask, length)
    totals: tl.tuple = (lane,)
    for step in tl.static_range(len(REDUCES)):
        if REDUCES[step]:
            terms = neutral(OP.operators[step], OP)
            terms = tl.where(lane < length, values[OP.arguments[step][0]], terms)
            if not FITS:
                for first in range(OP.tile_depth, length, OP.tile_depth):
                    at, later = first + lane, offset + first * inner
                    operands = load_operands(inputs, IS_ROW, later, at, mask, length)
                    term = with_steps(operands, totals, REDUCES, OP)[OP.arguments[step][0]]
                    if OP.operators[step] == "row_max":
                        terms = tl.where(at < length, maximum(terms, term), terms)
                    else:
                        terms = tl.where(at < length, terms + term, terms)
            values += (total_of(OP.operators[step], terms, length),)
        else:
            values += (apply(OP.operators[step], OP.arguments[step], values),)
        totals += (values[len(values) - 1],)

    if KEEPS_ROWS:
        tl.store(y + offset, values[len(values) - 1], mask & (lane < length))
        if not FITS:
            for first in range(OP.tile_depth, length, OP.tile_depth):
                at, later = first + lane, offset + first * inner
                operands = load_operands(inputs, IS_ROW, later, at, mask, length)
                result = with_steps(operands, totals, REDUCES, OP)[len(values) - 1]
                tl.store(y + later, result, mask & (at < length))
    else:
        tl.store(y + (row * inner + column), values[len(values) - 1], mask)
