"""The pass that brings a QDQ graph into the one form that the rules read."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis import nodes
from ckconv_ort.passes.analysis.attributes import get_int, get_ints, get_string
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import (
    Names,
    Refusal,
    optional_input,
    required_input,
    standard_op,
)
from ckconv_ort.passes.analysis.quantization import (
    DEQUANTIZE,
    QUANTIZE,
    TensorParameters,
    constant_parameters,
    dequantized,
    dequantizer_of,
    is_weight,
    quantized_dtype,
    tensor_parameters,
)
from ckconv_ort.passes.analysis.shape_arithmetic import SAME_ELEMENTS
from ckconv_ort.passes.analysis.sizes import static
from ckconv_ort.passes.prepare.selection import Accepts, SelectivePass
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.editing import (
    remove_unread,
    set_inputs,
    take_over,
    unlisted_outputs,
)

_UINT8, _INT8 = ir.DataType.UINT8, ir.DataType.INT8
_FOLDED_TYPES = _UINT8, _INT8, ir.DataType.FLOAT8E4M3FN, ir.DataType.FLOAT8E4M3FNUZ
_MOVES = {*SAME_ELEMENTS, "DepthToSpace", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose"}
# In these, a dequantized byte is near enough to be quantized to itself again.
_EXACT = ir.DataType.FLOAT, ir.DataType.FLOAT16
# A larger constant, such as a table to gather from, stays in 8 bits in the file.
_MOST_WIDENED = 1 << 16


class KeepInEightBits(SelectivePass):
    """Rearranges the accepted QuantizeLinear and DequantizeLinear nodes, and changes no result.

    Activations in int8 become uint8. An op that only moves or picks elements works on the bytes,
    and each other reader gets a DequantizeLinear of its own. Constants are quantized in advance,
    and the small ones that are no weights are dequantized.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not any(standard_op(n) in (QUANTIZE, DEQUANTIZE) for n in model.graph.all_nodes()):
            return ir.passes.PassResult(model, modified=False)
        editor = _Editor(model, self.accepts)
        with unlisted_outputs(model):
            for edit in (
                editor.fold_weight,
                editor.fold_dequantizer,
                editor.make_unsigned,
                editor.move_bytes,
                editor.unshare,
            ):
                for node in list(model.graph.all_nodes()):
                    if node.graph is not None and self.accepts(node):
                        with contextlib.suppress(Refusal):
                            edit(node)
        editor.name_unsigned_values()
        return ir.passes.PassResult(model, modified=editor.has_edited)


class _Editor:
    """Each edit takes any node, and refuses before it changes anything."""

    def __init__(self, model: ir.Model, accepts: Accepts) -> None:
        self.has_edited = False
        self._facts, self._names, self._opset = Facts(model), Names(model), nodes.opset(model)
        self._accepts = accepts
        self._unsigned: dict[ir.Value, ir.Value] = {}

    def fold_weight(self, node: ir.Node) -> None:
        """Quantizes a constant, and transposes or reshapes its bytes."""
        if standard_op(node) == QUANTIZE and self._is_foldable(node):
            data = _quantized_constant(node, self._facts)
            self._replace(node.outputs[0], self._constant(node, data))
        elif standard_op(node) in ("Transpose", *SAME_ELEMENTS):
            source = dequantizer_of(required_input(node, 0))
            if source is not None and self._accepts(source) and self._is_foldable(source):
                data, axis = _moved_constant(source, node, self._facts)
                _require_scales_by_channel(source, node.outputs[0], axis, self._facts)
                inputs = [self._constant(node, data), *source.inputs[1:]]
                (real,) = self._add(node, DEQUANTIZE, inputs, {**source.attributes, "axis": axis})
                self._replace(node.outputs[0], real)

    def fold_dequantizer(self, node: ir.Node) -> None:
        if standard_op(node) == DEQUANTIZE and self._is_foldable(node):
            x, y = self._facts.tensor(required_input(node, 0)), node.outputs[0]
            assert x is not None
            if x.size <= _MOST_WIDENED and not any(is_weight(*use) for use in y.uses()):
                self._replace(y, self._constant(node, dequantized(node, self._facts)))

    def make_unsigned(self, node: ir.Node) -> None:
        """The matrix units take either, and the runtime's CPU kernels are faster on uint8."""
        q = optional_input(node, 0) if standard_op(node) == DEQUANTIZE else None
        if q is None or self._is_constant(q):
            return
        if (parameters := tensor_parameters(node, self._facts)).dtype == _INT8:
            zero_point = self._byte(node, parameters.zero_point + 128)
            set_inputs(node, self._as_unsigned(q, node), self._scale_of(node), zero_point)
            remove_unread([q])

    def move_bytes(self, node: ir.Node) -> None:
        if standard_op(node) == QUANTIZE:
            source, parameters = self._source(required_input(node, 0))
            is_read_here = all(each.graph is not None for each in node.outputs[0].consumers())
            if is_read_here and parameters == tensor_parameters(node, self._facts):
                node.outputs[0].replace_all_uses_with(required_input(source, 0))
                self._remove(node.outputs[0])
        elif moved := self._moved(node):
            sources, all_parameters = zip(*map(self._source, moved), strict=True)
            if len(set(all_parameters)) == 1:
                self._sink(sources, node)

    def unshare(self, node: ir.Node) -> None:
        if standard_op(node) != DEQUANTIZE or self._is_constant(required_input(node, 0)):
            return
        y, dtype = node.outputs[0], self._facts.dtype(required_input(node, 0))
        # The runtime has no Shape of 4 bits, nor of fp8 in an earlier opset.
        has_shape = dtype in (_FOLDED_TYPES if self._opset >= 21 else (_UINT8, _INT8))
        for reader, place in list(y.uses()):
            if standard_op(reader) == "Shape" and has_shape:
                reader.replace_input_with(0, node.inputs[0])
            elif reader.graph is not None and len(y.uses()) > 1:
                copy = self._add(reader, DEQUANTIZE, node.inputs, dict(node.attributes))[0]
                reader.replace_input_with(place, copy)
        remove_unread([y])

    def name_unsigned_values(self) -> None:
        """After those that they replace, for tools that compare layer by layer."""
        for signed, unsigned in self._unsigned.items():
            if (node := signed.producer()) is not None and node.graph is None:
                unsigned.name = signed.name

    def _is_constant(self, value: ir.Value) -> bool:
        return self._facts.tensor(value) is not None

    def _is_foldable(self, node: ir.Node) -> bool:
        is_wanted = all(map(self._accepts, node.outputs[0].consumers()))
        return is_wanted and self._is_constant(required_input(node, 0))

    def _moved(self, node: ir.Node) -> list[ir.Value]:
        """The inputs among whose elements a node picks, whatever their scale and zero point."""
        match standard_op(node):
            case "Concat":
                return list(filter(None, node.inputs))
            case "MaxPool":
                is_move = not any(value.name for value in node.outputs[1:])
            case "Resize":
                has_fill = "crop" in get_string(node, "coordinate_transformation_mode", "")
                is_move = get_string(node, "mode", "nearest") == "nearest" and not has_fill
            case "Pad":
                fill = optional_input(node, 2)
                data = self._facts.constant(fill) if fill else np.zeros(1)
                is_move = data is not None and not data.any()
                # A Pad of int8 fills with 0, which as uint8 would have to be 128.
                is_move &= self._facts.dtype(required_input(node, 0)) != _INT8
            case op_type:
                is_move = op_type in _MOVES
        return [required_input(node, 0)] if is_move else []

    def _source(self, value: ir.Value) -> tuple[ir.Node, TensorParameters]:
        """The DequantizeLinear of uint8 activations that gives `value`."""
        if (source := dequantizer_of(value)) is None or not self._accepts(source):
            raise Refusal("it is not dequantized")
        parameters, q = tensor_parameters(source, self._facts), required_input(source, 0)
        is_exact = parameters.dtype == _UINT8 and self._facts.dtype(value) in _EXACT
        if self._is_constant(q) or not is_exact:
            raise Refusal("it is no activation in uint8")
        return source, parameters

    def _sink(self, sources: Sequence[ir.Node], move: ir.Node) -> None:
        first, inputs = sources[0], list(move.inputs)
        inputs[: len(sources)] = (each.inputs[0] for each in sources)
        if move.op_type == "Pad":
            zero_point = tensor_parameters(first, self._facts).zero_point
            inputs[2:3] = [self._byte(move, zero_point)]
        for old, new in zip(move.outputs, self._like(move, inputs), strict=True):
            if old.name:
                parameters = first.inputs[1:]
                (real,) = self._add(move, DEQUANTIZE, [new, *parameters], dict(first.attributes))
                take_over(old, real)
        self._remove(*move.outputs)

    def _as_unsigned(self, q: ir.Value, reader: ir.Node) -> ir.Value:
        """q + 128, from as far back as that can be had."""
        if q not in self._unsigned and (node := q.producer()) and self._accepts(node):
            with contextlib.suppress(Refusal):
                self._unsigned.update(zip(node.outputs, self._unsigned_twin(node), strict=False))
        if q in self._unsigned:
            return self._unsigned[q]
        (one,) = self._add(reader, "Constant", [], {"value_float": 1.0})
        (real,) = self._add(reader, DEQUANTIZE, [q, one])
        return self._add(reader, QUANTIZE, [real, one, self._byte(reader, 128)])[0]

    def _unsigned_twin(self, node: ir.Node) -> Sequence[ir.Value]:
        if standard_op(node) == QUANTIZE:
            zero_point = self._byte(node, tensor_parameters(node, self._facts).zero_point + 128)
            twin = self._add(node, QUANTIZE, [node.inputs[0], self._scale_of(node), zero_point])
            self._inherit(node, twin)
            return twin
        moved = self._moved(node)
        if not moved or any(map(self._is_constant, moved)):
            return []
        twins = [self._as_unsigned(each, node) for each in moved]
        return self._like(node, [*twins, *node.inputs[len(moved) :]])

    def _scale_of(self, node: ir.Node) -> ir.Value:
        scale = required_input(node, 1)
        return scale if self._facts.shape(scale) == () else self._add(node, "Squeeze", [scale])[0]

    def _byte(self, place: ir.Node, number: int) -> ir.Value:
        return self._constant(place, np.array(number, np.uint8))

    def _constant(self, place: ir.Node, data: Array) -> ir.Value:
        return self._add(place, "Constant", [], {"value": ir.tensor(data)})[0]

    def _like(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> Sequence[ir.Value]:
        twin = self._add(node, node.op_type, inputs, dict(node.attributes), len(node.outputs))
        self._inherit(node, twin)
        return twin

    def _inherit(self, node: ir.Node, successors: Sequence[ir.Value]) -> None:
        """The new node gets the name that the user knows."""
        successor = successors[0].producer()
        assert successor is not None
        if node.name:
            successor.name, node.name = node.name, successor.name
        successor.metadata_props.update(node.metadata_props)

    def _add(
        self,
        place: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: dict[str, object] | None = None,
        outputs: int = 1,
    ) -> Sequence[ir.Value]:
        op = Builder(place, self._names, self._opset)
        results = op.node(op_type, inputs, attributes or {}, outputs)
        self._facts.visit(op.added[0])
        self.has_edited = True
        return results

    def _replace(self, old: ir.Value, new: ir.Value) -> None:
        take_over(old, new)
        self._remove(old)

    def _remove(self, *values: ir.Value) -> None:
        remove_unread(values)
        self.has_edited = True


def _quantized_constant(node: ir.Node, facts: Facts) -> Array:
    x, dtype = facts.constant(required_input(node, 0)), quantized_dtype(node, facts)
    if x is None or x.dtype != np.float32 or not np.isfinite(x).all():
        raise Refusal("runtimes may round it otherwise")
    if dtype not in _FOLDED_TYPES or not get_int(node, "saturate", 1):
        raise Refusal("it is not quantized to 8 bits that saturate")
    scale, zero_point = constant_parameters(node, facts)
    steps = x / scale if dtype.is_floating_point() else np.round(x / scale) + zero_point
    return np.asarray(steps.clip(float(dtype.min), float(dtype.max)).astype(dtype.numpy()))


def _moved_constant(source: ir.Node, move: ir.Node, facts: Facts) -> tuple[Array, int]:
    """The bytes of a DequantizeLinear after the move of its result, and the axis of its scales."""
    q, shape = facts.constant(required_input(source, 0)), static(facts.shape(move.outputs[0]))
    if q is None or not shape or not q.ndim or get_int(source, "block_size", 0):
        raise Refusal("it has blocks, or no known shape")
    has_one_scale = constant_parameters(source, facts)[0].size == 1
    axis = get_int(source, "axis", 1) % q.ndim
    if move.op_type == "Transpose":
        perm = get_ints(move, "perm", tuple(reversed(range(q.ndim))))
        if sorted(perm) != list(range(q.ndim)):
            raise Refusal("it is malformed")
        return np.ascontiguousarray(q.transpose(perm)), perm.index(axis)
    for place, size in enumerate(shape if math.prod(shape) == q.size else ()):
        is_kept = size == q.shape[axis] and math.prod(shape[:place]) == math.prod(q.shape[:axis])
        if is_kept or has_one_scale:
            return q.reshape(shape), place
    raise Refusal("the axis of its scales is merged or split")


def _require_scales_by_channel(source: ir.Node, w: ir.Value, axis: int, facts: Facts) -> None:
    """The runtime fuses a product that we leave as if its weight's scales lay along no other."""
    for reader, place in w.uses() if constant_parameters(source, facts)[0].size > 1 else ():
        last = len(facts.shape(w) or ()) - 1
        axes = {"MatMul": last, "Gemm": 1 - get_int(reader, "transB", 0), "ConvTranspose": 1}
        if is_weight(reader, place) and axis != axes.get(reader.op_type, 0):
            raise Refusal("its scales would lie along another axis than the result's channels")
