"""The bodies of fallback functions, as expressions over standard ops."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Value:
    """The output of a standard node. `+`, `-`, `*` and `/` are ONNX's, also on integers."""

    op_type: str
    arguments: tuple["Argument", ...]
    attributes: Mapping[str, object]
    output_count: int = 1  # Of the node. The value is the first, and `outputs_of` gives all.

    def __add__(self, other: "Argument") -> "Value":
        return node("Add", self, other)

    def __sub__(self, other: "Argument") -> "Value":
        return node("Sub", self, other)

    def __mul__(self, other: "Argument") -> "Value":
        return node("Mul", self, other)

    def __truediv__(self, other: "Argument") -> "Value":
        return node("Div", self, other)


@dataclass(frozen=True)
class NodeOutput:
    first: Value
    index: int


# "X" is the function's input of that name, and None an absent one. Numbers are constants in fp32
# or int64. "@pads" is that attribute of our node, here and as the value of an attribute.
Argument = Value | NodeOutput | str | float | list[int] | None


def node(op_type: str, *arguments: Argument, **attributes: object) -> Value:
    return Value(op_type, arguments, attributes)


def outputs_of(first: Value) -> list[Argument]:
    return [first, *(NodeOutput(first, index) for index in range(1, first.output_count))]


def wide(x: Argument) -> Value:
    """In fp32, in which every runtime has every op."""
    return node("Cast", x, to=1)


def stored(y: Argument) -> Value:
    return node("Cast", y, to="@dtype")


def channels_first(x: Argument) -> Value:
    return node("Transpose", wide(x), perm="@to_first")


def channels_last(y: Value) -> Value:
    return node("Transpose", y, perm="@to_last")


def disguised(x: Value) -> Value:
    """A view that the runtime's optimizer cannot see through, as it folds no sequence."""
    return node("Reshape", x, node("SequenceAt", node("SequenceConstruct", node("Shape", x)), 0))


def image_of(shape: Argument) -> Value:
    return node("Slice", shape, [1], [-1])


def reduced(op_type: str, x: Value, axes: Argument, opset: int) -> Value:
    if opset < 18 and op_type != "ReduceSum":
        return node(op_type, x, axes=axes)
    return node(op_type, x, axes)


def clamped(x: Value, low: Argument, high: Argument) -> Value:
    """What Clip, Max and Min make of NaN depends on the runtime. A comparison with it is false."""
    raised = node("Where", node("Less", x, low), low, x)
    return node("Where", node("Greater", raised, high), high, raised)
