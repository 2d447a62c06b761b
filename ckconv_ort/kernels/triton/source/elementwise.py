"""An expression of tensors that broadcast."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.indexing import index
from ckconv_ort.kernels.triton.source.overlap import await_inputs
from ckconv_ort.kernels.triton.source.quantizing import decoded, encoded
from ckconv_ort.kernels.triton.source.standalone import apply_any
from ckconv_ort.kernels.triton.source.vectors import elements_of, unravel, vectors_of


@triton.jit
def load_operand(
    x: tl.tensor,
    sizes: tl.tuple,
    REACH: tl.constexpr,
    flat: tl.tensor,
    position: tl.tuple,
    OP: tl.constexpr,
) -> tl.tensor:
    """REACH is a `Reach`."""
    source = flat
    if REACH != "whole":
        source = index(0, OP)
        for axis in tl.static_range(len(sizes)):
            source = source * sizes[axis] + tl.minimum(position[axis], sizes[axis] - 1)
    if REACH == "single":
        values = tl.broadcast_to(tl.load(x), (OP.tile_rows, 1))
    elif REACH == "scalars":
        values = tl.load(x + source)
    else:
        values = tl.load(elements_of(x, source, OP))
    return values


@triton.jit
def cast(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """A uint8 has the low bits of the whole part. A store rounds to the float types by itself."""
    if DTYPE == "boolean":
        y = (x != 0).to(tl.uint8)
    elif DTYPE == "uint8":
        y = tl.where(tl.abs(x) < 2147483648.0, x, 0.0).to(tl.int32).to(tl.uint8)
    else:
        y = encoded(x, DTYPE)
    return y


@triton.jit
def elementwise(
    y: tl.tensor,
    inputs: tl.tuple,
    count: tl.tensor,
    inner_sizes: tl.tuple,
    input_sizes: tl.tuple,
    reaches: tl.tuple,
    DTYPE: tl.constexpr,
    OP: tl.constexpr,
) -> None:
    await_inputs(OP)
    flat = vectors_of(tl.program_id(0), OP)
    # Lanes past the end read the last vector again, so that no load needs a mask.
    present = tl.minimum(flat, count - 1)
    position = unravel(present, inner_sizes, OP)
    values: tl.tuple = ()
    for i in tl.static_range(len(inputs)):
        stored = load_operand(inputs[i], input_sizes[i], reaches[i], present, position, OP)
        values += (decoded(stored, OP.operand_types[i]).to(tl.float32),)
    for step in tl.static_range(len(OP.arguments)):
        values += (apply_any(OP.operators[step], OP.arguments[step], values),)
    tl.store(elements_of(y, flat, OP), cast(values[len(values) - 1], DTYPE), flat < count)


@triton.jit
def of_slices(
    y: tl.tensor,
    inputs: tl.tuple,
    count: tl.tensor,
    inner_sizes: tl.tuple,
    input_sizes: tl.tuple,
    reaches: tl.tuple,
    DTYPE: tl.constexpr,
    offsets: tl.tuple,
    OP: tl.constexpr,
) -> None:
    """An input's sizes may exceed y's, and its slice starts at its offset."""
    slices: tl.tuple = ()
    for i in tl.static_range(len(inputs)):
        slices += (inputs[i] + offsets[i],)
    elementwise(y, slices, count, inner_sizes, input_sizes, reaches, DTYPE, OP)
