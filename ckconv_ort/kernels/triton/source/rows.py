"""Row reductions with expressions around them. The order is fixed, so the bits never change."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import index
from ckconv_ort.kernels.triton.source.operators import apply, divide, maximum, minimum
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.vectors import unravel


@triton.jit
def tile_of_rows(
    outer: tl.tensor, parts: tl.tensor, inner: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    """A program's row, part, lane and column in [outer, length, inner], and which of them exist."""
    tile = unravel(index(tl.program_id(0), OP), (parts, tl.cdiv(inner, OP.tile_columns)), OP)
    row = tile[0] * OP.tile_rows + tl.arange(0, OP.tile_rows)[:, None, None]
    lane = index(0, OP) + tl.arange(0, OP.tile_depth)[None, :, None]
    column = tile[2] * OP.tile_columns + tl.arange(0, OP.tile_columns)[None, None, :]
    return row, tile[1], lane, column, (row < outer) & (column < inner)


@triton.jit
def neutral(NAME: tl.constexpr, DEPTH: tl.constexpr, OP: tl.constexpr) -> tl.tensor:
    if NAME == "row_max":
        start = tl.full((OP.tile_rows, DEPTH, OP.tile_columns), float("-inf"), tl.float32)
    elif NAME == "row_min":
        start = tl.full((OP.tile_rows, DEPTH, OP.tile_columns), float("inf"), tl.float32)
    elif NAME == "row_prod":
        start = tl.full((OP.tile_rows, DEPTH, OP.tile_columns), 1.0, tl.float32)
    else:
        start = tl.zeros((OP.tile_rows, DEPTH, OP.tile_columns), tl.float32)
    return start


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def joined(NAME: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if NAME == "row_max":
        both = maximum(a, b)
    elif NAME == "row_min":
        both = minimum(a, b)
    elif NAME == "row_prod":
        both = a * b
    else:
        both = a + b
    return both


@triton.jit
def folded(NAME: tl.constexpr, terms: tl.tensor) -> tl.tensor:
    if NAME == "row_max":
        total = tl.reduce(terms, 1, maximum, keep_dims=True)
    elif NAME == "row_min":
        total = tl.reduce(terms, 1, minimum, keep_dims=True)
    elif NAME == "row_prod":
        total = tl.reduce(terms, 1, multiply, keep_dims=True)
    else:
        total = tl.sum(terms, 1, keep_dims=True)
    return total


@triton.jit
def total_of(NAME: tl.constexpr, terms: tl.tensor, length: tl.tensor) -> tl.tensor:
    total = folded(NAME, terms)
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
    row, _part, lane, column, mask = tile_of_rows(outer, 1, inner, OP)
    offset = (row * length + lane) * inner + column
    values = load_operands(inputs, IS_ROW, offset, lane, mask, length)
    totals: tl.tuple = (lane,)
    for step in tl.static_range(len(REDUCES)):
        if REDUCES[step]:
            terms = neutral(OP.operators[step], OP.tile_depth, OP)
            terms = tl.where(lane < length, values[OP.arguments[step][0]], terms)
            if not FITS:
                for first in range(OP.tile_depth, length, OP.tile_depth):
                    at, later = first + lane, offset + first * inner
                    operands = load_operands(inputs, IS_ROW, later, at, mask, length)
                    term = with_steps(operands, totals, REDUCES, OP)[OP.arguments[step][0]]
                    terms = tl.where(at < length, joined(OP.operators[step], terms, term), terms)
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


@triton.jit
def reduce_parts(
    y: tl.tensor,
    inputs: tl.tuple,
    outer: tl.tensor,
    length: tl.tensor,
    inner: tl.tensor,
    IS_ROW: tl.tuple,
    REDUCES: tl.tuple,
    KEEPS_ROWS: tl.constexpr,
    scratch: tl.tensor,
    parts: tl.tensor,
    shares: tl.tensor,
    MOST_PARTS: tl.constexpr,
    STOP: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    """One pass over long rows: for the reduction that is step STOP, or after the last step for y.

    `shares` programs take turns on a row. `scratch` has [outer, parts, inner] for each reduction.
    """
    await_inputs(OP)
    row, share, lane, column, mask = tile_of_rows(outer, shares, inner, OP)
    part = tl.arange(0, MOST_PARTS)[None, :, None]
    totals: tl.tuple = (lane,)
    for step in tl.static_range(STOP):
        if REDUCES[step]:
            found = tl.load(
                scratch + ((row * parts + part) * inner + column), mask & (part < parts)
            )
            found = tl.where(part < parts, found, neutral(OP.operators[step], MOST_PARTS, OP))
            totals += (total_of(OP.operators[step], found, length),)
            scratch += outer * parts * inner
        else:
            totals += (lane,)

    offset = (row * length + lane) * inner + column
    if len(REDUCES) > STOP:
        terms = neutral(OP.operators[STOP], OP.tile_depth, OP)
        for first in range(share * OP.tile_depth, length, shares * OP.tile_depth):
            at = first + lane
            operands = load_operands(inputs, IS_ROW, offset + first * inner, at, mask, length)
            term = with_steps(operands, totals, REDUCES, OP)[OP.arguments[STOP][0]]
            terms = tl.where(at < length, joined(OP.operators[STOP], terms, term), terms)
        slots = scratch + ((row * parts + share) * inner + column)
        tl.store(slots, folded(OP.operators[STOP], terms), mask)
    elif KEEPS_ROWS:
        for first in range(share * OP.tile_depth, length, shares * OP.tile_depth):
            at, later = first + lane, offset + first * inner
            operands = load_operands(inputs, IS_ROW, later, at, mask, length)
            result = with_steps(operands, totals, REDUCES, OP)[len(inputs) + STOP - 1]
            tl.store(y + later, result, mask & (at < length))
    else:
        operands = load_operands(inputs, IS_ROW, offset, lane, mask, length)
        result = with_steps(operands, totals, REDUCES, OP)[len(inputs) + STOP - 1]
        tl.store(y + (row * inner + column), result, mask)
