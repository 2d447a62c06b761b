"""The pseudocode's typed values, for many lanes at once, and its operators and functions."""

import ctypes
import ctypes.util
import functools
import operator
import string
from dataclasses import dataclass

import ml_dtypes
import numpy as np

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
FLOATS |= {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2}
FLOATS |= {"fnuzfp8": ml_dtypes.float8_e4m3fnuz, "fnuzbf8": ml_dtypes.float8_e5m2fnuz}


@functools.cache
def width_of(type_):
    return int(type_.lstrip(string.ascii_lowercase))


def ones(width):
    return (1 << width) - 1


def _holder(type_):
    return np.uint64 if width_of(type_) <= 64 else object


@dataclass(frozen=True)
class Value:
    bits: np.ndarray  # by wave and lane
    type: str  # such as u24, i64 or bf16

    @classmethod
    def of(cls, numbers, type_):
        """Rounds to a float type, and wraps to any other."""
        numbers = np.atleast_2d(numbers)
        if type_ in FLOATS:
            numbers = numbers.astype(FLOATS[type_]).view(f"u{width_of(type_) // 8}")
        return cls(numbers.astype(_holder(type_)) & ones(width_of(type_)), type_)

    @property
    def width(self):
        return width_of(self.type)

    @property
    def is_float(self):
        return self.type in FLOATS

    @property
    def numbers(self):
        if self.is_float:
            return self.bits.astype(f"u{self.width // 8}").view(FLOATS[self.type])
        if self.type[0] != "i":
            return self.bits
        sign = 1 << self.width - 1
        extended = (self.bits ^ sign) - sign
        return extended.view(np.int64) if self.width <= 64 else extended

    @property
    def doubles(self):
        return self.numbers.astype(np.float64)

    @property
    def truth(self):
        return self.bits != 0

    @property
    def uniform(self):
        (number,) = set(self.numbers.flat)
        return int(number)

    def to(self, type_):
        """Converts between floats, and between integers. From one kind to the other, bits stay."""
        if type_ == self.type:
            return self
        if not (self.is_float and type_ in FLOATS):
            source = self.bits if self.is_float else self.numbers
            if self.width > 64:
                source = source & ones(width_of(type_))
            return Value(source.astype(_holder(type_)) & ones(width_of(type_)), type_)
        # The manuals widen a NaN before they ask if it signals, which the host's cast would stop.
        signalling = Value(Value.of(np.inf, type_).bits | 1, type_)
        return where(_signals(self), signalling, Value.of(self.doubles, type_))

    def field(self, lowest, width):
        return Value(self.bits >> lowest & ones(width), f"u{width}")

    def with_field(self, lowest, part):
        kept = self.bits & ~(np.uint64(ones(part.width)) << np.uint64(lowest))
        return Value((kept | part.bits << lowest) & ones(self.width), self.type)


def flag(truth):
    return Value(np.atleast_2d(truth).astype(np.uint64), "u1")


def where(condition, first, second):
    type_ = _common_type(first, second)
    return Value(np.where(condition, first.to(type_).bits, second.to(type_).bits), type_)


def join(parts):
    """The first part is the highest."""
    bits = functools.reduce(lambda high, part: high << part.width | part.bits, parts, 0)
    return Value(bits, f"u{sum(part.width for part in parts)}")


def _common_type(*values):
    return max(values, key=lambda value: (value.is_float, value.width)).type


def _mantissa_width(value):
    return ml_dtypes.finfo(FLOATS[value.type]).nmant


def _quiet_bit(value):
    return 1 << _mantissa_width(value) - 1


def _signals(value):
    return np.isnan(value.numbers) & (value.bits & _quiet_bit(value) == 0)


_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": lambda a, b: (a < b) | (a > b),
    "&&": lambda a, b: (a != 0) & (b != 0),
    "||": lambda a, b: (a != 0) | (b != 0),
}
_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "**": operator.pow,
}


def binary(symbol, left, right):
    type_ = left.type if symbol in ("<<", ">>") else _common_type(left, right)
    if type_ in FLOATS:
        # A double has the digits to round a sum, product or quotient of narrower floats correctly.
        a, b = left.doubles, right.doubles
    elif symbol in _COMPARISONS:
        a, b = left.numbers, right.numbers
    else:
        a = left.to(type_).numbers
        b = right.numbers.astype(a.dtype)
    if symbol in _COMPARISONS:
        return flag(_COMPARISONS[symbol](a, b))
    return Value.of(_ARITHMETIC[symbol](a, b), type_)


def unary(symbol, value):
    if symbol == "!":
        return flag(~value.truth)
    if symbol == "-" and value.is_float:
        return Value(value.bits ^ 1 << value.width - 1, value.type)
    if symbol == "+":
        return value
    return Value.of(-value.numbers if symbol == "-" else ~value.bits, value.type)


def convert(value, type_, toward_zero):
    """The functions such as f32_to_i32. The manuals' text says that they saturate."""
    if type_ in FLOATS:
        nearest = Value.of(value.doubles, type_)
        overshoots = toward_zero & (abs(nearest.doubles) > abs(value.doubles))
        return Value(nearest.bits - flag(overshoots).bits, type_)
    lowest = -(1 << width_of(type_) - 1) if type_[0] == "i" else 0
    bounded = np.clip(np.nan_to_num(value.doubles), lowest, lowest + ones(width_of(type_)))
    return Value.of(bounded.astype(np.int64), type_)


def convert_scaled(value, exponent, type_):
    """The functions such as f32_to_fp8_scale. The scale is an E8M0, which narrowing divides by."""
    scale = exponent.bits.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    return Value.of(value.doubles * scale if value.width == 8 else value.doubles / scale, type_)


@functools.cache
def _host_fma(single):
    name, number = ("fmaf", ctypes.c_float) if single else ("fma", ctypes.c_double)
    prototype = ctypes.CFUNCTYPE(number, number, number, number)
    return np.frompyfunc(prototype((name, ctypes.CDLL(ctypes.util.find_library("m")))), 3, 1)


def _fma(a, b, c):
    return Value.of(_host_fma(a.type == "f32")(a.doubles, b.doubles, c.doubles), a.type)


def _in_doubles(function):
    return lambda *values: Value.of(function(*(v.doubles for v in values)), values[0].type)


def _exponent(value):
    mantissa = _mantissa_width(value)
    return value.field(mantissa, value.width - mantissa - 1).to("i32")


def _sign_extend_from(value, width):
    sign = 1 << width.bits >> 1
    return Value.of((value.bits ^ sign) - sign, value.type)


FUNCTIONS = {
    **{
        name: _in_doubles(getattr(np, name))
        for name in ("abs", "floor", "trunc", "rint", "sqrt", "log2", "sin", "cos")
    },
    "pow": _in_doubles(np.power),
    "fract": _in_doubles(lambda x: x - np.floor(x)),
    "mantissa": _in_doubles(lambda x: np.frexp(x)[0]),
    "frexp_exponent": lambda x: Value.of(np.frexp(x.doubles)[1], "i32"),
    "ldexp": _in_doubles(lambda x, exponent: np.ldexp(x, exponent.astype(np.int64))),
    "fma": _fma,
    "exponent": _exponent,
    "sign": lambda x: x.field(x.width - 1, 1),
    "signext": lambda x: x.to("i64"),
    "signext_from_bit": _sign_extend_from,
    "isEven": lambda x: flag(x.doubles % 2 == 0),
    "isNAN": lambda x: flag(np.isnan(x.numbers)),
    "isSignalNAN": lambda x: flag(_signals(x)),
    "isQuietNAN": lambda x: flag(np.isnan(x.numbers) & ~_signals(x)),
    "cvtToQuietNAN": lambda x: Value(x.bits | _quiet_bit(x), x.type),
    "s_nop": lambda count: count,
}

CONSTANTS = {
    "PI": Value.of(np.pi, "f64"),
    "INF": Value.of(np.inf, "f64"),
    "NAN": Value.of(np.nan, "f64"),
    # What a result out of range becomes, when rounding to nearest.
    **{f"OVERFLOW_F{width}": Value.of(np.inf, f"f{width}") for width in (32, 64)},
    **{f"UNDERFLOW_F{width}": Value.of(0.0, f"f{width}") for width in (32, 64)},
    # The bench has no SDWA, so a source is the whole register.
    **{
        name: Value.of(number, "u3")
        for name, number in {
            "BYTE1": 1,
            "BYTE2": 2,
            "BYTE3": 3,
            "WORD1": 5,
            "SDWA_SRC0_SEL": 6,
        }.items()
    },
    # The modes that HIP's and Triton's kernels run in.
    "WAVE_MODE.IEEE": flag(True),
    "ROUND_MODE": flag(False),
    "ROUND_NEAREST_EVEN": flag(False),
    "ROUND_TOWARD_ZERO": flag(True),
}
