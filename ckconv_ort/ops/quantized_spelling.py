"""An expression that quantizes, in the ops on which the CPU runs it fastest."""

from collections.abc import Collection, Sequence

from ckconv_ort.ops.bodies import Argument, Value, node, wide
from ckconv_ort.ops.dtypes import FP8S, DType
from ckconv_ort.ops.elementwise import SPELLINGS, Spellings
from ckconv_ort.ops.expression import Expression, Operator, Quantizing, Step

_LOOKUP = "ai.ckconv.CkLookup"
_EVERY_BYTE = node("Range", 0.0, 256.0, 1.0)
# The runtime folds no sequence. Unlike `disguised`, an Expand by this keeps the inferred sizes.
_HIDDEN_ONE = node("SequenceAt", node("SequenceConstruct", [1]), 0)
# The guards against a lost NaN would take longer than the product, and bytes have no NaN.
_BARE: Spellings = {
    **SPELLINGS,
    **{
        Operator[name.lower()]: lambda *arguments, name=name: node(name, *arguments)
        for name in ("Erf", "Max", "Min", "PRelu", "Relu", "Sigmoid", "Softplus", "Tanh")
    },
    Operator.hard_swish: lambda x: x * node("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    Operator.hard_sigmoid: lambda x, alpha, beta: node("Clip", x * alpha + beta, 0.0, 1.0),
}


def scalar(x: Argument, dtype: DType = DType.fp32) -> Value:
    """The runtime's integer kernels take a parameter only with no axis."""
    return node("Cast", node("Squeeze", x), to=int(dtype))


def evaluate_quantizing(
    expression: Expression,
    operands: Sequence[Argument],
    scalars: Collection[int],
    first_step: Value | None = None,
) -> Argument:
    """`scalars` are the operands of one element. `first_step` is that step's value, if it is had.

    Bytes that follow from one byte come out of a table. The rest has the QDQ form, from which the
    runtime makes its integer kernels.
    """
    values: list[Argument] = [*operands]
    # For each value that is a function of one byte, or of none: that byte, and the table.
    tables: dict[int, tuple[int | None, Argument]] = {n: (None, scalar(values[n])) for n in scalars}
    # The runtime drops a Relu ahead of any QuantizeLinear to fp8.
    has_fp8 = any("fp8" in step.operator.name for step in expression)
    for number, step in enumerate(expression, len(operands)):
        if step.operator is Quantizing.dequantize_uint8:
            tables.setdefault(step.arguments[0], (step.arguments[0], _EVERY_BYTE))
        sources = {tables[n][0] if n in tables else n for n in step.arguments} - {None}
        source = next(iter(sources), None)
        if len(sources) <= 1 and all(n in tables for n in step.arguments) and not has_fp8:
            tables[number] = source, _folded(step, [tables[n][1] for n in step.arguments])
        if first_step is not None and number == len(operands):
            values.append(first_step)
        elif step.operator is Quantizing.quantize_uint8 and number in tables and source is not None:
            x = node("Cast", values[source], to=int(DType.uint8))
            values.append(node(_LOOKUP, x, tables[number][1], dtype=int(DType.uint8)))
        elif number == len(operands) + len(expression) - 1 and _dequantizes(step):
            values.append(_dequantized_for_others(step, *(values[n] for n in step.arguments)))
        else:
            arguments = [values[n] for n in step.arguments]
            values.append(_spelled(step, arguments, SPELLINGS if has_fp8 else _BARE))
    return values[-1]


def _dequantizes(step: Step) -> bool:
    return isinstance(step.operator, Quantizing) and not step.operator.quantizes


def _dequantized_for_others(step: Step, q: Argument, scale: Argument, zero: Argument) -> Value:
    """It ends in a Mul that the runtime cannot drop, even by 1.

    The runtime rewrites the readers of a DequantizeLinear, and may crash on a subgraph or a Where.
    """
    return _spelled(step, [q, 1.0, zero], _BARE) * node(
        "SequenceAt", node("SequenceConstruct", scalar(scale)), 0
    )


def _folded(step: Step, arguments: list[Argument]) -> Value:
    """In ops that the runtime computes as it opens the model, which DequantizeLinear is not."""
    if _dequantizes(step):
        q, scale, zero_point = map(wide, arguments)
        return (q - zero_point) * scale
    return _spelled(step, arguments, SPELLINGS)


def _spelled(step: Step, arguments: list[Argument], spellings: Spellings) -> Value:
    """A quantized value keeps its type."""
    if not isinstance(operator := step.operator, Quantizing):
        return spellings[operator](*map(wide, arguments))
    x, scale, zero_point, *_ = *arguments, 0.0
    parameters = scalar(scale), scalar(zero_point, operator.dtype)
    if operator.quantizes:
        # The runtime would move a Transpose behind it, and that takes no fp8 before opset 21.
        real = node("Expand", wide(x), _HIDDEN_ONE) if operator.dtype in FP8S else wide(x)
        return node("QuantizeLinear", real, *parameters)
    return node("DequantizeLinear", node("Cast", x, to=int(operator.dtype)), *parameters)
