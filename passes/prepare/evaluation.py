"""Computes one node of a constant expression, with ONNX's reference evaluator."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Array, infer_outputs
from ckconv_ort.passes.analysis.nodes import Refusal, label

# Ops that are deterministic, cheap in NumPy, and no part of a quantization pattern. The evaluator
# of onnx 1.23 gets LpNormalization wrong.
EVALUABLE = frozenset(
    {
        *("Add", "Div", "Max", "Mean", "Min", "Mul", "Pow", "Sub", "Sum", "Gemm", "MatMul"),
        *("Abs", "Ceil", "Clip", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Round", "Sign"),
        *("Cos", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh"),
        *("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"),
        *("ReduceSum", "ReduceSumSquare"),
        *("And", "Equal", "Greater", "Less", "Not", "Or", "Where"),
        *("Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"),
        *("Concat", "Gather", "Pad", "Slice", "Split", "Transpose"),
        *("ConstantOfShape", "Expand", "Range", "Shape", "Size", "Tile"),
    }
)
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_TYPES = {*_HALVES, ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.BOOL}
_TYPES |= {ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT32, ir.DataType.INT64}
# Shapes, axes, pads and the sizes of a Split are no longer than this.
_SHORT = 256


def evaluate(node: ir.Node, inputs: Mapping[str, Array], opset: int, room: int) -> list[Array]:
    """The node's outputs. It refuses, before computing them, those of more than `room` bytes."""
    # The evaluator takes a quarter of a second to load, and most models never need it.
    from onnx.reference import ReferenceEvaluator

    proto = ir.serde.serialize_node(node)
    expected = _infer(node, inputs, opset)
    if sum(math.prod(shape) * max(dtype.itemsize, 4) for dtype, shape in expected) > room:
        raise Refusal(f"{label(node)!r} is too large to compute in advance")
    if node.op_type not in ("Cast", "CastLike"):
        inputs = {name: _widened(array) for name, array in inputs.items()}
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(proto, opsets={"": opset}).run(None, dict(inputs))
            outputs = [
                np.asarray(result, dtype.numpy())
                for result, (dtype, _) in zip(results, expected, strict=True)
            ]
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise Refusal(f"{label(node)!r} cannot be computed in advance: {error}") from None
    if [output.shape for output in outputs] != [shape for _, shape in expected]:
        raise Refusal(f"ONNX's evaluator and its shape inference disagree on {label(node)!r}")
    return outputs


def _widened(array: Array) -> Array:
    """The runtime computes 16-bit ops in fp32. In NumPy's fp16, a sum of squares overflows."""
    return array.astype(np.float32) if ir.DataType.from_numpy(array.dtype) in _HALVES else array


def _infer(
    node: ir.Node, inputs: Mapping[str, Array], opset: int
) -> list[tuple[ir.DataType, tuple[int, ...]]]:
    types, data = {}, {}
    for name, array in inputs.items():
        is_text = array.dtype.kind in "OSU"
        if is_text or (dtype := ir.DataType.from_numpy(array.dtype)) not in _TYPES:
            raise Refusal(f"{name!r} is of type {array.dtype}")
        types[name] = onnx.helper.make_tensor_type_proto(dtype, array.shape)
        if array.size <= _SHORT and array.ndim <= 1:
            data[name] = ir.serde.serialize_tensor(ir.Tensor(array))
    expected = []
    for value, tensor in zip(node.outputs, infer_outputs(node, opset, types, data), strict=True):
        sizes = tuple(d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim)
        if tensor.elem_type not in _TYPES or not tensor.HasField("shape") or min((0, *sizes)) < 0:
            raise Refusal(f"{value.name!r} is of a rare type, or of a shape that ONNX cannot tell")
        expected.append((ir.DataType(tensor.elem_type), sizes))
    return expected
