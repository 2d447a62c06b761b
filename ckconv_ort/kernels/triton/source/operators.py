"""The operators of `ckconv_ort.ops.expression`. csrc/ck/operators.h has the same formulas."""

import triton
import triton.language as tl

from ckconv_ort.kernels.triton.source.quantizing import quantized, starts_with


@triton.jit
def polynomial(x: tl.tensor, rising: tl.tuple) -> tl.tensor:
    result = rising[len(rising) - 1]
    for degree in tl.static_range(len(rising) - 2, -1, -1):
        result = result * x + rising[degree]
    return result


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """On NVIDIA, `/` is approximate, and may miss a quotient that is a whole number."""
    return tl.div_rn(a, tl.cast(b, tl.float32))


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + tl.exp(-x))


@triton.jit
def erf_tail(x: tl.tensor) -> tl.tensor:
    """erfc(|x|), from a fit whose relative error is 5e-8 up to 10."""
    t = 1.0 / (1.0 + 0.5 * tl.abs(x))
    high = polynomial(t, (-0.0266099346, 0.278043678, -0.487178643, 0.284564266, -0.0590666634))
    fit = polynomial(t, (0.28208643, 0.282375087, 0.243105387, 0.20268035, high))
    return tl.exp(-x * x) * t * fit


@triton.jit
def erf(x: tl.tensor) -> tl.tensor:
    """Near zero the differences here and in tanh would cancel, so Taylor series take over."""
    series = 1.12837917 * x * polynomial(x * x, (1.0, -1 / 3, 1 / 10, -1 / 42))
    tail = erf_tail(x)
    return tl.where(tl.abs(x) < 0.25, series, tl.where(x < 0, tail - 1.0, 1.0 - tail))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    series = x * polynomial(x * x, (1.0, -1 / 3, 2 / 15, -17 / 315))
    return tl.where(tl.abs(x) < 0.25, series, 2.0 * sigmoid(2.0 * x) - 1.0)


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    """log(1 + e) is 2 atanh(s), whose series keeps a small e."""
    e = tl.exp(-tl.abs(x))
    s = e / (2.0 + e)
    return maximum(x, 0.0) + 2.0 * s * polynomial(s * s, (1.0, 1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11))


@triton.jit
def hard_sigmoid(x: tl.tensor, alpha: tl.tensor, beta: tl.tensor) -> tl.tensor:
    return minimum(maximum(alpha * x + beta, 0.0), 1.0)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    tail = 0.5 * erf_tail(0.707106781 * x)
    return x * tl.where(x < 0, tail, 1.0 - tail)


@triton.jit
def unary(NAME: tl.constexpr, x: tl.tensor) -> tl.tensor:
    if NAME == "neg":
        y = x * -1.0  # Triton subtracts from zero to negate, which loses the sign of a zero.
    elif NAME == "abs":
        y = tl.abs(x)
    elif NAME == "sqrt":
        y = tl.sqrt_rn(x)
    elif NAME == "reciprocal":
        y = divide(tl.full(x.shape, 1.0, tl.float32), x)
    elif NAME == "exp":
        y = tl.exp(x)
    elif NAME == "log":
        y = tl.log(x)
    elif NAME == "erf":
        y = erf(x)
    elif NAME == "tanh":
        y = tanh(x)
    elif NAME == "sigmoid":
        y = sigmoid(x)
    elif NAME == "softplus":
        y = softplus(x)
    elif NAME == "relu":
        y = maximum(x, 0.0)
    elif NAME == "hard_swish":
        y = x * hard_sigmoid(x, 1 / 6, 0.5)
    elif NAME == "gelu":
        y = gelu(x)
    elif NAME == "gelu_tanh":
        y = x * sigmoid(1.59576912 * x * (1.0 + 0.044715 * x * x))
    return y


@triton.jit
def binary(NAME: tl.constexpr, a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if NAME == "add":
        y = a + b
    elif NAME == "sub":
        y = a - b
    elif NAME == "mul":
        y = a * b
    elif NAME == "div":
        y = divide(a, b)
    elif NAME == "min":
        y = minimum(a, b)
    elif NAME == "max":
        y = maximum(a, b)
    elif NAME == "prelu":
        y = tl.where(a < 0, a * b, a)
    elif NAME == "elu":
        # This product is exp(a) - 1, with nothing to cancel.
        y = tl.where(a < 0, b * tanh(0.5 * a) * (tl.exp(a) + 1.0), a)
    return y


@triton.jit
def apply(NAME: tl.constexpr, arguments: tl.tuple, values: tl.tuple) -> tl.tensor:
    if len(arguments) == 1:
        y = unary(NAME, values[arguments[0]])
    elif starts_with(NAME, "quantize"):
        scaled = divide(values[arguments[0]], values[arguments[1]])
        y = quantized(NAME, scaled, values[arguments[len(arguments) - 1]])
    elif starts_with(NAME, "dequantize"):
        y = (values[arguments[0]] - values[arguments[2]]) * values[arguments[1]]
    elif len(arguments) == 2:
        y = binary(NAME, values[arguments[0]], values[arguments[1]])
    elif NAME == "hard_sigmoid":
        y = hard_sigmoid(values[arguments[0]], values[arguments[1]], values[arguments[2]])
    return y


@triton.jit
def evaluate(values: tl.tuple, OP: tl.constexpr) -> tl.tensor:
    """OP's expression of the fp32 operands in `values`."""
    for step in tl.static_range(len(OP.arguments)):
        values += (apply(OP.operators[step], OP.arguments[step], values),)
    return values[len(values) - 1]
