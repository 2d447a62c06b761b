"""The pass that replaces convolutions, and what follows them, with our ops."""

from collections.abc import Callable

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, DOMAIN_VERSION
from ckconv_ort.passes.nodes import (
    Refusal,
    gradient_op,
    is_convolution,
    is_training_op,
    label,
    opset,
    optional_input,
    standard_op,
)
from ckconv_ort.passes.report import Fate, Report
from ckconv_ort.passes.rewriter import Match, Rewriter
from ckconv_ort.passes.rules import FOLLOWERS, LEADERS
from ckconv_ort.passes.versions import OLDEST_OPSET
from ckconv_ort.problem import DType


class LowerToCkOps(ir.passes.InPlacePass):
    """Applies the rules to a sorted graph and its subgraphs, and records each fate in `report`.

    `dtype` is the type to compute in; None keeps each node's own. `tf32` goes with fp32. A node that
    `accepts` rejects is neither replaced nor fused.
    """

    def __init__(
        self,
        dtype: DType | None = None,
        report: Report | None = None,
        tf32: bool = False,
        *,
        accepts: Callable[[ir.Node], bool] = lambda node: True,
    ) -> None:
        self.accepts = accepts
        self.tf32 = tf32
        self.dtype = dtype
        self.report = report or Report()

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        rewriter = Rewriter(model, self.dtype, self.tf32, self.accepts)
        # A match waits for its last node: a residual may be computed after the convolution.
        waiting: dict[ir.Node, Match] = {}
        for node in list(model.graph.all_nodes()):
            if node not in rewriter.claimed and (match := self._visit(node, rewriter, model)):
                rewriter.claimed.update(match.nodes)
                waiting[match.nodes[-1]] = match
            if node in waiting:
                rewriter.apply(waiting.pop(node))
        rewriter.finish()
        if rewriter.claimed:
            model.opset_imports[DOMAIN] = DOMAIN_VERSION
        return ir.passes.PassResult(model, modified=bool(rewriter.claimed))

    def _visit(self, node: ir.Node, rewriter: Rewriter, model: ir.Model) -> Match | None:
        if not is_convolution(node) and not any(map(rewriter.is_ours, node.inputs)):
            return None
        if is_training_op(node):  # LowerTrainingOps reports those.
            return None
        fates = self.report.convolutions if is_convolution(node) else self.report.others
        name = label(node)
        if node.domain == DOMAIN:
            fates.append(Fate(name, node.op_type, replaced=True))
            return None
        try:
            if not self.accepts(node):
                raise Refusal("excluded")
            if opset(model) < OLDEST_OPSET:
                raise Refusal(f"the model's opset is {opset(model)}, and ours need {OLDEST_OPSET}")
            match = _match(node, rewriter)
        except Refusal as refusal:
            fates.append(Fate(name, node.op_type, replaced=False, reason=str(refusal)))
            return None
        fused = tuple(follower.op_type for follower in match.nodes[1:])
        fates.append(Fate(name, node.op_type, replaced=True, fused=fused))
        if match.note:
            self.report.notes.append(match.note)
        return match


def _match(node: ir.Node, rewriter: Rewriter) -> Match:
    op_type = gradient_op(node) or standard_op(node)
    if op_type in LEADERS:
        return LEADERS[op_type](node, rewriter)
    if op_type in FOLLOWERS and node.outputs:
        if not rewriter.is_ours(optional_input(node, 0)):
            raise Refusal("its first input does not come from one of our ops")
        return FOLLOWERS[op_type](node, rewriter)
    raise Refusal(rewriter.reasons.get(node, f"there is no kernel for {node.op_type}"))
