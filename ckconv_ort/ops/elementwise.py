"""The op that evaluates an expression, and how an expression is spelled in standard ops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ckconv_ort.ops.declaration import Attribute, Dims, ManyInputsProblem, Op, Operand, require
from ckconv_ort.ops.dtypes import DType
from ckconv_ort.ops.expression import (
    EXPRESSION,
    MAX_OPERANDS,
    Expression,
    Operator,
    Reduction,
    from_code,
    to_code,
)

_NUMBERS = {
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "sixth": 1 / 6,
    "root_half": 0.5**0.5,
    "cube": 0.044715,
    "slope": 0.7978845608028654,
}
_UNIT_CLAMP = """
    #under = Less (#line, k_zero)  #raised = Where (#under, k_zero, #line)
    #over = Greater (#raised, k_one)  #unit = Where (#over, k_one, #raised)"""
_GATE = "#gate = Add (#curve, k_one)  #halved = Mul ({0}, k_half)  # = Mul (#halved, #gate)"


def _guarded(op_type: str) -> str:
    """The runtime's vector code may clamp a NaN away."""
    return f"#raw = {op_type} ({{0}})  #nan = IsNaN ({{0}})  # = Where (#nan, {{0}}, #raw)"


def _picking(comparison: str) -> str:
    return f"""#wins = {comparison} ({{0}}, {{1}})  #nan = IsNaN ({{0}})
        #first = Or (#wins, #nan)  # = Where (#first, {{0}}, {{1}})"""


# `#` is the step's own name, and `{0}` its first argument. A comparison with NaN is false.
Spellings = Mapping[Operator | Reduction, str]
SPELLINGS: Spellings = {
    **{
        Operator[name.lower()]: f"# = {name} ({{0}})"
        for name in ("Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log")
    },
    **{
        Operator[name.lower()]: f"# = {name} ({{0}}, {{1}})"
        for name in ("Add", "Sub", "Mul", "Div")
    },
    **{Operator[name.lower()]: _guarded(name) for name in ("Erf", "Tanh", "Sigmoid", "Softplus")},
    Operator.min: _picking("Less"),
    Operator.max: _picking("Greater"),
    Operator.relu: "#under = Less ({0}, k_zero)  # = Where (#under, k_zero, {0})",
    Operator.prelu: """#under = Less ({0}, k_zero)  #leak = Mul ({0}, {1})
        # = Where (#under, #leak, {0})""",
    Operator.elu: """#under = Less ({0}, k_zero)  #power = Exp ({0})  #less = Sub (#power, k_one)
        #leak = Mul (#less, {1})  # = Where (#under, #leak, {0})""",
    Operator.hard_sigmoid: f"""#steep = Mul ({{0}}, {{1}})  #line = Add (#steep, {{2}})
        {_UNIT_CLAMP.replace("#unit", "#")}""",
    Operator.hard_swish: f"""#steep = Mul ({{0}}, k_sixth)  #line = Add (#steep, k_half)
        {_UNIT_CLAMP}  # = Mul ({{0}}, #unit)""",
    Operator.gelu: f"#inner = Mul ({{0}}, k_root_half)  #curve = Erf (#inner)  {_GATE}",
    Operator.gelu_tanh: f"""#square = Mul ({{0}}, {{0}})  #bend = Mul (#square, k_cube)
        #factor = Add (#bend, k_one)  #bent = Mul ({{0}}, #factor)  #inner = Mul (#bent, k_slope)
        #curve = Tanh (#inner)  {_GATE}""",
}


def evaluate(
    expression: Expression, operands: Sequence[str], spellings: Spellings = SPELLINGS
) -> str:
    """Computes `Y` from operands of any of our types."""
    lines = [f"v{index} = Cast <to = 1> ({name})" for index, name in enumerate(operands)]
    for number, step in enumerate(expression, len(operands)):
        text = spellings[step.operator].format(*(f"v{argument}" for argument in step.arguments))
        lines.append(text.replace("#", f"v{number}"))
    body = "\n".join(lines)
    numbers = (
        f"k_{name} = Constant <value_float = {value!r}> ()"
        for name, value in _NUMBERS.items()
        if f"k_{name}" in body
    )
    return f"{' '.join(numbers)} {body} Y = Cast <to: int = @dtype> (v{len(lines) - 1})"


@dataclass(frozen=True)
class ElementwiseProblem(ManyInputsProblem):
    dtype: DType
    in_dtypes: tuple[DType, ...]
    shapes: tuple[Dims, ...]  # All of the output's rank.
    expression: Expression = ()

    ops = (
        Op(
            "CkElementwise",
            "The expression's value, broadcast as in ONNX. With none, the one input, cast",
            (
                Attribute("in_dtypes", DType, length=(1, MAX_OPERANDS)),
                *ManyInputsProblem.shape_attributes(1, MAX_OPERANDS),
                EXPRESSION,
            ),
            inputs=(),
            aliases=128,
        ),
    )

    def to_attributes(self) -> Mapping[str, object]:
        return {**super().to_attributes(), "expression": to_code(self.expression)}

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        expression = from_code(values.get("expression", ()), len(values["in_dtypes"]))
        return super().from_attributes(op, values | {"expression": expression})

    def check(self) -> None:
        require(len(self.shapes) == len(self.in_dtypes), "in_dtypes and shapes for the same inputs")
        axes = zip(*self.shapes, strict=True)
        require(all(len(set(sizes) - {-1, 1}) <= 1 for sizes in axes), "shapes that broadcast")

    def further_inputs(self) -> list[Operand]:
        return [Operand(f"X{index}", dtype) for index, dtype in enumerate(self.in_dtypes)]

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        return [tuple(min(sizes) and max(sizes) for sizes in zip(*inputs, strict=True))]

    def fallback(self, opset: int) -> str:
        return evaluate(self.expression, [operand.name for operand in self.inputs])
