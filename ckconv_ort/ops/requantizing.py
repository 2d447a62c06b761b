"""The pools and the concatenation of uint8 tensors that stand for real numbers.

Their fallbacks have the forms that the runtime turns into its own channels-last 8-bit kernels.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ckconv_ort.ops.bodies import Argument, Value, channels_last, node
from ckconv_ort.ops.declaration import LARGEST_FLOAT, Attribute, Dims, Op, require
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.movement import MAX_CONCAT_INPUTS, ConcatProblem
from ckconv_ort.ops.pooling import ONNX_WINDOW, GlobalAverageProblem, PoolProblem

MAX_AVERAGED_TAPS = 2**23  # So that a window's sum fits int32.
# With it the least difference from the zero point saturates, and no product is infinite.
_LARGEST_FACTOR = 2.0**64
_CHANNELS_FIRST = node("Transpose", "X", perm="@to_first")


class Requantization(NamedTuple):
    """y = round((x - x_zero) * factor) + y_zero, and then saturated."""

    x_zero: float
    factor: float
    y_zero: float


@dataclass(frozen=True, kw_only=True)
class Requantizing:
    """It has a scale and a zero point for each input, and last for the result."""

    scales: tuple[float, ...] = ()
    zero_points: Dims = ()

    @property
    def requantizations(self) -> list[Requantization]:
        """One for each input."""
        factors = (min(scale / self.scales[-1], _LARGEST_FACTOR) for scale in self.scales[:-1])
        zeros = [*map(float, self.zero_points)]
        return [Requantization(zeros[i], factor, zeros[-1]) for i, factor in enumerate(factors)]


def _of_bytes(op: Op, name: str, summary: str, most_inputs: int = 0) -> Op:
    """`op` for uint8. With `most_inputs` it requantizes."""
    length = 2, most_inputs + 1
    parameters = (
        Attribute("scales", float, (2**-149, LARGEST_FLOAT), length),
        Attribute("zero_points", bounds=(0, 255), length=length),
    )
    attributes = op.attributes + parameters * bool(most_inputs)
    named = replace(op, name=name, summary=summary, attributes=attributes)
    return replace(named, dtypes=(DType.uint8,), has_cpu_kernel=False)


def _parameters(index: int) -> tuple[Value, Value]:
    zero_point = node("Cast", node("Gather", "@zero_points", index), to=int(DType.uint8))
    return node("Gather", "@scales", index), zero_point


def _real(x: Argument, index: int = 0) -> Value:
    return node("DequantizeLinear", x, *_parameters(index))


def _quantized(y: Value) -> Value:
    return node("QuantizeLinear", y, *_parameters(-1))


@dataclass(frozen=True)
class QuantizedPoolProblem(PoolProblem, Requantizing):
    """A maximum keeps its input's scale and zero point, and so has none."""

    ops = (
        _of_bytes(PoolProblem.ops[0], "CkQuantizedMaxPool", "`CkMaxPool`, with any dilations"),
        _of_bytes(PoolProblem.ops[1], "CkQuantizedAveragePool", "`CkAveragePool`, requantized", 1),
    )

    @classmethod
    def of(cls, pool: PoolProblem, scales: tuple[float, ...] = (), zero_points: Dims = ()) -> Self:
        fields = pool.channels, pool.kind, pool.window, pool.ceil_mode
        return cls(DType.uint8, *fields, scales=scales, zero_points=zero_points)

    @property
    def op(self) -> Op:
        return self.ops[self.kind != "max"]

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        pool = super().from_attributes(op, values)
        return cls.of(pool, values.get("scales", ()), values.get("zero_points", ()))

    def check(self) -> None:
        super().check()
        if self.kind != "max":
            require(not self.is_dilated, "dilations of 1")
            require(self.window.taps <= MAX_AVERAGED_TAPS, "a window of at most 2^23 elements")

    def fallback(self, opset: int) -> list[Value]:
        if self.kind == "max":
            y = node("MaxPool", _CHANNELS_FIRST, dilations="@dilations", **ONNX_WINDOW)
            return [channels_last(y)]
        window = ONNX_WINDOW | {"count_include_pad": "@count_include_pad"}
        return [channels_last(_quantized(node("AveragePool", _real(_CHANNELS_FIRST), **window)))]


@dataclass(frozen=True)
class QuantizedGlobalAverageProblem(GlobalAverageProblem, Requantizing):
    _summary = "`CkGlobalAveragePool`, requantized"
    ops = (_of_bytes(GlobalAverageProblem.ops[0], "CkQuantizedGlobalAveragePool", _summary, 1),)

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        pool = super().from_attributes(op, values)
        return replace(pool, scales=values["scales"], zero_points=values["zero_points"])

    def fallback(self, opset: int) -> list[Value]:
        return [channels_last(_quantized(node("GlobalAveragePool", _real(_CHANNELS_FIRST))))]


@dataclass(frozen=True)
class QuantizedConcatProblem(ConcatProblem, Requantizing):
    _summary = "`CkConcat`, with each input requantized"
    ops = (_of_bytes(ConcatProblem.ops[0], "CkQuantizedConcat", _summary, MAX_CONCAT_INPUTS),)

    def check(self) -> None:
        super().check()
        counts = {len(self.scales), len(self.zero_points)}
        require(counts == {len(self.shapes) + 1}, "a scale and a zero point for each tensor")

    def fallback(self, opset: int) -> list[Value]:
        parts = (_real(x.name, index) for index, x in enumerate(self.inputs))
        return [_quantized(node("Concat", *parts, axis="@axis"))]
