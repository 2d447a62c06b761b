"""Names for the ops whose fallback function depends on an expression or a number of inputs."""

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, OPS, Problem, base_name, encode
from ckconv_ort.ops.expression import Expression, to_code
from ckconv_ort.passes.analysis.attributes import get_int, get_ints, problem_of
from ckconv_ort.passes.analysis.nodes import Refusal

# What a function depends on: the op, the code of its form and expression, and its number of inputs.
_Form = tuple[str, tuple[int, ...], int]


def form_of(node: ir.Node) -> _Form:
    base = base_name(node.op_type)
    choices = tuple(get_int(node, name, 0) for name in OPS[base].form)
    scalars = problem_of(node).scalars if OPS[base].follows_scalars else ()
    code = _code(get_ints(node, "expression"), scalars)
    return base, choices * any(choices) + code, len(node.inputs)


def _code(expression: tuple[int, ...], scalars: tuple[int, ...]) -> tuple[int, ...]:
    return expression and (*expression, *(-1 - number for number in scalars))


def form_of_problem(problem: Problem) -> _Form:
    op_type, attributes = encode(problem)
    inputs = [None] * len(problem.inputs)
    return form_of(ir.node(op_type, inputs, attributes, domain=DOMAIN))


class Aliases:
    """An op keeps its own name for its plainest form, and gets `Op_N` for each other one."""

    def __init__(self, nodes: Iterable[ir.Node]) -> None:
        self._names: dict[_Form, str] = {}
        self._highest = Counter[str]()
        for node in nodes:
            if node.domain == DOMAIN and (base := base_name(node.op_type)) != node.op_type:
                self._names[form_of(node)] = node.op_type
                self._highest[base] = max(self._highest[base], int(node.op_type.split("_")[1]))

    def name(
        self,
        op_type: str,
        expression: Expression,
        inputs: int,
        spare: int = 0,
        scalars: tuple[int, ...] = (),
    ) -> str:
        """Reserves a name if need be, but none of the last `spare`."""
        return self.name_of((op_type, _code(to_code(expression), scalars), inputs), spare)

    def name_of(self, form: _Form, spare: int = 0) -> str:
        op_type, code, inputs = form
        if not code and (not op_type.endswith("Concat") or inputs == 2):
            return op_type
        if form not in self._names:
            if self._highest[op_type] >= OPS[op_type].aliases - spare:
                raise Refusal(f"the model has used up the names for expressions of {op_type}")
            self._highest[op_type] += 1
            self._names[form] = f"{op_type}_{self._highest[op_type]}"
        return self._names[form]
