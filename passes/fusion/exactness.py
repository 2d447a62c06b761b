"""Where the last bit of a result counts, and which factors change no bit."""

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import is_convolution, standard_op, subgraphs

_STEP_FUNCTIONS = {
    *("Ceil", "Floor", "Mod", "NonZero", "Round", "Shrink", "Sign", "ThresholdedRelu"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}


def is_power_of_two(data: Array) -> bool:
    """Of either sign, and with a reciprocal that is a normal fp32 too."""
    fractions, exponents = np.frexp(np.abs(data.astype(np.float64)))
    return bool(((fractions == 0.5) & (np.abs(exponents) < 126)).all())


def ahead_of_steps(nodes: Iterable[ir.Node], facts: Facts) -> set[ir.Value]:
    """The values that lead to a step function with no product on the way.

    One bit in them may change the result by a whole step, so their nodes are not regrouped.
    """
    return _ahead_of(nodes, lambda node: _is_step(node, facts))


def ahead_of_sines(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    """The same for a sine or a cosine, whose error is its argument's, however large that is."""
    return _ahead_of(nodes, lambda node: standard_op(node) in ("Cos", "Sin"))


def _ahead_of(nodes: Iterable[ir.Node], is_goal: Callable[[ir.Node], bool]) -> set[ir.Value]:
    found: set[ir.Value] = set()
    pending: list[ir.Value | None] = []
    owners: dict[ir.Value, ir.Node] = {}
    for each in nodes:
        pending += each.inputs if is_goal(each) else ()
        owners |= {value: each for body in subgraphs(each) for value in body.inputs}
    while pending:
        if (value := pending.pop()) is None or value in found:
            continue
        found.add(value)
        if (node := owners.get(value, value.producer())) is None or is_convolution(node):
            continue
        if standard_op(node) not in ("Gemm", "MatMul", "Shape"):
            pending += [*node.inputs, *(v for body in subgraphs(node) for v in body.outputs)]
    return found


def _is_step(node: ir.Node, facts: Facts) -> bool:
    if standard_op(node) in ("Cast", "CastLike") and node.outputs:
        dtype = facts.dtype(node.outputs[0])
        return dtype is not None and not dtype.is_floating_point()
    return standard_op(node) in _STEP_FUNCTIONS
