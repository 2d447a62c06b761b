"""The pass that replaces convolutions, and the nodes around them, with our ops."""

from collections import Counter, deque
from collections.abc import Iterable

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, DOMAIN_VERSION, DType
from ckconv_ort.passes.analysis.copies import causes_of_copies
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import (
    is_convolution,
    is_product,
    is_training_op,
    label,
    readers,
)
from ckconv_ort.passes.analysis.quantization import DEQUANTIZE, QUANTIZE
from ckconv_ort.passes.fusion.neighbours import merge_elementwise_neighbours
from ckconv_ort.passes.fusion.projections import merge_projections
from ckconv_ort.passes.fusion.reshapes import shorten_reshapes
from ckconv_ort.passes.fusion.views import absorb_copies
from ckconv_ort.passes.prepare.selection import Accepts, NamedTypes, SelectivePass, accept_all
from ckconv_ort.passes.report import Fate, Report, Typed
from ckconv_ort.passes.rewriting.editing import unlisted_outputs
from ckconv_ort.passes.rewriting.finishing import finish
from ckconv_ort.passes.rewriting.host_values import (
    give_sizes_to_random_ops,
    pass_scalars_as_arguments,
)
from ckconv_ort.passes.rewriting.layouts import choose_layouts
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.planning import Plan
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rewriting.shields import shield, shield_defaults


class LowerToCkOps(SelectivePass):
    """Replaces the convolutions of a sorted graph and its subgraphs, and the nodes around them.

    Args:
        dtype: The type to compute in; None keeps each node's own.
        report: Gets each node's fate.
        tf32: Lets a GPU multiply fp32 tensors in tf32.
        accepts: A node that it rejects is neither replaced nor fused.
        named_types: The types of single nodes, which count before `dtype` and `tf32`.
    """

    def __init__(
        self,
        dtype: DType | None = None,
        report: Report | None = None,
        tf32: bool = False,
        *,
        accepts: Accepts = accept_all,
        named_types: NamedTypes | None = None,
    ) -> None:
        super().__init__(report, accepts=accepts)
        self.dtype, self.tf32, self.named_types = dtype, tf32, named_types

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        rewriter = Rewriter(model, self.dtype, self.tf32, self.named_types)
        pending = deque(choose_layouts(self._matches(model, rewriter), rewriter.facts).items())
        if not pending:
            return ir.passes.PassResult(model, modified=False)
        replaced = [node for match, _ in pending for node in match.nodes]
        taken = {*replaced, *(node for match, _ in pending for node in match.absorbed)}
        kept = [node for node in model.graph.all_nodes() if node not in taken]
        while pending:  # Each match gives up its memory to the nodes of the next.
            rewriter.apply(*pending.popleft())
        shield(kept, rewriter.facts, rewriter.names, rewriter.opset)
        give_sizes_to_random_ops(rewriter)
        with unlisted_outputs(model) as outputs:
            finish(rewriter, replaced, outputs)
            absorb_copies(model, rewriter)
            merge_projections(model, rewriter)
            merge_elementwise_neighbours(model, rewriter)
            shorten_reshapes(model, rewriter)
        shield_defaults(model.graph, rewriter.names, rewriter.opset)
        pass_scalars_as_arguments(model, rewriter)
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
        self.report.copies = Counter(causes_of_copies(model))
        return ir.passes.PassResult(model, modified=True)

    def _matches(self, model: ir.Model, rewriter: Rewriter) -> list[Match]:
        """The rest of the plan is as large again, and ends here."""
        plan = Plan(model, rewriter, self.accepts)
        self._record(plan, rewriter.facts, rewriter.wide_products - rewriter.grid_products)
        if self.named_types:
            self.report.typed += (_typed(each, rewriter, self.named_types) for each in plan.matches)
        return plan.matches

    def _record(self, plan: Plan, facts: Facts, wide_products: set[ir.Node]) -> None:
        heads = {match.nodes[0]: match for match in plan.matches}
        taken = {node for match in plan.matches for node in (*match.nodes, *match.absorbed)}
        neighbours: set[ir.Node | None] = set()
        for match in plan.matches:
            computed = (each.value for each in match.inputs if facts.tensor(each.value) is None)
            neighbours.update(value.producer() for value in computed)
            neighbours.update(node for output in match.outputs for node in readers(output.value))
            if match.note:
                self.report.notes.append(match.note)
        self.report.notes += plan.notes
        if wide := [label(node) for node in plan.order if node in heads and node in wide_products]:
            self.report.notes.append(
                f"{len(wide)} of the products, from {wide[0]!r} on, compute in fp32, as their "
                "values may not fit in fp16. The dtype fp16 narrows them too."
            )
        for node in plan.order:
            name = label(node)
            # LowerTrainingOps reports its own.
            is_owed = is_convolution(node) or (node in neighbours and not is_training_op(node))
            if node in heads:
                followers = (each.op_type for each in heads[node].nodes[1:])
                fused = tuple(each for each in followers if each not in (QUANTIZE, DEQUANTIZE))
                fate = Fate(name, node.op_type, replaced=True, fused=fused)
            elif node in taken or not is_owed:
                continue
            elif node.domain == DOMAIN:
                fate = Fate(name, node.op_type, replaced=True)
            else:
                fate = Fate(name, node.op_type, replaced=False, reason=plan.reason(node))
            (self.report.convolutions if is_convolution(node) else self.report.others).append(fate)


def _typed(match: Match, rewriter: Rewriter, named_types: NamedTypes) -> Typed:
    def makers(values: Iterable[ir.Value]) -> tuple[str, ...]:
        pairs = ((value, value.producer()) for value in values)
        return tuple(
            named_types.name_of(node) if node else str(value.name) for value, node in pairs
        )

    head, written = match.nodes[0], [output.value for output in match.outputs]
    name, products = named_types.name_of(head), [*filter(is_product, match.nodes)]
    if not (match.is_product and products):
        planned = set(map(rewriter.planned_dtype, written))
        dtype = next((half for half in (DType.fp16, DType.bf16) if half in planned), DType.fp32)
        return Typed(name, head.op_type, dtype.name, makers(written))
    # A product with an expression also reads that one's operands, and attention a mask.
    is_alone = len(products) == 1
    read = (x.value for x in match.inputs if not x.in_full)
    factors = makers(x for x in read if not is_alone or x in products[0].inputs)
    dtype = rewriter.compute_dtype(products[-1].outputs[0])
    names = tuple(map(named_types.name_of, products))
    return Typed(name, head.op_type, dtype.name, makers(written), names, factors)
