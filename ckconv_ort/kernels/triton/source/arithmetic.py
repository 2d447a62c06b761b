"""The matrix product and the epilogue that the convolutions share."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.operators import evaluate, maximum, minimum
from ckconv_ort.kernels.triton.source.quantized_epilogue import (
    load_terms,
    store_requantized,
    with_full_operands,
)
from ckconv_ort.kernels.triton.source.quantizing import converted


@triton.jit
def round_to_tf32(values: tl.tensor) -> tl.tensor:
    """The matrix units would cut the low bits off, which biases every sum towards zero."""
    rounded = (values.to(tl.int32, bitcast=True) + 0x1000).to(tl.float32, bitcast=True)
    return tl.where(tl.abs(values) < 3.4e38, rounded, values)


@triton.jit
def no_sums(OP: tl.constexpr) -> tl.tensor:
    return tl.zeros((OP.tile_rows, OP.tile_columns), tl.int32 if OP.sums_integers else tl.float32)


@triton.jit
def multiply_add(a: tl.tensor, b: tl.tensor, sums: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    if OP.tf32:
        rounded = b if OP.has_rounded_weights else round_to_tf32(b)
        sums = tl.dot(round_to_tf32(a), rounded, sums, input_precision="tf32")
    elif OP.sums_integers:
        sums = tl.dot(a, b, sums, out_dtype=tl.int32)
    else:
        sums = tl.dot(converted(a, OP.factor_type, OP), b, sums, input_precision="ieee")
    return sums


@triton.jit
def kept_apart(
    SUMS: tl.constexpr, operands: tl.tuple, owner: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    """SUMS of the operands. `owner` is the one among the merged groups that a column belongs to.

    Those are multiplied as one, by weights that are zero off the diagonal. Zero times infinity or
    NaN would spoil the other groups, so such a tile is redone by group.
    """
    sums = SUMS(operands, None, OP)
    if OP.merged > 1 and not OP.sums_integers:  # noqa: SIM102 (one condition is known when compiling)
        if tl.max((sums != sums).to(tl.int32)) > 0:
            for only in range(OP.merged):
                sums = tl.where(owner == only, SUMS(operands, only, OP), sums)
    return sums


@triton.jit
def load_bias(
    tensors: tl.tuple, channel: tl.tensor, mask: tl.tensor, OP: tl.constexpr
) -> tl.tensor:
    """Kernels ask for it first, so that it is there when the sums are. A gradient has none.

    That of a quantized product is all of its `load_terms`.
    """
    if OP.factor_type != "":
        bias = load_terms(tensors, channel, mask, OP)
    elif OP.epilogue:
        bias = tl.load(tensors[0] + channel, mask, 0.0)
    else:
        bias = tl.zeros(channel.shape, tl.float32)
    return bias


@triton.jit
def store_biased(
    sums: tl.tensor,
    ending: tl.tuple,
    offset: tl.tensor,
    channel: tl.tensor,
    masks: tl.tuple,
    OP: tl.constexpr,
) -> None:
    tensors, bias, clamp = ending
    if OP.factor_type != "":
        terms = with_full_operands(bias, offset, masks[0] & masks[1], OP)
        store_requantized(sums, terms, tensors[2], offset, masks[0] & masks[1], OP)
    else:
        biased = sums + bias if OP.epilogue else sums
        store_result(biased, tensors, clamp, offset, channel, masks, OP)


@triton.jit
def store_result(
    sums: tl.tensor,
    tensors: tl.tuple,
    clamp: tl.tuple,
    offset: tl.tensor,
    channel: tl.tensor,
    masks: tl.tuple,
    OP: tl.constexpr,
) -> None:
    """y = expression(clamp(sums + z), operands...), rounded once. A gradient has no epilogue.

    The tensors are b, z, y and the operands.
    """
    z, y = tensors[1], tensors[2]
    row_mask, channel_mask = masks
    if OP.epilogue:
        if OP.residual:
            sums += tl.load(z + offset, row_mask & channel_mask).to(tl.float32)
        # Rounding keeps the order, so the clamp may follow it, and take two values at a time.
        EARLY: tl.constexpr = len(OP.arguments) == 0 and y.dtype.element_ty == tl.float16
        TYPE: tl.constexpr = tl.float16 if EARLY else tl.float32
        values: tl.tuple = (minimum(maximum(sums.to(TYPE), clamp[0].to(TYPE)), clamp[1].to(TYPE)),)
        for i in tl.static_range(len(OP.is_full)):
            if OP.is_full[i]:
                operand = tl.load(tensors[3 + i] + offset, row_mask & channel_mask)
            else:
                operand = tl.load(tensors[3 + i] + channel, channel_mask)
            values += (operand.to(tl.float32),)
        sums = evaluate(values, OP)
    tl.store(y + offset, sums, row_mask & channel_mask)
