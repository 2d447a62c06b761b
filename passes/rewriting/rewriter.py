"""The edits that rules make.

Our nodes are added beside the original ones, which stay until the end: a rule always matches the
graph as it arrived. An original value that one of our nodes computes is *held* by a tensor, in one
of the two layouts and in any of our types.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from weakref import WeakValueDictionary

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import (
    BYTES,
    DOMAIN,
    FLOATS,
    MAX_RANK,
    AttributeValue,
    Dims,
    DType,
    ElementwiseProblem,
    ExactReshapeProblem,
    FlattenProblem,
    LayoutProblem,
    Problem,
    QuantizedElementwiseProblem,
    ReshapeProblem,
    TransposeProblem,
    encode,
    to_first_perm,
    to_last_perm,
)
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import Names, Refusal, label, opset, required_input
from ckconv_ort.passes.analysis.quantization import learn_dequantized_weights
from ckconv_ort.passes.analysis.sizes import Shape, keeps_order, stamped
from ckconv_ort.passes.fusion.exactness import ahead_of_grids, ahead_of_sines, ahead_of_steps
from ckconv_ort.passes.fusion.ranges import wide_products
from ckconv_ort.passes.prepare.selection import NamedTypes
from ckconv_ort.passes.rewriting.aliases import Aliases, form_of
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.editing import graph_of
from ckconv_ort.passes.rewriting.matches import IMAGE_RANKS, Layout, Match, resolve
from ckconv_ort.passes.rewriting.node_types import NodeTypes

SOURCE_KEY, LAYOUT_KEY = "ckconv.source", "ckconv.layout"
# A new name, or the node whose name and notes to take.
Name = str | ir.Node


def key_for(tensor: ir.Value, key: str) -> str:
    """In a node's metadata, a later output has its number behind the key."""
    return f"{key}.{index}" if (index := tensor.index()) else key


def can_reshape(shape: Shape, to: Shape) -> bool:
    """Whether the sizes of `to` follow from those of `shape`."""
    return sum(not isinstance(size, int) and size not in shape for size in to) <= 1


class Rewriter:
    def __init__(
        self,
        model: ir.Model,
        dtype: DType | None,
        tf32: bool,
        named_types: NamedTypes | None = None,
    ) -> None:
        self.facts = Facts(model)
        learn_dequantized_weights(model.graph, self.facts)
        self.types = NodeTypes(model.graph, self.facts, dtype, tf32, named_types)
        self.aliases = Aliases(model.graph.all_nodes())
        self.packed_weights: dict[Hashable, Array] = {}
        self.held: dict[ir.Value, tuple[ir.Value, Layout]] = {}
        self.ahead_of_steps = ahead_of_steps(model.graph.all_nodes(), self.facts)
        self.ahead_of_sines = ahead_of_sines(model.graph.all_nodes())
        # A `dtype` that is asked for holds for every product.
        self.wide_products = set() if dtype else wide_products(model.graph, self.facts)
        self.wide_products -= self.types.named.keys()
        # A matrix product that makes a grid would round coordinates, so it is wide with any.
        self.ahead_of_grids = ahead_of_grids(model.graph.all_nodes(), self.facts)
        makers = filter(None, (value.producer() for value in self.ahead_of_grids))
        self.grid_products = {node for node in makers if node.op_type in ("Gemm", "MatMul")}
        self.wide_products |= self.grid_products
        self.planned_dtypes: dict[ir.Value, DType] = {}
        self.added: set[ir.Node] = set()
        self.opset = opset(model)
        self.names = Names(model)
        self._shared: dict[tuple[ir.Graph | None, Hashable], ir.Value] = {}
        self._arrays = WeakValueDictionary[tuple[ir.Graph | None, int], Array]()
        self._attributes: dict[tuple[str, str], ir.Attr] = {}
        self._place: ir.Node

    def stored_dtype(self, value: ir.Value, among: Iterable[DType] = FLOATS) -> DType:
        if (dtype := self.facts.dtype(value)) is None:
            raise Refusal(f"the type of {value.name!r} is not known")
        if dtype not in [int(known) for known in among]:
            *others, last = (known.name for known in among)
            wanted = f"{', '.join(others)} or {last}" if others else last
            raise Refusal(f"its type is {dtype.name.lower()}, not {wanted}")
        return DType(dtype)

    def compute_dtype(self, value: ir.Value) -> DType:
        stored, node = self.stored_dtype(value), value.producer()
        return DType.fp32 if node in self.wide_products else self.types.of(node, stored)

    def shape(self, value: ir.Value) -> Shape:
        if (shape := self.facts.shape(value)) is None:
            raise Refusal(f"the shape of {value.name!r} is not known")
        return shape

    def tensor_shape(
        self, value: ir.Value, least_rank: int = 1, among: Iterable[DType] = FLOATS
    ) -> Shape:
        """The shape of a value, if the ops between convolutions can take it."""
        self.stored_dtype(value, among)
        shape = self.shape(value)
        if not least_rank <= len(shape) <= MAX_RANK:
            raise Refusal(f"{value.name!r} has rank {len(shape)}, not {least_rank} to {MAX_RANK}")
        if 0 in shape:
            raise Refusal(f"{value.name!r} is empty")
        return shape

    def held_dtype(self, value: ir.Value) -> DType:
        return self.stored_dtype(self.held[value][0] if value in self.held else value, DType)

    def planned_dtype(self, value: ir.Value) -> DType:
        """The narrowest type in which a value may be held, by the rule of precision.py."""
        return self.planned_dtypes.get(value, DType.fp32)

    def working_dtype(self, x: ir.Value, y: ir.Value) -> DType:
        """The type of an op that computes y from x, and has one type for both."""
        held = self.held_dtype(x)
        return held if held in (DType.uint8, self.planned_dtype(y)) else DType.fp32

    def held_layout(self, value: ir.Value) -> Layout:
        return self.held[value][1] if value in self.held else Layout.same

    def fetch(self, value: ir.Value, layout: Layout, dtype: DType | None = None) -> ir.Value:
        """The value in that layout and type, converted once for all its readers."""
        source = self.held_dtype(value)
        if self.facts.is_fixed(value) and value not in self.held and source is DType.fp32:
            convert = partial(self._convert_fixed, value, layout, dtype or source)
            return self._once((value, layout, dtype or source), convert)
        return self._convert(value, self.shape(value), source, layout, dtype or source)

    def twin(self, value: ir.Value, like: Shape, stored: DType, dtype: DType) -> ir.Value:
        """A product's operand, whose shape the product may know better than the graph does."""
        if value in self.held:
            return self.fetch(value, Layout.channels_last, dtype)
        return self._convert(value, like, stored, Layout.channels_last, dtype)

    def in_fp32(self, value: ir.Value, stored: DType) -> ir.Value:
        return self.cast(value, stored, DType.fp32)

    def cast(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        """A standard Cast."""
        if source is target:
            return value
        name, shape = f"{value.name}.to_{target.name}", self.facts.shape(value)
        return self.standard("Cast", value, target, shape, name, to=int(target))

    def standard(
        self,
        op_type: str,
        x: ir.Value,
        dtype: DType,
        shape: Shape | None,
        name: str | None = None,
        **attributes: int | Dims,
    ) -> ir.Value:
        """Adds a node of ONNX's own domain, whose result has `dtype` and `shape`."""
        node = ir.node(op_type, [x], attributes)
        node.name = self.names.fresh(name or f"{x.name}.{op_type}")
        return self._insert(node, [dtype], [shape])[0]

    def copy(self, x: ir.Value, shape: Shape, source: DType, dtype: DType, name: Name) -> ir.Value:
        if dtype is DType.int32:  # Only the host reads integers.
            return self.standard("Identity", x, dtype, shape)
        if not shape:  # Only a view takes a scalar.
            vector = self.reshape(x, (), (1,), source, f"{x.name}.vector")
            vector = self.copy(vector, (1,), source, dtype, name)
            return self.reshape(vector, (1,), (), dtype, f"{x.name}.scalar")
        kind = ElementwiseProblem if source in FLOATS + BYTES else QuantizedElementwiseProblem
        return self.add(kind(dtype, (source,), (stamped(shape),)), [x], shape, name)

    def transpose(
        self, x: ir.Value, shape: Shape, perm: Dims, source: DType, dtype: DType, name: Name
    ) -> ir.Value:
        """Permutes and casts a tensor of `shape`, with no node if there is nothing to do."""
        rank, result = len(shape), tuple(shape[axis] for axis in perm)
        is_moved = perm != tuple(range(rank))
        if not is_moved and source is dtype:
            return x
        to_last = perm == to_last_perm(rank - 2) and isinstance(shape[1], int)
        to_first = perm == to_first_perm(rank - 2) and isinstance(shape[-1], int)
        if rank in (2, *IMAGE_RANKS) and (to_last or to_first) and dtype in FLOATS:
            channels = stamped(shape)[1 if to_last else -1]
            problem = LayoutProblem(source, dtype, channels, rank - 2, to_last)
            return self.add(problem, [x], result, name)
        if source is not dtype:
            x = self.copy(x, shape, source, dtype, f"{x.name}.cast" if is_moved else name)
        if is_moved:
            x = self.add(TransposeProblem(dtype, stamped(shape), perm), [x], result, name)
        return x

    def reshape(self, x: ir.Value, shape: Shape, to: Shape, dtype: DType, name: Name) -> ir.Value:
        """At most one dynamic size of `to` may be missing from `shape`."""
        if shape == to:
            return x
        # Where a dynamic size just vanishes, a run must fail unless it fits. A -1 would absorb it.
        dynamic, kept = (Counter(n for n in s if not isinstance(n, int)) for s in (shape, to))
        may_absorb = not kept < dynamic
        if len(to) == 2 <= len(shape) and to[0] == shape[0] and may_absorb:
            return self.add(FlattenProblem(dtype), [x], to, name)
        # A 0 copies the size on that axis, and a -1 is ambiguous beside an empty axis.
        sizes = [
            size if isinstance(size, int) else 0 if shape[axis : axis + 1] == (size,) else -1
            for axis, size in enumerate(to)
        ]
        moved = [axis for axis, size in enumerate(sizes) if size == -1]
        empty = self._possibly_empty_axes(shape, to)
        if not moved or (len(moved) == 1 and empty in ([], moved) and may_absorb):
            target = self.initializer(np.array(sizes, np.int64), f"{x.name}.shape")
            return self.add(ReshapeProblem(dtype), [x, target], to, name)
        kind = ExactReshapeProblem if set(moved) & set(empty) else ReshapeProblem
        return self.add(kind(dtype), [x, self._computed_target(x, shape, to)], to, name)

    def _possibly_empty_axes(self, shape: Shape, to: Shape) -> list[int]:
        doubtful = [size for size in shape if self.facts.may_be_empty(size, self._place)]
        # A new size is made of those that `to` lacks.
        is_new_doubtful = bool(Counter(doubtful) - Counter(to))
        return [
            axis
            for axis, size in enumerate(to)
            if not isinstance(size, int)
            and (size in doubtful if size in shape else is_new_doubtful)
        ]

    def _computed_target(self, x: ir.Value, shape: Shape, to: Shape) -> ir.Value:
        """The sizes of `to` from those of x, with no division by a size that may be 0."""
        op, rank = self.builder(), len(shape)
        stated = self.initializer(np.array(stamped(to), np.int64), f"{x.name}.shape")
        sources, picks = [op("Shape", x), stated], list(range(rank, rank + len(to)))
        spare, new, is_repeated = dict(enumerate(shape)), None, False
        for axis, size in enumerate(to):
            if isinstance(size, int):
                continue
            if size not in shape:
                new = axis
                continue
            unused = [source for source, each in spare.items() if each == size]
            picks[axis] = shape.index(size)
            if unused:
                del spare[unused[0]]
            else:
                is_repeated = True  # So the new size does not follow from the spare ones.
        if new is not None and not is_repeated:
            known = math.prod(size for size in to if isinstance(size, int))
            elements = op("ReduceProd", op("Gather", sources[0], list(spare))) if spare else [1]
            sources.append(op("Div", elements, [known]))
            picks[new] = rank + len(to)
        return op("Gather", op("Concat", *sources, axis=0), picks)

    def builder(self, place: ir.Node | None = None) -> Builder:
        return Builder(place or self._place, self.names, self.opset)

    def initializer(self, array: Array, wish: str) -> ir.Value:
        def register() -> ir.Value:
            name = self.names.fresh(wish)
            tensor = ir.Tensor(array, name=name)
            value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
            graph_of(self._place).register_initializer(value)
            self.facts.learn(value, tensor.dtype, array.shape)
            return value

        # An array that is freed, as when its initializer is removed, leaves its id to another.
        key = self._place.graph, id(array)
        if self._arrays.get(key) is not array or self._shared[key].const_value is None:
            self._arrays[key], self._shared[key] = array, register()
        return self._shared[key]

    def add(
        self, problem: Problem, inputs: Sequence[ir.Value], shape: Shape, name: Name
    ) -> ir.Value:
        """Adds the node of an op with one output."""
        (output,) = self.add_outputs(problem, inputs, [shape], name)
        return output

    def add_outputs(
        self, problem: Problem, inputs: Sequence[ir.Value], shapes: Sequence[Shape], name: Name
    ) -> Sequence[ir.Value]:
        """Adds one node, given a shape for each output that its op declares."""
        op_type, values = encode(problem)
        kinds = {attribute.name: attribute.onnx_type for attribute in problem.op.all_attributes}
        attributes = [self._shared_attribute(key, kinds[key], values[key]) for key in values]
        node = ir.Node(DOMAIN, op_type, inputs, attributes, num_outputs=len(shapes))
        node.op_type = self.aliases.name_of(form_of(node))
        if isinstance(name, str):
            node.name = self.names.fresh(name)
        else:
            node.name = name.name or self.names.fresh(f"{label(name)}.{op_type}")
            node.doc_string = name.doc_string
            node.metadata_props.update(name.metadata_props)
        self.added.add(node)
        return self._insert(node, [int(output.type) for output in problem.outputs], shapes)

    def apply(self, match: Match, chosen: Layout) -> None:
        # At the last node every input exists, so a fused operand cannot make a cycle.
        self._place = last = match.nodes[-1]
        for output in match.outputs:
            dtype = self.facts.dtype(output.value) or self.facts.dtype(required_input(last, 0))
            self.facts.learn(output.value, dtype, output.shape)
            tensor = output.emit(chosen)
            layout = resolve(output.port, chosen) if len(output.shape) > 2 else Layout.same
            self.held[output.value] = tensor, layout
            self.mark(tensor, output.value, layout)

    def mark(self, tensor: ir.Value, original: ir.Value, layout: Layout) -> None:
        """Notes on our node which value it computes, for tools that compare layer by layer."""
        if (node := tensor.producer()) is not None and node in self.added:
            node.metadata_props.setdefault(key_for(tensor, SOURCE_KEY), original.name or "")
            node.metadata_props.setdefault(key_for(tensor, LAYOUT_KEY), layout.value)

    @contextlib.contextmanager
    def before(self, node: ir.Node | None) -> Iterator[None]:
        """Adds nodes at another place for a while. None is the present one."""
        place = self._place
        self._place = node or place
        yield
        self._place = place

    def _convert(
        self, value: ir.Value, shape: Shape, source: DType, layout: Layout, dtype: DType
    ) -> ir.Value:
        tensor, held = self.held.get(value, (value, Layout.same))
        rank, is_ours = len(shape), value in self.held
        layout = layout if rank > 2 else Layout.same
        perm = tuple(held.position(axis, rank) for axis in layout.perm(rank))
        name = f"{value.name}.to_{'first' if layout is Layout.same else 'last'}"

        def convert() -> ir.Value:
            before, after = held.arrange(shape), layout.arrange(shape)
            is_view = keeps_order(before, perm) and -1 not in stamped(shape)[1:]
            if is_ours and is_view and source is dtype:
                result = self.reshape(tensor, before, after, dtype, name)
            else:
                result = self.transpose(tensor, before, perm, source, dtype, name)
            self.mark(result, value, layout)
            return result

        # Right behind its source, a conversion serves every later reader.
        with self.before(value.producer() if is_ours else None):
            return self._once((value, layout, dtype), convert)

    def _convert_fixed(self, value: ir.Value, layout: Layout, dtype: DType) -> ir.Value:
        """With standard nodes, which the runtime folds too."""
        shape = self.shape(value)
        if (perm := layout.perm(len(shape))) != Layout.same.perm(len(shape)):
            moved, name = layout.arrange(shape), f"{value.name}.to_last"
            value = self.standard("Transpose", value, DType.fp32, moved, name, perm=perm)
        return self.cast(value, DType.fp32, dtype)

    def _insert(
        self, node: ir.Node, dtypes: Sequence[int], shapes: Sequence[Shape | None]
    ) -> Sequence[ir.Value]:
        for output, dtype, shape in zip(node.outputs, dtypes, shapes, strict=True):
            output.name, output.dtype = self.names.fresh(f"{node.name}.ck"), ir.DataType(dtype)
            if shape is not None:
                output.shape = self.facts.declaration(shape)
                self.facts.learn(output, output.dtype, shape)
        graph_of(self._place).insert_before(self._place, node)
        return node.outputs

    def _shared_attribute(self, name: str, kind: str, value: AttributeValue) -> ir.Attr:
        """Left to guess the kind, onnx-ir takes a third of the whole pass for it."""
        key = name, repr(value)  # Unlike ==, it tells 0 from 0.0 and -0.0.
        if key not in self._attributes:
            self._attributes[key] = ir.Attr(name, ir.AttributeType[kind.upper()], value)
        return self._attributes[key]

    def _once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        # What one branch of an If makes, the other cannot see.
        scoped = self._place.graph, key
        if scoped not in self._shared:
            self._shared[scoped] = make()
        return self._shared[scoped]
