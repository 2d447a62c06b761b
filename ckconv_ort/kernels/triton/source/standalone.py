"""The operators that only `CkElementwise` takes, for every fp32 argument.

They use IEEE arithmetic alone, and so give the same bits on every GPU.
"""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.operators import apply, divide


@triton.jit
def fused_polynomial(x: tl.tensor, rising: tl.tuple) -> tl.tensor:
    """In the type of x, and fused even in a kernel that contracts nothing."""
    result = tl.full(x.shape, rising[len(rising) - 1], x.dtype)
    for degree in tl.static_range(len(rising) - 2, -1, -1):
        result = tl.fma(result, x, tl.full(x.shape, rising[degree], x.dtype))
    return result


@triton.jit
def negated_if(sign_of: tl.tensor, x: tl.tensor) -> tl.tensor:
    """The highest of the 32 bits in `sign_of` decides."""
    sign_bit = sign_of.to(tl.uint32, bitcast=True) >> 31 << 31
    return (x.to(tl.uint32, bitcast=True) ^ sign_bit).to(tl.float32, bitcast=True)


@triton.jit
def nearest(x: tl.tensor) -> tl.tensor:
    """Ties go to the even number. From 2^23 on, every float is whole."""
    size = tl.abs(x)
    return tl.where(size < 8388608.0, negated_if(x, size + 8388608.0 - 8388608.0), x)


@triton.jit
def floor(x: tl.tensor) -> tl.tensor:
    """NVIDIA's own takes a subnormal number for zero."""
    whole = nearest(x)
    return tl.where(whole > x, whole - 1.0, whole)


@triton.jit
def turns_of(size: tl.tensor) -> tl.tensor:
    """The fraction of size / 2 pi in 64 bits, of which 40 are right, for any size from 1 on.

    The mantissa multiplies those bits of 1 / 2 pi that its exponent puts just behind the point.
    """
    bits = size.to(tl.uint32, bitcast=True)
    dropped = (254 - (bits >> 23)) & 127
    # The three words of 2^168 / 2 pi.
    high = tl.full(size.shape, 0x28BE60DB93, tl.uint64)
    middle = tl.full(size.shape, 0x91054A7F09D5F47D, tl.uint64)
    low = tl.full(size.shape, 0x4D377036D8A5664F, tl.uint64)
    upper, lower = tl.where(dropped < 64, middle, high), tl.where(dropped < 64, low, middle)
    shift = (dropped & 63).to(tl.uint64)
    window = lower >> shift | upper << 1 << (63 - shift)
    return window * (bits & 0x7FFFFF | 0x800000).to(tl.uint64)


@triton.jit
def sinusoid(x: tl.tensor, IS_COSINE: tl.constexpr) -> tl.tensor:
    """The hardware's sine is accurate only within a few turns."""
    size = tl.abs(x)
    turns = turns_of(size)
    # The nearest quarter turn, and the signed distance from it.
    quarters = tl.where(size < 1.0, 0, ((turns >> 61).to(tl.int32) + 1) >> 1)
    coarse, fine = (turns >> 30).to(tl.int32), (turns << 2).to(tl.uint32)
    distance = coarse.to(tl.float32) + fine.to(tl.float32) * (1 / 2**32)
    r = tl.where(size < 1.0, size, distance * (1.5707963267948966 / 2**32))
    odd = r * fused_polynomial(r * r, (1.0, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880))
    even = fused_polynomial(r * r, (1.0, -1 / 2, 1 / 24, -1 / 720, 1 / 40320, -1 / 3628800))
    if IS_COSINE:
        quarters += 1
    y = negated_if(quarters << 30, tl.where((quarters & 1) == 0, odd, even))
    if not IS_COSINE:
        y = negated_if(x, y)
    return tl.where(size < float("inf"), y, float("nan"))


@triton.jit
def two_to_the(power: tl.tensor) -> tl.tensor:
    return ((power + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def wide_log2(x: tl.tensor) -> tl.tensor:
    """In fp64, to 35 bits."""
    is_tiny = x < 1e-30
    bits = tl.where(is_tiny, x * 8388608.0, x).to(tl.int32, bitcast=True)
    octaves = (bits - 0x3F400000) >> 23  # Leaves a fraction from 0.75 to 1.5.
    fraction = (bits - (octaves << 23)).to(tl.float32, bitcast=True)
    # A quotient in fp32, and one step of Newton's: most GPUs are slow to divide in fp64.
    inverse = divide(tl.full(x.shape, 1.0, tl.float32), fraction + 1.0)
    s, above = ((fraction - 1.0) * inverse).to(tl.float64), (fraction - 1.0).to(tl.float64)
    s = tl.fma(tl.fma(s, -2.0 - above, above), inverse.to(tl.float64), s)
    atanh = s * fused_polynomial(s * s, (1.0, 1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11, 1 / 13))
    return atanh * 2.8853900817779268 + tl.where(is_tiny, octaves - 23, octaves).to(tl.float64)


@triton.jit
def positive_power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """In fp64, so that a result which fp32 holds comes out exactly."""
    scaled = wide_log2(base) * exponent.to(tl.float64)
    rough = tl.where(base < float("inf"), scaled.to(tl.float32), exponent * base)
    rough = tl.where(base == 0, exponent * float("-inf"), rough)
    is_near = tl.abs(rough) < 200.0
    whole = tl.where(is_near, nearest(rough), 0.0)
    r = (scaled - whole.to(tl.float64)) * 0.6931471805599453
    series = fused_polynomial(
        r, (1.0, 1.0, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040, 1 / 40320)
    )
    power = whole.to(tl.int32)
    y = series.to(tl.float32) * two_to_the(power >> 1) * two_to_the(power - (power >> 1))
    return tl.where(is_near, y, tl.where(rough < 0, 0.0, rough * float("inf")))


@triton.jit
def power_of(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """As C's pow."""
    base, exponent = tl.broadcast(base, exponent)
    size, half = tl.abs(base), exponent * 0.5
    is_whole = nearest(exponent) == exponent
    y = tl.where(size == 1.0, 1.0, positive_power(size, exponent))
    y = tl.where(is_whole & (nearest(half) != half), negated_if(base, y), y)
    y = tl.where((base < 0) & (size < float("inf")) & ~is_whole, float("nan"), y)
    return tl.where(exponent == 0, 1.0, y)


@triton.jit
def apply_any(NAME: tl.constexpr, arguments: tl.tuple, values: tl.tuple) -> tl.tensor:
    a, b = values[arguments[0]], values[arguments[len(arguments) - 1]]
    if NAME == "sin":
        y = sinusoid(a, False)
    elif NAME == "cos":
        y = sinusoid(a, True)
    elif NAME == "floor":
        y = floor(a)
    elif NAME == "ceil":
        y = floor(a * -1.0) * -1.0
    elif NAME == "round":
        y = nearest(a)
    elif NAME == "sign":
        y = tl.where(a > 0, 1.0, tl.where(a < 0, -1.0, a))
    elif NAME == "pow":
        y = power_of(a, b)
    elif NAME == "less":
        y = (a < b).to(tl.float32)
    elif NAME == "less_equal":
        y = (a <= b).to(tl.float32)
    elif NAME == "equal":
        y = (a == b).to(tl.float32)
    elif NAME == "not_equal":
        y = (a != b).to(tl.float32)
    elif NAME == "where":
        y = tl.where(a != 0, values[arguments[1]], b)
    else:
        y = apply(NAME, arguments, values)
    return y
