"""Decides which nodes to take and how to fuse them, without editing the graph."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.passes.analysis.nodes import Refusal, is_convolution, opset, readers
from ckconv_ort.passes.fusion.formulas import Formula, join, match_formula
from ckconv_ort.passes.fusion.grouping import group
from ckconv_ort.passes.fusion.precision import Precision
from ckconv_ort.passes.fusion.products import Fuser, Product
from ckconv_ort.passes.fusion.quantized_products import QuantizedFuser, QuantizedProduct
from ckconv_ort.passes.prepare.versions import OLDEST_OPSET, require_opset
from ckconv_ort.passes.rewriting.aliases import Aliases
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.placement import place
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules import RuleResult, match_node, match_pattern

Fused = TypeVar("Fused", Product, Match)
DOES_NOT_PAY = "it would not pay for the copies that it needs on a GPU"
_IN_A_CHAIN = "it would have to round a value to fp16 that the runtime keeps in fp32"


class Plan:
    """`matches` in running order, and in `reasons` why a node that was looked at stays."""

    def __init__(
        self, model: ir.Model, rewriter: Rewriter, accepts: Callable[[ir.Node], bool]
    ) -> None:
        self.order = {node: index for index, node in enumerate(model.graph.all_nodes())}
        self.reasons: dict[ir.Node, str] = {}
        self.notes: dict[str, None] = {}
        self._rewriter, self._accepts, self._opset = rewriter, accepts, opset(model)
        self._candidates: dict[ir.Node, RuleResult] = {}
        self._faults: dict[ir.Node, CkConvError] = {}
        self._find_patterns()
        while True:
            placed = place(self._all_candidates(), rewriter.facts)
            refused = len(self.reasons)
            absorbed = {n for p in placed if isinstance(p, QuantizedProduct) for n in p.absorbed}
            precision = Precision([n for n in self.order if n not in absorbed], placed, rewriter)
            rewriter.planned_dtypes = precision.dtypes()
            if left := precision.left_to_the_runtime():
                self.reasons |= dict.fromkeys(left, _IN_A_CHAIN)
                continue
            self.matches = sorted(self._fuse(placed, precision), key=self._position)
            if len(self.reasons) == refused:
                break
            # Beside a node that was refused, others may no longer pay.
            rewriter.aliases = Aliases(self.order)
        self._raise_nearby_faults()

    def reason(self, node: ir.Node) -> str:
        """Why a node stays."""
        if self._candidate(node) is None:
            return self.reasons[node]
        return DOES_NOT_PAY

    def _position(self, candidate: RuleResult) -> int:
        return self.order[candidate.nodes[-1]]

    def _is_fixed(self, node: ir.Node) -> bool:
        return not is_convolution(node) and any(map(self._rewriter.facts.is_fixed, node.outputs))

    def _find_patterns(self) -> None:
        for node in self.order:
            if node in self._candidates or self._opset < OLDEST_OPSET:
                continue
            match = None if self._is_fixed(node) else match_pattern(node, self._rewriter)
            if match and all(self._accepts(n) and n not in self._candidates for n in match.nodes):
                self._candidates |= dict.fromkeys(match.nodes, match)
                self._rewriter.types.unite(match.nodes)

    def _candidate(self, node: ir.Node) -> RuleResult | None:
        if node not in self._candidates and node not in self.reasons:
            try:
                if not self._accepts(node):
                    raise Refusal("excluded")
                require_opset(self._opset)
                if self._is_fixed(node):
                    raise Refusal("its result is constant")
                found = match_node(node, self._rewriter)
                if isinstance(found, QuantizedProduct) and not all(
                    map(self._accepts, found.absorbed)
                ):
                    found = found.in_floats
                self._candidates[node] = found
            except Refusal as refusal:
                self.reasons[node] = str(refusal)
            except CkConvError as fault:
                if is_convolution(node):
                    raise
                self.reasons[node], self._faults[node] = str(fault), fault
        return None if node in self.reasons else self._candidates[node]

    def _all_candidates(self) -> list[RuleResult]:
        found = set(filter(None, map(self._candidate, self.order)))
        products = (each for each in found if isinstance(each, QuantizedProduct))
        claimed = {node for each in products for node in (*each.absorbed, *each.nodes[1:])}
        return sorted((each for each in found if each.nodes[0] not in claimed), key=self._position)

    def _raise_nearby_faults(self) -> None:
        """A malformed node far from ours is the runtime's to judge, as it may never run."""
        taken = {node for match in self.matches for node in match.nodes}
        for node, fault in self._faults.items():
            producers = (value.producer() for value in filter(None, node.inputs))
            if not taken.isdisjoint([*producers, *(n for y in node.outputs for n in readers(y))]):
                raise fault

    def _fuse(self, placed: list[RuleResult], precision: Precision) -> Iterator[Match]:
        self.notes.clear()
        free = {each.nodes[0]: each for each in placed if isinstance(each, Formula)}
        fuser = Fuser(self._rewriter, free, self.order, precision.spare_share, self.notes)

        def claim(fused: Fused) -> Fused:
            for node in fused.nodes:
                free.pop(node, None)
            return fused

        yield from (each for each in placed if isinstance(each, Match))
        # Folding comes first for all, or an expression would take another product's residual.
        # A strided shortcut takes the sum. So it runs last, and its result is not held beside the
        # main branch's larger tensors.
        products = [each for each in placed if isinstance(each, Product)]
        folded = {}
        for product in sorted(products, key=lambda each: not each.is_strided):
            with self._noting_refusal(product):
                folded[product] = fuser.fold(product)
                claim(folded[product][0])
        for product in filter(folded.__contains__, products):
            yield claim(fuser.match(*folded[product]))
        for quantized in (each for each in placed if isinstance(each, QuantizedProduct)):
            with self._noting_refusal(quantized):
                yield claim(QuantizedFuser(self._rewriter, free, self.order).match(quantized))
        for members in group(list(free.values())):
            if len(members) > 1:
                try:
                    yield match_formula(join(members))
                    continue
                except Refusal as refusal:
                    self.notes[f"Some nodes are not fused, as {refusal}."] = None
            for formula in members:
                with self._noting_refusal(formula):
                    yield match_formula(formula)

    @contextlib.contextmanager
    def _noting_refusal(self, candidate: RuleResult) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.reasons[candidate.nodes[0]] = str(refusal)
