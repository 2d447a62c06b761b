"""The type in which each node computes, where some nodes have one of their own.

A product that has none takes the default. Any other such node *follows*: precision.py may store its
result in the 16-bit type of what it reads, so that naming a few products is enough.
"""

import functools
from collections.abc import Iterable

import onnx_ir as ir

from ckconv_ort.ops import DType
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import is_product, reads_no_data
from ckconv_ort.passes.prepare.selection import DTYPES, NamedTypes

_HALVES = DType.bf16, DType.fp16  # Where they meet, the one with the wider range wins.
_WIDEST_FIRST = "fp32", "tf32", "bf16", "fp16"


class NodeTypes:
    """A `default` of None is each node's own type."""

    def __init__(
        self,
        graph: ir.Graph,
        facts: Facts,
        default: DType | None,
        tf32: bool,
        named_types: NamedTypes | None,
    ) -> None:
        self._graph, self._facts, self._default, self._tf32 = graph, facts, default, tf32
        self.named: dict[ir.Node, str] = {}
        if named_types:
            self.named = {n: name for n in graph.all_nodes() if (name := named_types.dtype_of(n))}
        halves = {DTYPES[name] for name in self.named.values()}
        self._spare_half = next((half for half in reversed(_HALVES) if half in halves), None)

    def of(self, node: ir.Node | None, stored: DType) -> DType:
        """For a value of the type `stored`. An input or a weight has no node, and follows."""
        usual = self._default or stored
        if not self.named:
            return usual
        if node in self.named:
            return DTYPES[self.named[node]]
        if node is not None and is_product(node):
            return usual
        fallback = usual if usual in _HALVES else self._spare_half or usual
        return self._followed.get(node, fallback)

    def is_fixed(self, node: ir.Node) -> bool:
        """Whether its type is one of several, and does not follow."""
        return bool(self.named) and (node in self.named or is_product(node))

    def uses_tf32(self, node: ir.Node) -> bool:
        return self.named[node] == "tf32" if node in self.named else self._tf32

    def unite(self, nodes: Iterable[ir.Node]) -> None:
        """They become one of our nodes, which takes the widest type that is asked for any."""
        nodes = list(nodes)
        if names := [self.named[node] for node in nodes if node in self.named]:
            self.named |= dict.fromkeys(nodes, min(names, key=_WIDEST_FIRST.index))
            self.__dict__.pop("_followed", None)

    @functools.cached_property
    def _followed(self) -> dict[ir.Node | None, DType]:
        halves: dict[ir.Node | None, DType] = {}
        for node in self._graph.all_nodes():
            if node in self.named:
                found: set[int | None] = {DTYPES[self.named[node]]}
            elif is_product(node):
                found = {self._default or self._facts.dtype(y) for y in node.outputs}
            else:
                read = (x for i, x in enumerate(node.inputs) if x and not reads_no_data(node, i))
                found = {halves.get(x.producer()) for x in read if self._is_float(x)}
            if half := next((half for half in _HALVES if half in found), None):
                halves[node] = half
        return halves

    def _is_float(self, value: ir.Value) -> bool:
        return (dtype := self._facts.dtype(value)) is None or dtype.is_floating_point()
