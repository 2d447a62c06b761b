"""Decides which nodes to take and how to fuse them, without editing the graph."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import Refusal, is_convolution, opset, readers
from ckconv_ort.passes.fusion.formulas import Formula, join, match_formula
from ckconv_ort.passes.fusion.grouping import group
from ckconv_ort.passes.fusion.precision import Precision
from ckconv_ort.passes.fusion.products import Fuser, Product
from ckconv_ort.passes.prepare.versions import OLDEST_OPSET, require_opset
from ckconv_ort.passes.rewriting.aliases import Aliases
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules import RuleResult, match_node, match_pattern

Fused = TypeVar("Fused", Product, Match)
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
        self._find_patterns()
        while True:
            connected, refused = self._connected(), len(self.reasons)
            precision = Precision(self.order, connected, rewriter)
            rewriter.planned_dtypes = precision.dtypes()
            if left := precision.left_to_the_runtime():
                self.reasons |= dict.fromkeys(left, _IN_A_CHAIN)
                continue
            self.matches = sorted(self._fuse(connected, precision), key=self._position)
            if len(self.reasons) == refused:
                break
            # What only a refused node tied to a convolution has to stay as well.
            rewriter.aliases = Aliases(self.order)

    def reason(self, node: ir.Node) -> str:
        """Why a node stays."""
        if self._candidate(node) is None:
            return self.reasons[node]
        return "it would not pay, as only a weight or a broadcast operand ties it to our ops"

    def _position(self, candidate: RuleResult) -> int:
        return self.order[candidate.nodes[-1]]

    def _find_patterns(self) -> None:
        for node in self.order:
            if node in self._candidates or self._opset < OLDEST_OPSET:
                continue
            match = match_pattern(node, self._rewriter)
            if match and all(self._accepts(n) and n not in self._candidates for n in match.nodes):
                self._candidates |= dict.fromkeys(match.nodes, match)

    def _candidate(self, node: ir.Node) -> RuleResult | None:
        if node not in self._candidates and node not in self.reasons:
            try:
                if not self._accepts(node):
                    raise Refusal("excluded")
                require_opset(self._opset)
                self._candidates[node] = match_node(node, self._rewriter)
            except Refusal as refusal:
                self.reasons[node] = str(refusal)
        return None if node in self.reasons else self._candidates[node]

    def _connected(self) -> list[RuleResult]:
        """The convolutions, and all that they reach through main inputs, in both directions."""
        found = set(filter(None, map(self._candidate, filter(is_convolution, self.order))))
        pending = sorted(found, key=self._position)
        while pending:
            for neighbour in self._neighbours(pending.pop()):
                if neighbour not in found:
                    found.add(neighbour)
                    pending.append(neighbour)
        return sorted(found, key=self._position)

    def _neighbours(self, candidate: RuleResult) -> Iterator[RuleResult]:
        for value in _main_inputs(candidate):
            if (producer := value.producer()) is not None and (other := self._candidate(producer)):
                yield other
        for value in candidate.nodes[-1].outputs:
            for other in filter(None, map(self._candidate, readers(value))):
                if value in _main_inputs(other):
                    yield other

    def _fuse(self, connected: list[RuleResult], precision: Precision) -> Iterator[Match]:
        self.notes.clear()
        free = {each.nodes[0]: each for each in connected if isinstance(each, Formula)}
        fuser = Fuser(self._rewriter, free, self.order, precision.spare_share, self.notes)

        def claim(fused: Fused) -> Fused:
            for node in fused.nodes:
                free.pop(node, None)
            return fused

        yield from (each for each in connected if isinstance(each, Match))
        # Folding comes first for all, or an expression would take another product's residual.
        # A strided shortcut takes the sum. So it runs last, and its result is not held beside the
        # main branch's larger tensors.
        products = [each for each in connected if isinstance(each, Product)]
        folded = {}
        for product in sorted(products, key=lambda each: not each.is_strided):
            with self._noting_refusal(product):
                folded[product] = fuser.fold(product)
                claim(folded[product][0])
        for product in filter(folded.__contains__, products):
            yield claim(fuser.match(*folded[product]))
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


def _main_inputs(candidate: RuleResult) -> list[ir.Value]:
    return [each.value for each in candidate.inputs if each.is_main]
