"""The matrix product of two activations, and attention.

An operand is a pointer, the offsets that add up to its block's start, its sizes and its strides.
One of its matrices is a pointer, the rows and columns, and the strides of those two.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.arithmetic import multiply_add
from ckconv_ort.kernels.triton.source.indexing import index
from ckconv_ort.kernels.triton.source.overlap import await_inputs, let_next_start
from ckconv_ort.kernels.triton.source.vectors import unravel

_LOG2_E = tl.constexpr(1.4426950408889634)
_SHUT = tl.constexpr(float("-inf"))


@triton.jit
def matrix_of(operand: tl.tuple, position: tl.tuple) -> tl.tuple:
    """An axis of size 1 broadcasts."""
    pointer, offsets, sizes, strides = operand
    for i in tl.static_range(len(offsets)):
        pointer += offsets[i]
    ROWS: tl.constexpr = len(sizes) - 2
    for axis in tl.static_range(ROWS):
        pointer += tl.minimum(position[axis], sizes[axis] - 1) * strides[axis]
    return pointer, sizes[ROWS], sizes[ROWS + 1], strides[ROWS], strides[ROWS + 1]


@triton.jit
def tile_at(matrix: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """Its addresses, and which of them are in the matrix."""
    pointer, rows, columns, row_stride, column_stride = matrix
    addresses = pointer + (row[:, None] * row_stride + column[None, :] * column_stride)
    return addresses, (row[:, None] < rows) & (column[None, :] < columns)


@triton.jit
def load_tile(
    matrix: tl.tuple, row: tl.tensor, column: tl.tensor, IS_INSIDE: tl.constexpr = False
) -> tl.tensor:
    addresses, exists = tile_at(matrix, row, column)
    return tl.load(addresses) if IS_INSIDE else tl.load(addresses, exists, 0.0)


@triton.jit
def store_tile(matrix: tl.tuple, row: tl.tensor, column: tl.tensor, values: tl.tensor) -> None:
    addresses, exists = tile_at(matrix, row, column)
    tl.store(addresses, values, exists)


@triton.jit
def spread(at: tl.tensor, size: tl.tensor, DECLARED: tl.constexpr) -> tl.tensor:
    """The positions on an axis that may broadcast."""
    if DECLARED == 1:
        at = tl.zeros((1,), at.dtype)
    elif DECLARED == -1:
        at = tl.where(size == 1, 0, at)
    return at


@triton.jit
def load_addend(matrix: tl.tuple, row: tl.tensor, column: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """In fp32. It is -inf outside the matrix, and where a boolean one is false."""
    own_row = spread(row, matrix[1], OP.addend_sizes[0])
    addresses, exists = tile_at(matrix, own_row, spread(column, matrix[2], OP.addend_sizes[1]))
    if addresses.dtype.element_ty == tl.uint8:
        addend = tl.where(tl.load(addresses, exists, 0) != 0, 0.0, _SHUT)
    else:
        addend = tl.load(addresses, exists, _SHUT).to(tl.float32)
    return addend


@triton.jit
def product_tile(
    a: tl.tuple, b: tl.tuple, row: tl.tensor, column: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    sums = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
    for first in range(0, a[2], OP.tile_depth):
        inner = index(first, OP) + tl.arange(0, OP.tile_depth)
        sums = multiply_add(load_tile(a, row, inner), load_tile(b, inner, column), sums, OP)
    return sums


@triton.jit
def matmul(
    y: tl.tuple,
    a: tl.tuple,
    b: tl.tuple,
    addend: tl.tuple,
    counts: tl.tuple,
    scale_bits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """`counts` are the batch's sizes and the tiles of a matrix, without the first of them."""
    position = unravel(index(tl.program_id(0), OP), counts, OP)
    row = position[len(counts) - 1] * OP.tile_rows + tl.arange(0, OP.tile_rows)
    column = position[len(counts)] * OP.tile_columns + tl.arange(0, OP.tile_columns)
    left, right = matrix_of(a, position), matrix_of(b, position)
    await_inputs(OP)
    sums = product_tile(left, right, row, column, OP) * scale_bits.to(tl.float32, bitcast=True)
    let_next_start(OP)
    if len(addend) > 0:
        sums += load_addend(matrix_of(addend, position), row, column, OP)
    store_tile(matrix_of(y, position), row, column, sums)


@triton.jit
def bias_of(
    mask: tl.tuple, position: tl.tuple, query: tl.tensor, key: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    bias = tl.zeros((1, 1), tl.float32)
    if len(mask) > 0:
        bias = load_addend(matrix_of(mask, position), query, key, OP)
    if OP.causal:
        bias = bias + tl.where(key[None, :] <= query[:, None], 0.0, _SHUT)
    return bias


@triton.jit
def attention(
    y: tl.tuple,
    q: tl.tuple,
    k: tl.tuple,
    v: tl.tuple,
    mask: tl.tuple,
    counts: tl.tuple,
    scale_bits: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """A program takes a tile of queries, and OP.tile_values of V's columns, through all the keys.

    Each query keeps its largest score so far, and its sums relative to that (an online softmax).
    """
    position = unravel(index(tl.program_id(0), OP), counts, OP)
    query = position[len(counts) - 1] * OP.tile_rows + tl.arange(0, OP.tile_rows)
    column = position[len(counts)] * OP.tile_values + tl.arange(0, OP.tile_values)
    queries, keys, values = matrix_of(q, position), matrix_of(k, position), matrix_of(v, position)
    IS_BIASED: tl.constexpr = OP.causal or len(mask) > 0
    scale = scale_bits.to(tl.float32, bitcast=True)
    # The peak is subtracted first. Scaled, a mask of the least float would become -inf, and a
    # fused multiply-add would leave a huge score far from its own rounded peak.
    to_base_two = _LOG2_E if IS_BIASED else scale * _LOG2_E
    channel = index(0, OP) + tl.arange(0, OP.tile_depth)
    await_inputs(OP)
    if OP.holds_queries:
        held = load_tile(queries, query, channel)

    peak = tl.full((OP.tile_rows,), _SHUT, tl.float32)
    total = tl.zeros((OP.tile_rows,), tl.float32)
    sums = tl.zeros((OP.tile_rows, OP.tile_values), tl.float32)
    sees_a_key = tl.zeros((OP.tile_rows,), tl.int32)
    count, begin = index(keys[2], OP), index(0, OP)
    for loop in tl.static_range(len(OP.ragged_loops)):
        end = count if OP.ragged_loops[loop] else count // OP.tile_columns * OP.tile_columns
        for first in tl.range(begin, end, OP.tile_columns, num_stages=1 if loop > 0 else None):
            key = first + tl.arange(0, OP.tile_columns)
            if OP.holds_queries:
                zeros = tl.zeros((OP.tile_rows, OP.tile_columns), tl.float32)
                key_tile = load_tile(keys, channel, key, OP.inside_loops[loop])
                scores = multiply_add(held, key_tile, zeros, OP)
            else:
                scores = product_tile(queries, keys, query, key, OP)
            if IS_BIASED:
                bias = bias_of(mask, position, query, key, OP)
                scores = scores * scale + bias
                if OP.zeroed == "masked":
                    sees_a_key |= tl.max(tl.where(bias <= OP.least_bias, 0, 1), 1)
            if OP.ragged_loops[loop]:
                scores = tl.where(key[None, :] < count, scores, _SHUT)
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            # A query may be shut out of the first keys, and still see later ones.
            origin = tl.where(new_peak == _SHUT, 0.0, new_peak)
            weights = tl.exp2((scores - origin[:, None]) * to_base_two)
            decay = tl.exp2((peak - origin) * to_base_two)
            peak, total = new_peak, total * decay + tl.sum(weights, 1)
            if OP.zeroed != "none":  # Then only the total keeps a NaN.
                weights = tl.where(weights == weights, weights, 0.0)
                decay = tl.where(decay == decay, decay, 0.0)
            tile = load_tile(values, key, column, OP.inside_loops[loop])
            sums = multiply_add(weights.to(tile.dtype), tile, sums * decay[:, None], OP)
        begin = end
    let_next_start(OP)

    if OP.zeroed == "masked":
        has_weights = sees_a_key > 0
    elif OP.zeroed == "undefined":
        has_weights = total > 0
    else:
        has_weights = count > 0
    factor = tl.where(has_weights, 1.0 / total, 0.0)
    store_tile(matrix_of(y, position), query, column, sums * factor[:, None])
