"""The epilogue of a quantized product. Its `tensors` are B, S, y and the operands.

Many layers spend more instructions here than on their product, so it divides by no scale.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.interleaving import as_held, as_stored
from ckconv_ort.kernels.triton.source.operators import apply
from ckconv_ort.kernels.triton.source.quantizing import (
    ROUNDER,
    converted,
    encoded,
    quantized,
    starts_with,
)

# The assembler makes two instructions of it.
_SATURATE = tl.constexpr("""{
    .reg .s32 n<5>;
    cvt.rni.s32.f32 n0, $1; cvt.rni.s32.f32 n1, $2; cvt.rni.s32.f32 n2, $3; cvt.rni.s32.f32 n3, $4;
    cvt.pack.sat.u8.s32.b32 n4, n3, n2, 0;
    cvt.pack.sat.u8.s32.b32 $0, n1, n0, n4;
}""")
# Triton's own spends twice as many instructions again on results below 1e-38.
_SIGMOID = tl.constexpr("""
    ex2.approx.ftz.f32 $0, $1; add.f32 $0, $0, 0f3F800000; rcp.approx.ftz.f32 $0, $0;
""")
# LLVM would take the bytes apart where they are loaded, and hold each in a register until here.
_WIDEN = tl.constexpr("""{
    .reg .b32 b<4>;
    shr.b32 b1, $4, 8; shr.b32 b2, $4, 16; shr.b32 b3, $4, 24;
    cvt.rn.f32.u8 $0, $4; cvt.rn.f32.u8 $1, b1; cvt.rn.f32.u8 $2, b2; cvt.rn.f32.u8 $3, b3;
}""")


@triton.jit
def load_terms(
    tensors: tl.tuple, channel: tl.tensor, mask: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    """B, S and the operands. A full one is still its pointer."""
    terms: tl.tuple = (tl.load(tensors[0] + channel, mask, 0.0),)
    terms += (tl.load(tensors[1] + channel, mask, 0.0),)
    for i in tl.static_range(len(OP.is_full)):
        if OP.is_full[i]:
            terms += (tensors[3 + i],)
        elif OP.is_scalar[i]:
            terms += (tl.load(tensors[3 + i]),)
        else:
            terms += (tl.load(tensors[3 + i] + channel, mask, 0.0),)
    return terms


@triton.jit
def with_full_operands(
    terms: tl.tuple, offset: tl.tensor, mask: tl.tensor, OP: tl.constexpr
) -> tl.tuple:
    loaded: tl.tuple = terms[0], terms[1]
    for i in tl.static_range(len(OP.is_full)):
        if OP.is_full[i]:
            loaded += (tl.load(terms[2 + i] + offset, mask),)
        else:
            loaded += (terms[2 + i],)
    return loaded


@triton.jit
def apply_quickly(
    NAME: tl.constexpr, arguments: tl.tuple, values: tl.tuple, OP: tl.constexpr
) -> tl.tensor:
    """Also takes the steps that `quantizing.of_epilogue` makes."""
    if NAME == "unrounded":
        y = values[arguments[0]] * (1.0 / values[arguments[1]])
    elif starts_with(NAME, "quantize_fp8"):
        y = quantized(NAME, values[arguments[0]] * (1.0 / values[arguments[1]]), 0.0)
    elif starts_with(NAME, "dequantize"):
        q, scale, zero_point = values[arguments[0]], values[arguments[1]], values[arguments[2]]
        y = q * scale + -zero_point * scale
    elif starts_with(NAME, "quantize", "round_trip", "unsaturated"):
        x, scale, zero_point = values[arguments[0]], values[arguments[1]], values[arguments[2]]
        y = x * (1.0 / scale) + ROUNDER
        if NAME != "unsaturated":
            IS_SIGNED: tl.constexpr = starts_with(NAME, "quantize_int8", "round_trip_int8")
            least = (ROUNDER - 128.0 * IS_SIGNED) - zero_point
            y = tl.minimum(tl.maximum(y, least), least + 255.0)
        y = (y - ROUNDER) * scale if starts_with(NAME, "round") else y + (zero_point - ROUNDER)
    elif NAME == "sigmoid" and OP.has_ptx:
        power = values[arguments[0]] * -1.44269504
        y = tl.inline_asm_elementwise(_SIGMOID, "=f,f", [power], tl.float32, True, pack=1)
    else:
        y = apply(NAME, arguments, values)
    return y


@triton.jit
def widened(stored: tl.tensor, DTYPE: tl.constexpr, OP: tl.constexpr) -> tl.tensor:
    if OP.held_warps and DTYPE == "uint8":
        y = tl.inline_asm_elementwise(_WIDEN, "=f,=f,=f,=f,r", [stored], tl.float32, True, pack=4)
    else:
        y = converted(stored, DTYPE, OP).to(tl.float32)
    return y


@triton.jit
def narrowed(result: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """Ends an `unrounded` or `unsaturated` step. In uint8, NaN gives 0."""
    if OP.converts_fp8 and OP.result_type == "fp8":
        y = result.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    elif OP.result_type != "uint8":
        y = encoded(result, OP.result_type)
    elif OP.has_ptx:
        y = tl.inline_asm_elementwise(_SATURATE, "=r,f,f,f,f", [result], tl.uint8, True, pack=4)
    else:
        y = encoded(tl.minimum(tl.maximum(result, 0.0), 255.0), "uint8")
    return y


@triton.jit
def store_requantized(
    sums: tl.tensor,
    terms: tl.tuple,
    y: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    OP: tl.constexpr,
) -> None:
    """`terms` have their full operands."""
    result = sums
    if OP.result_type != "int32":
        values: tl.tuple = (sums.to(tl.float32) * terms[1] + terms[0],)
        for i in tl.static_range(len(OP.is_full)):
            operand = widened(terms[2 + i], OP.operand_types[i], OP)
            if OP.is_full[i] and OP.held_warps:
                operand = as_held(operand, OP)
            values += (operand,)
        for step in tl.static_range(len(OP.arguments)):
            values += (apply_quickly(OP.operators[step], OP.arguments[step], values, OP),)
        result = values[len(values) - 1]
    if OP.held_warps:
        result = as_stored(result, OP)
    tl.store(y + offset, narrowed(result, OP), mask)
