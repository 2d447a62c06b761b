"""What is certain about each value: its type, its shape, and its data if it is a constant.

Shapes are worked out from the graph's inputs alone. A file's own value_info goes stale when someone
edits an input, and exporters give one name, such as "?", to sizes that differ.
"""

import contextlib
import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.passes.analysis import nodes, shape_arithmetic
from ckconv_ort.passes.analysis.attributes import get_int, get_string
from ckconv_ort.passes.analysis.nodes import Refusal, optional_input, standard_op
from ckconv_ort.passes.analysis.shape_arithmetic import SAME_ELEMENTS, SHORT, Element, Elements
from ckconv_ort.passes.analysis.sizes import (
    Dynamic,
    Shape,
    Size,
    factor_of,
    likely_at_most,
    nominal,
    static,
)
from ckconv_ort.passes.analysis.windows import after_pool, conv_window, transposed_window

Array = NDArray[Any]

_MICROSOFT_ACTIVATIONS = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu")
_NORMALIZATIONS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization")
_SHAPED_LIKE_INPUT = (*_NORMALIZATIONS, "Celu", "Gelu", "HardSwish", "Mish", "Swish")
_READING_SIZES = ("ConstantOfShape", "Expand", "Pad", "Range", "Reshape", "Resize", "Slice", "Tile")
# The input whose shape each output has.
_FUSED_SHAPES = {
    "BatchNormalization": (0, 1, 1, 1, 1),
    "BatchNormalizationGrad": (1, 2, 2),
    "DropoutMask": (0,),
    "MaxPoolGrad": (1,),
    "OneHot": (0,),
}
CASTS_NUMPY_MATCHES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
# The runtime has few kernels for these types, and folds no node without one.
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_NEVER_FOLDED = ("Bernoulli", "DequantizeLinear", "Dropout", "Multinomial", "Random")
_MAPPED_BYTES = 1 << 24
_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


def read_tensor(tensor: ir.TensorProtocol) -> Array:
    try:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor.numpy()
        # A mapping holds a file descriptor for as long as its tensor or array lives.
        mapped = copy.copy(tensor).numpy()
    except (OSError, ValueError) as error:
        raise CkConvError(f"the data of tensor {tensor.name!r} cannot be read: {error}") from None
    return mapped if mapped.nbytes >= _MAPPED_BYTES else mapped.copy()


def infer_outputs(
    node: ir.Node, opset: int, types: dict[str, onnx.TypeProto], data: dict[str, onnx.TensorProto]
) -> list[onnx.TypeProto.Tensor]:
    """What ONNX's shape inference makes of one node."""
    if node.op_type in ("GreaterOrEqual", "LessOrEqual"):
        opset = max(opset, 16)  # Their earlier schemas infer no shape.
    try:
        schema, proto = onnx.defs.get_schema(node.op_type, opset), ir.serde.serialize_node(node)
        inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    except (
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
    ) as error:
        raise Refusal(f"ONNX rejects {node.outputs[0].name!r}: {error}") from None
    return [inferred.get(value.name or "", onnx.TypeProto()).tensor_type for value in node.outputs]


def _likely_rest(shape: Shape, target: Sequence[Element]) -> dict[int, int]:
    """What the -1 in a Reshape's target is likely to stand for, by its axis."""
    if not all(isinstance(size, int | Dynamic) and size != 0 for size in target):
        return {}
    others = nominal(tuple(size for size in target if isinstance(size, int | Dynamic)))
    return {target.index(-1): math.prod(nominal(shape)) // abs(math.prod(others))}


class Facts:
    """One walk over a sorted model. It knows of later nodes only if it visits them."""

    def __init__(self, model: ir.Model) -> None:
        self._opset = nodes.opset(model)
        self._dtypes: dict[ir.Value, ir.DataType | None] = {}
        self._shapes: dict[ir.Value, Shape] = {}
        self._distinct_shapes: dict[Shape, Shape] = {}
        self._tensors: dict[ir.Value, ir.TensorProtocol] = {}
        self._elements: dict[ir.Value, Elements] = {}
        self._from_sizes: set[ir.Value] = set()
        self._fixed: set[ir.Value] = set()
        self._symbols = itertools.count()
        self._size_names: dict[Size, str] = {}
        self._graph = model.graph
        self._positive: set[tuple[ir.Graph | None, Size]] = set()
        self._read_inputs(model.graph)
        self._walk(model.graph)

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return self._dtypes.get(value) or value.dtype

    def shape(self, value: ir.Value) -> Shape | None:
        return self._shapes.get(value)

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The stored tensor with a constant's elements, perhaps in another shape."""
        return self._tensors.get(value)

    def constant(self, value: ir.Value) -> Array | None:
        """The data, unless it is computed or the caller may override it."""
        if (tensor := self.tensor(value)) is None:
            return None
        return read_tensor(tensor).reshape(static(self.shape(value)) or ())

    def elements(self, value: ir.Value) -> tuple[Element, ...] | None:
        """What is known of a short tensor of sizes, such as one computed from a Shape node."""
        elements = self._short(value)
        return None if elements is None else tuple(elements.ravel().tolist())

    def is_from_sizes(self, value: ir.Value) -> bool:
        """Whether it is a few numbers that follow from shapes and constants alone."""
        return value in self._from_sizes

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether the runtime computes it once, as it opens the model, from constants and sizes."""
        return value in self._fixed

    def may_be_empty(self, size: Size, node: ir.Node) -> bool:
        """Whether a dynamic size may be 0 in a run that reaches the node and succeeds."""
        proofs = {(g, s) for g in (self._graph, node.graph) for s in (size, factor_of(size))}
        return isinstance(size, Dynamic) and self._positive.isdisjoint(proofs)

    def is_disputed_slice(self, node: ir.Node) -> bool:
        """Stepping backwards to the largest integer, ONNX takes nothing and the runtime all."""
        inputs = (optional_input(node, index) for index in (2, 4))
        ends, steps = (self.elements(value) or () if value else () for value in inputs)
        return any(
            end in _LARGEST_INTEGERS and isinstance(step, int) and step < 0
            for end, step in zip(ends, steps, strict=False)
        )

    def declaration(self, shape: Shape) -> ir.Shape:
        """The shape for a value_info: a dynamic size has a name only where that is unambiguous."""
        return ir.Shape([s if isinstance(s, int) else self._size_names.get(s) for s in shape])

    def learn(self, value: ir.Value, dtype: ir.DataType | None, shape: Shape) -> None:
        """Takes what a rule proved, which may be more than the walk found."""
        self._dtypes[value], self._shapes[value] = dtype, shape

    def visit(self, node: ir.Node) -> None:
        """Works out a node's outputs from what is known of its inputs by now."""
        if not node.outputs or list(nodes.subgraphs(node)):
            return
        if standard_op(node):
            self._visit_standard(node)
        elif nodes.gradient_op(node):
            known = (self.dtype(value) for value in filter(None, [*node.inputs, *node.outputs]))
            self._dtypes |= dict.fromkeys(node.outputs, next(filter(None, known), None))
            self._copy_shapes(node.inputs[1:], node.outputs)
            self._find_bias_gradient(node)
        elif node.domain == nodes.FUSED:
            for value, index in zip(node.outputs, _FUSED_SHAPES[node.op_type], strict=True):
                self._copy_shapes([node.inputs[index]], [value])
        elif node.domain == nodes.MICROSOFT and node.op_type in _MICROSOFT_ACTIVATIONS:
            self._dtypes[node.outputs[0]] = self.dtype(nodes.required_input(node, 0))
            self._copy_shapes(node.inputs[:1], node.outputs)

    def unknown(self, count: int) -> Shape:
        return tuple(Dynamic(next(self._symbols)) for _ in range(count))

    def _read_inputs(self, graph: ir.Graph) -> None:
        named: dict[Size, str] = {}
        for value in graph.inputs:
            if value.shape is None:
                continue
            sizes = list(self.unknown(len(value.shape)))
            for axis, dim in enumerate(value.shape):
                if isinstance(dim, int) and dim >= 0:
                    sizes[axis] = dim
                elif isinstance(dim, ir.SymbolicDim) and dim.value:
                    named[sizes[axis]] = dim.value
            self._shapes[value] = tuple(sizes)
        counts = Counter(named.values())
        self._size_names = {size: name for size, name in named.items() if counts[name] == 1}

    def _walk(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if (tensor := nodes.stored_tensor(value)) is not None:
                self.learn_constant(value, tensor)
        for node in graph:
            for body in nodes.subgraphs(node):
                self._walk(body)
            self.visit(node)

    def _copy_shapes(self, sources: Sequence[ir.Value | None], targets: Sequence[ir.Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if source in self._shapes:
                self._shapes[target] = self._shapes[source]

    def _set_shape(self, value: ir.Value, sizes: Iterable[Size]) -> None:
        """A long graph has few different shapes, so its values share them."""
        shape = tuple(sizes)
        self._shapes[value] = self._distinct_shapes.setdefault(shape, shape)

    def learn_constant(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        self._tensors[value] = tensor
        self._dtypes[value] = tensor.dtype
        self._set_shape(value, tensor.shape.numpy())

    def _visit_standard(self, node: ir.Node) -> None:
        if node.op_type == "Constant":
            if (tensor := nodes.stored_tensor(node.outputs[0])) is not None:
                self.learn_constant(node.outputs[0], tensor)
        elif node.op_type in ("Conv", "ConvInteger", "ConvTranspose"):
            self._visit_conv(node)
        elif (x := optional_input(node, 0)) is not None:
            if node.op_type == "QuantizeLinear" and (zero_point := optional_input(node, 2)):
                self._dtypes[node.outputs[0]] = self.dtype(zero_point)  # Whatever x may be.
            self._infer(node)
            self._correct_image(node, x)
            self._correct_sizes(node, x)
            self._follow_constant(node, x)
            self._follow_elements(node, x)
            self._follow_sizes(node)
            self._follow_fixed(node, x)

    def _find_bias_gradient(self, node: ir.Node) -> None:
        dy = self.shape(x) if (x := optional_input(node, 0)) else None
        if dy and len(dy) > 2 and len(node.outputs) > 2:
            self._set_shape(node.outputs[2], dy[1:2])

    def _visit_conv(self, node: ir.Node) -> None:
        x, w, y = nodes.required_input(node, 0), nodes.required_input(node, 1), node.outputs[0]
        is_integer = node.op_type == "ConvInteger"  # Its factors may differ in type.
        dtype = self.dtype(x) or (None if is_integer else self.dtype(w))
        self._dtypes[y] = ir.DataType.INT32 if is_integer else dtype
        weight = static(self.shape(w))
        if weight is None or len(weight) < 3 or 0 in weight:
            return
        transposed = node.op_type == "ConvTranspose"
        channels = weight[1] * get_int(node, "group", 1), weight[0]
        read, written = reversed(channels) if transposed else channels
        shape = self.shape(x)
        if shape is None:
            batch, *image = self.unknown(len(weight) - 1)
            shape = (batch, read, *image)
            # A branch that may never run proves nothing about a value from outside it.
            if x.graph is node.graph:
                self._shapes[x], self._dtypes[x] = shape, dtype
        if len(shape) != len(weight):
            return
        try:
            if transposed:
                window, transposition = transposed_window(node, weight[2:], shape[2:])
                output_image = transposition.output_image(window, shape[2:])
            else:
                output_image = conv_window(node, weight[2:], shape[2:]).output_image(shape[2:])
        except Refusal:
            output_image = self.unknown(len(weight) - 2)
        self._set_shape(y, (shape[0], written, *output_image))
        self._note_positive(node, output_image)

    def _note_positive(self, node: ir.Node, sizes: Shape) -> None:
        """Takes sizes that the node fails without."""
        self._positive.update((node.graph, size) for size in sizes)

    def _infer(self, node: ir.Node) -> None:
        """Asks ONNX about one node, with each dynamic size under a name of its own."""
        types, data = {}, {}
        sizes: dict[str, Size] = {}
        for value in filter(None, node.inputs):
            dtype, shape, name = self.dtype(value), self.shape(value), value.name or ""
            if dtype is None or not isinstance(value.type, ir.TensorType | None):
                return
            dims = None if shape is None else [s if isinstance(s, int) else repr(s) for s in shape]
            sizes |= {repr(size): size for size in shape or ()}
            types[name] = onnx.helper.make_tensor_type_proto(dtype, dims)
            if (tensor := self.tensor(value)) is not None and tensor.size <= SHORT:
                data[name] = onnx.numpy_helper.from_array(np.asarray(self.constant(value)))
            elif value in self._elements and shape_arithmetic.is_known(self._elements[value]):
                numbers = self._elements[value].astype(dtype.numpy())
                data[name] = onnx.numpy_helper.from_array(numbers)
        try:
            inferred = infer_outputs(node, self._opset, types, data)
        except Refusal:
            return  # The outputs stay unknown, and so nothing is fused on their account.
        for value, tensor_type in zip(node.outputs, inferred, strict=True):
            if tensor_type.elem_type:
                self._dtypes[value] = ir.DataType(tensor_type.elem_type)
            if tensor_type.HasField("shape"):
                shape = tuple(
                    dim.dim_value
                    if dim.HasField("dim_value") and dim.dim_value >= 0
                    else sizes.get(dim.dim_param) or self.unknown(1)[0]
                    for dim in tensor_type.shape.dim
                )
                self._set_shape(value, shape)

    def _correct_image(self, node: ir.Node, x: ir.Value) -> None:
        """ONNX loses dynamic sizes at a window, and can differ from the runtime on others."""
        shape = self.shape(node.outputs[0])
        if shape is None or len(shape) < 3:
            return
        image = self.unknown(len(shape) - 2)
        if node.op_type in ("MaxPool", "AveragePool") and (source := self.shape(x)):
            if not self.may_be_empty(source[0], node):
                self._note_positive(node, source[2:])
            with contextlib.suppress(Refusal):
                image = after_pool(node, source[2:])
        elif not (get_int(node, "ceil_mode", 0) or "SAME" in get_string(node, "auto_pad", "")):
            return
        for value in node.outputs:
            self._shapes[value] = shape[:2] + image

    def _follow_constant(self, node: ir.Node, x: ir.Value) -> None:
        y, tensor = node.outputs[0], self.tensor(x)
        if tensor is None or (shape := static(self.shape(y))) is None:
            return
        if node.op_type in SAME_ELEMENTS and math.prod(shape) == tensor.size:
            self._tensors[y] = tensor
        elif node.op_type in ("Cast", "CastLike") and tensor.dtype != ir.DataType.STRING:
            to = self.dtype(y)
            if to is not None and to in CASTS_NUMPY_MATCHES:
                with np.errstate(over="ignore"):
                    self._tensors[y] = ir.tensor(read_tensor(tensor).astype(to.numpy()))

    def _correct_sizes(self, node: ir.Node, x: ir.Value) -> None:
        """ONNX cannot tell a dynamic size in a tensor from an unknown one, nor do sums with it."""
        shape, y = self.shape(x), node.outputs[0]
        inputs = node.inputs if node.op_type in _READING_SIZES else ()
        stated = [self.elements(value) if value else None for value in (*inputs, None, None)]
        sizes: list[Size | None]
        likely: dict[int, int] = {}
        if node.op_type == "Reshape" and stated[1] is not None:
            allow_zero = bool(get_int(node, "allowzero", 0))
            may_be_empty = functools.partial(self.may_be_empty, node=node)
            sizes = shape_arithmetic.reshaped(shape, stated[1], allow_zero, may_be_empty)
            if shape is not None and -1 in stated[1]:
                likely = _likely_rest(shape, stated[1])
        elif node.op_type == "ConstantOfShape" and stated[0] is not None and self.shape(y):
            sizes, x = shape_arithmetic.expanded((), stated[0]), y
        elif node.op_type == "Range" and (stated[0], stated[2]) == ((0,), (1,)):
            if not stated[1] or not isinstance(limit := stated[1][0], Dynamic):
                return
            sizes = [limit]
        elif shape is None:
            return
        elif node.op_type == "Flatten":
            axis = get_int(node, "axis", 1)
            sizes = [shape_arithmetic.quotient(part, ()) for part in (shape[:axis], shape[axis:])]
        elif node.op_type == "Resize" and len(node.inputs) > 2:
            sizes = shape_arithmetic.resized(node, shape, stated[2], stated[3])
        elif node.op_type == "DepthToSpace" and (inferred := self.shape(y)):
            block = get_int(node, "blocksize", 1)
            sizes = [*inferred[:2], *(size * block for size in shape[2:])]
        elif node.op_type == "SpaceToDepth" and (inferred := self.shape(y)):
            block = max(get_int(node, "blocksize", 1), 1)
            sizes = [*inferred[:2], *(size // block for size in shape[2:])]
        elif node.op_type == "Expand" and stated[1] is not None:
            sizes = shape_arithmetic.expanded(shape, stated[1])
        elif node.op_type == "Tile" and stated[1] is not None and len(stated[1]) == len(shape):
            sizes = list(map(shape_arithmetic.tiled, shape, stated[1]))
        elif node.op_type == "SimplifiedLayerNormalization" and len(node.inputs) > 1:
            sizes, x = list(shape), nodes.required_input(node, 1)  # Its scale gives the type.
        elif node.op_type == "Slice" and self.is_disputed_slice(node):
            sizes = [None] * len(shape)
        elif node.op_type == "Slice" and stated[1] and stated[2]:
            axes = self._stated_or(node, 3, range(len(stated[1])))
            steps = self._stated_or(node, 4, [1] * len(stated[1]))
            sizes, likely = shape_arithmetic.sliced(shape, axes, stated[1], stated[2], steps)
        elif node.op_type == "Pad" and stated[1]:
            axes = self._stated_or(node, 3, range(len(shape)))
            sizes = shape_arithmetic.padded(shape, stated[1], axes)
        elif node.op_type in _SHAPED_LIKE_INPUT:
            sizes = list(shape)
        else:
            return
        self._dtypes[y] = self.dtype(x)
        self._shapes[y] = tuple(
            likely_at_most(self.unknown(1)[0], likely.get(axis)) if size is None else size
            for axis, size in enumerate(sizes)
        )

    def _stated_or(self, node: ir.Node, index: int, absent: Sequence[int]) -> Sequence[Element]:
        value = optional_input(node, index)
        return absent if value is None else self.elements(value) or (None,)

    def _follow_sizes(self, node: ir.Node) -> None:
        computed = {value for value in filter(None, node.inputs) if value not in self._tensors}
        if node.op_type in ("Shape", "Size"):
            self._from_sizes.update(node.outputs)
        elif computed and computed <= self._from_sizes:
            for value in node.outputs:
                if (shape := static(self.shape(value))) is not None and math.prod(shape) <= SHORT:
                    self._from_sizes.add(value)

    def _follow_fixed(self, node: ir.Node, x: ir.Value) -> None:
        inputs = [*filter(None, node.inputs)]
        if node.op_type == "Shape":
            is_fixed = static(self.shape(x)) is not None
        else:
            is_fixed = all(value in self._tensors or value in self._fixed for value in inputs)
            is_fixed = is_fixed and not any(
                self.dtype(v) in _HALVES for v in (*inputs, *node.outputs)
            )
        if is_fixed and not node.op_type.startswith(_NEVER_FOLDED):
            self._fixed.update(node.outputs)

    def _short(self, value: ir.Value) -> Elements | None:
        if value in self._elements:
            return self._elements[value]
        shape, dtype = static(self.shape(value)), self.dtype(value)
        if shape is None or math.prod(shape) > SHORT or dtype not in shape_arithmetic.DTYPES:
            return None
        if (constant := self.constant(value)) is not None:
            return constant.astype(object)
        return None if dtype == ir.DataType.FLOAT else np.full(shape, None)

    def _follow_elements(self, node: ir.Node, x: ir.Value) -> None:
        y = node.outputs[0]
        if node.op_type == "Shape" and (sizes := self.shape(x)) is not None:
            start, end = get_int(node, "start", 0), get_int(node, "end", len(sizes))
            self._elements[y] = np.array(sizes[start:end], object)
        shape, dtype = static(self.shape(y)), self.dtype(y)
        if node.op_type not in shape_arithmetic.OPS or shape is None or math.prod(shape) > SHORT:
            return
        known = {value: self._short(value) for value in filter(None, node.inputs)}
        if dtype in shape_arithmetic.DTYPES and all(each is not None for each in known.values()):
            operands = [known[value] if value else None for value in node.inputs]
            if (result := shape_arithmetic.evaluate(node, operands, dtype, shape)) is not None:
                self._elements[y] = result
