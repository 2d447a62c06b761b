"""Joins the elementwise nodes that no product took into groups with one result each.

A node joins the group that holds all its readers. So nothing is computed twice, and as a group
runs at its last node, there is no cycle.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ckconv_ort.ops import BYTES
from ckconv_ort.passes.analysis.nodes import is_exposed, readers
from ckconv_ort.passes.analysis.sizes import is_broadcast
from ckconv_ort.passes.fusion.formulas import Formula
from ckconv_ort.passes.fusion.terms import Apply, Leaf, Read, fits, leaves, walk


@dataclass(eq=False)
class _Group:
    members: list[Formula] = field(default_factory=list)  # The last to run comes first.
    operands: set[Leaf] = field(default_factory=set)
    steps: int = 0

    def take(self, formula: Formula) -> bool:
        operands = self.operands - {Read(formula.output)} | set(leaves(formula.term))
        steps = self.steps + sum(isinstance(each, Apply) for each in walk(formula.term))
        if self.members:
            last = self.members[0]
            # What is broadcast would be computed again for each element of the result.
            if is_broadcast(formula.shape, last.shape) or not fits(steps, len(operands)):
                return False
            if formula.rounds or formula.nodes[0].graph is not last.nodes[0].graph:
                return False
            if formula.is_quantized and last.stored in BYTES and not last.quantizes:
                return False
            if any(isinstance(each, Read) and each.value is formula.output for each in operands):
                return False
        self.members.append(formula)
        self.operands, self.steps = operands, steps
        return True


def group(formulas: Sequence[Formula]) -> list[list[Formula]]:
    """Each formula is one node. They come, and the groups go, in running order."""
    group_of: dict[ir.Node, _Group] = {}
    groups: list[_Group] = []
    for formula in reversed(formulas):
        homes = {group_of.get(node) for node in readers(formula.output)}
        home = homes.pop() if len(homes) == 1 and not is_exposed(formula.output) else None
        if home is None or not home.take(formula):
            groups.append(home := _Group())
            home.take(formula)
        group_of[formula.nodes[0]] = home
    return [each.members[::-1] for each in reversed(groups)]
