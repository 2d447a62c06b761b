"""The edits that rules make, and the layout changes at the edge of what they replace.

Our nodes are added beside the original ones, which stay until `finish`: a rule always matches the
graph as it arrived. The *twin* of an original value holds the same data channels-last, in the
type that we compute in.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, Problem, encode
from ckconv_ort.passes.builder import Builder
from ckconv_ort.passes.facts import Array, Facts
from ckconv_ort.passes.nodes import (
    Names,
    Refusal,
    is_used,
    label,
    opset,
    required_input,
    subgraphs,
    take_over,
)
from ckconv_ort.passes.sizes import Shape
from ckconv_ort.problem import DType, LayoutProblem


@dataclass(frozen=True)
class Output:
    value: ir.Value
    shape: Shape
    """In ONNX's layout."""
    emit: Callable[[], ir.Value]
    """Adds our nodes, and returns the value's twin or, as a vector has none, its equal."""


@dataclass(frozen=True)
class Match:
    """A chain of nodes to replace. Only `outputs`, of the last one, are read from outside it."""

    nodes: Sequence[ir.Node]
    outputs: Sequence[Output]
    note: str | None = None

    @classmethod
    def single(cls, nodes: Sequence[ir.Node], shape: Shape, emit: Callable[[], ir.Value]) -> Self:
        return cls(nodes, [Output(nodes[-1].outputs[0], shape, emit)])


def channels_last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


class Rewriter:
    def __init__(
        self, model: ir.Model, dtype: DType | None, tf32: bool, accepts: Callable[[ir.Node], bool]
    ) -> None:
        self.accepts = accepts
        self.tf32 = tf32
        self.facts = Facts(model)
        self.claimed: set[ir.Node] = set()
        self.reasons: dict[ir.Node, str] = {}
        self.packed_weights: dict[Hashable, Array] = {}
        self._dtype = dtype
        self._opset = opset(model)
        self._names = Names(model)
        self._twins: dict[ir.Value, ir.Value] = {}
        self._vectors: dict[ir.Value, ir.Value] = {}
        self._shared: dict[tuple[ir.Graph | None, Hashable], ir.Value] = {}
        self._replaced: list[ir.Node] = []
        self._place: ir.Node

    def stored_dtype(self, value: ir.Value) -> DType:
        if (dtype := self.facts.dtype(value)) is None:
            raise Refusal(f"the type of {value.name!r} is not known")
        if dtype not in [int(known) for known in DType]:
            raise Refusal(f"its type is {dtype.name.lower()}, not fp32, fp16 or bf16")
        return DType(dtype)

    def compute_dtype(self, value: ir.Value) -> DType:
        stored = self.stored_dtype(value)
        return self._dtype or stored

    def is_ours(self, value: ir.Value | None) -> bool:
        return value in self._twins

    def shape(self, value: ir.Value) -> Shape:
        """An original value's shape. What our ops compute always has one."""
        if (shape := self.facts.shape(value)) is None:
            raise Refusal(f"the shape of {value.name!r} is not known")
        return shape

    def ours(self, value: ir.Value) -> ir.Value:
        """The twin of a value that one of our nodes computes."""
        return self._twins[value]

    def twin(self, value: ir.Value, like: Shape, stored: DType) -> ir.Value:
        """Converts `value` once for all its readers, unless one of our nodes computes it."""
        if value in self._twins:
            return self._twins[value]
        channels, dtype = like[1], self._dtype or stored
        assert isinstance(channels, int)
        problem = LayoutProblem(stored, dtype, channels, len(like) - 2, to_channels_last=True)
        if problem.rank == 0 and stored is dtype:
            return value
        return self._once(
            (value, problem),
            lambda: self.add(problem, [value], channels_last(like), f"{value.name}.to_last"),
        )

    def in_fp32(self, value: ir.Value, stored: DType) -> ir.Value:
        return self.cast(value, stored, DType.fp32)

    def cast(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        if source is target:
            return value
        cast = ir.node("Cast", [value], {"to": int(target)})
        cast.name = self._names.fresh(f"{value.name}.to_{target.name}")
        return self._insert(cast, target, self.facts.shape(value))

    def builder(self) -> Builder:
        return Builder(self._place, self._names, self._opset)

    def initializer(self, array: Array, wish: str) -> ir.Value:
        def register() -> ir.Value:
            name = self._names.fresh(wish)
            tensor = ir.Tensor(array, name=name)
            value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
            _graph(self._place).register_initializer(value)
            return value

        return self._once(id(array), register)

    def add(
        self, problem: Problem, inputs: Sequence[ir.Value], shape: Shape, name: str | ir.Node
    ) -> ir.Value:
        """Adds one of our nodes. Given a node for a name, it takes that one's name and notes."""
        op_type, attributes = encode(problem)
        node = ir.node(op_type, inputs, attributes, domain=DOMAIN)
        if isinstance(name, str):
            node.name = self._names.fresh(name)
        else:
            node.name = name.name or self._names.fresh(f"{label(name)}.{op_type}")
            node.doc_string = name.doc_string
            node.metadata_props.update(name.metadata_props)
        return self._insert(node, problem.dtype, shape)

    def apply(self, match: Match) -> None:
        # At the chain's end every input exists, so a fused residual cannot make a cycle.
        self._place = match.nodes[-1]
        head = match.nodes[0]
        dtype = self.facts.dtype(head.outputs[0]) or self.facts.dtype(required_input(head, 0))
        for output in match.outputs:
            results = self._twins if len(output.shape) > 1 else self._vectors
            results[output.value] = output.emit()
            self.facts.learn(output.value, dtype, output.shape)
        self._replaced += match.nodes

    def finish(self) -> None:
        """Drops the replaced nodes, and gives each remaining reader the value that it had."""
        _remove_orphans(_detach(self._replaced), keep=self.claimed)
        for original, twin in self._twins.items():
            if is_used(original):
                self._restore(original, twin)
        for original, vector in self._vectors.items():
            take_over(original, vector)
        for node in self._replaced:
            _graph(node).remove(node)

    def _restore(self, original: ir.Value, twin: ir.Value) -> None:
        producer, shape = original.producer(), self.shape(original)
        assert producer is not None and twin.dtype is not None
        channels, stored = shape[1], self.stored_dtype(original)
        restored = twin
        if len(shape) > 2 or DType(twin.dtype) is not stored:
            assert isinstance(channels, int)
            self._place = producer
            problem = LayoutProblem(DType(twin.dtype), stored, channels, len(shape) - 2, False)
            restored = self.add(problem, [twin], shape, f"{original.name}.to_first")
        take_over(original, restored)

    def _insert(self, node: ir.Node, dtype: DType, shape: Shape | None) -> ir.Value:
        output = node.outputs[0]
        output.name = self._names.fresh(f"{node.name}.ck")
        output.dtype = ir.DataType(dtype)
        output.shape = None if shape is None else self.facts.declaration(shape)
        _graph(self._place).insert_before(self._place, node)
        return output

    def _once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        # What one branch of an If makes, the other cannot see.
        scoped = self._place.graph, key
        if scoped not in self._shared:
            self._shared[scoped] = make()
        return self._shared[scoped]


def _graph(node: ir.Node) -> ir.Graph:
    assert node.graph is not None
    return node.graph


def _detach(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    inputs: list[ir.Value] = []
    for node in nodes:
        inputs += filter(None, node.inputs)
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    return inputs


def _remove_orphans(candidates: list[ir.Value], keep: set[ir.Node]) -> None:
    """Removes the weights and shape arithmetic that only the replaced nodes read."""
    candidates = list(dict.fromkeys(candidates))
    while candidates:
        value = candidates.pop()
        node = value.producer()
        if node is None:
            if value.is_initializer() and not value.is_graph_input() and not is_used(value):
                assert value.graph is not None and value.name
                del value.graph.initializers[value.name]
        elif node.graph is not None and node not in keep and _is_dead(node):
            candidates += _detach([node])
            node.graph.remove(node)


def _is_dead(node: ir.Node) -> bool:
    return not any(map(is_used, node.outputs)) and not list(subgraphs(node))
