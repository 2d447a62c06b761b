"""The 8-bit types, and the `Quantizing` operators. A pointer to fp8 is one to bytes."""

import triton
import triton.language as tl

# A sum with it has no bits behind the point, and ties go to the even number.
ROUNDER = tl.constexpr(1.5 * 2**23)


@triton.constexpr_function
def starts_with(name: str, *prefixes: str) -> bool:
    return name.startswith(prefixes)


@triton.jit
def decoded(stored: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The numbers of any type. Those of fp8 come in fp16, whose fields take its bits unchanged."""
    if starts_with(DTYPE, "fp8"):
        bits = stored.to(tl.int8, bitcast=True).to(tl.int16) << 7 & -0x4080
        small = bits.to(tl.float16, bitcast=True)
        is_nan = (stored & 0x7F) == 0x7F if DTYPE == "fp8" else stored == 0x80
        stored = tl.where(is_nan, float("nan"), small * (256.0 if DTYPE == "fp8" else 128.0))
    return stored


@triton.jit
def converted(stored: tl.tensor, DTYPE: tl.constexpr, OP: tl.constexpr) -> tl.tensor:
    """As `decoded`, by an instruction where the target has one."""
    if OP.converts_fp8 and DTYPE == "fp8":
        stored = stored.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    else:
        stored = decoded(stored, DTYPE)
    return stored


@triton.jit
def encoded(number: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """What to store for a number in fp32, which an 8-bit type has to hold exactly."""
    if starts_with(DTYPE, "fp8"):
        small = (number * (1 / 256 if DTYPE == "fp8" else 1 / 128)).to(tl.float16)
        bits = small.to(tl.uint16, bitcast=True).to(tl.int32)
        bits = bits >> 7 & 0x7F | bits >> 8 & 0x80
        if DTYPE == "fp8_fnuz":
            bits = tl.where(number == 0, 0, bits)
        number = tl.where(number == number, bits, 0x7F if DTYPE == "fp8" else 0x80).to(tl.uint8)
    elif starts_with(DTYPE, "uint8", "int8"):
        number = (number + ROUNDER).to(tl.int32, bitcast=True).to(tl.int8)
    return number


@triton.jit
def nearest_fp8(x: tl.tensor, MOST: tl.constexpr, LEAST_NORMAL: tl.constexpr) -> tl.tensor:
    """The last bit of a number 2^20 times as large is the third behind this one's point."""
    size = tl.minimum(tl.abs(x), MOST, propagate_nan=tl.PropagateNan.ALL)
    octave = tl.maximum(size, LEAST_NORMAL).to(tl.int32, bitcast=True) & 0x7F800000
    rounder = (octave + (20 << 23)).to(tl.float32, bitcast=True)
    sign = x.to(tl.uint32, bitcast=True) >> 31 << 31
    return ((size + rounder - rounder).to(tl.uint32, bitcast=True) | sign).to(
        tl.float32, bitcast=True
    )


@triton.jit
def nearest_level(x: tl.tensor, zero_point: tl.tensor, LEAST: tl.constexpr) -> tl.tensor:
    """An 8-bit integer less its zero point. NaN gives the least."""
    least = LEAST - zero_point
    return tl.minimum(tl.maximum(x, least), least + 255.0) + ROUNDER - ROUNDER


@triton.jit
def quantized(NAME: tl.constexpr, scaled: tl.tensor, zero_point: tl.tensor) -> tl.tensor:
    if NAME == "quantize_fp8":
        y = nearest_fp8(scaled, 448.0, 1 / 64)
    elif NAME == "quantize_fp8_fnuz":
        y = nearest_fp8(scaled, 240.0, 1 / 128)
    else:
        y = nearest_level(scaled, zero_point, -128.0 if NAME == "quantize_int8" else 0.0)
        y += zero_point
    return y
