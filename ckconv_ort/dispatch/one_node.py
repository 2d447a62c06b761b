"""A workload as a model of one node, and what that must give."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort import ops
from ckconv_ort.dispatch.tensors import TensorType, input_types, numpy_type, output_type
from ckconv_ort.ops import FLOATS, DType, QuantizedConvProblem, Quantizing, Workload
from ckconv_ort.ops.quantized_convolution import FallbackProduct
from ckconv_ort.passes.fallback import AddFallbackFunctions
from ckconv_ort.runtime.sessions import open_stock, runtime_errors, unoptimized
from ckconv_ort.runtime.workbench import Array

# Some images at a time: that bounds the memory, and the length of a sum in fp32.
_ROWS_AT_ONCE = 1 << 15
# It passes the error of any function in fp32, and is a small part of a step.
_NUDGE = 2.0**-17


def one_node_model(workload: Workload, constants: Mapping[str, Array]) -> ir.Model:
    """Its output is y, and its batch is free."""

    def declared(name: str, tensor: TensorType) -> ir.Value:
        shape = ir.Shape(("batch", *tensor.shape[1:]) if tensor.batched else tensor.shape)
        data = ir.tensor(constants[name]) if name in constants else None
        return ir.val(name, ir.DataType(tensor.dtype), shape, const_value=data)

    types, result = input_types(workload), output_type(workload)
    if _reads_shape_of_x(workload):
        types["x"] = result
    inputs, y = [declared(*each) for each in types.items()], declared("y", result)
    op_type, attributes = ops.encode(workload.problem)
    node = ir.node(op_type, inputs, attributes, domain=ops.DOMAIN, outputs=[y], name="convolution")
    fed = [value for value in inputs if value.name not in constants]
    fixed = [value for value in inputs if value.name in constants]
    is_quantized = isinstance(workload.problem, QuantizedConvProblem)  # fp8 came with opset 19.
    opsets = {"": 19 if is_quantized else 17, ops.DOMAIN: ops.DOMAIN_VERSION}
    graph = ir.Graph(fed, [y], nodes=[node], initializers=fixed, opset_imports=opsets, name="one")
    return ir.Model(graph, ir_version=9 if is_quantized else 8)


def bound(session: ort.InferenceSession, feeds: Mapping[str, Array], y: Array) -> ort.IOBinding:
    """By address, which copies nothing, and is the one way to pass bf16 and fp8."""
    binding = session.io_binding()
    for name, array in {**feeds, "y": y}.items():
        bind = binding.bind_output if name == "y" else binding.bind_input
        element_type = int(ir.DataType.from_numpy(array.dtype))
        bind(name, "cpu", 0, element_type, array.shape, array.ctypes.data)
    return binding


def with_shape_input(workload: Workload, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Adds the X of a data gradient. Its pages are never touched."""
    if not _reads_shape_of_x(workload):
        return dict(feeds)
    shape = len(feeds["dy"]), *output_type(workload).shape[1:]
    return {**feeds, "x": np.empty(shape, numpy_type(workload.problem.dtype))}


def _reads_shape_of_x(workload: Workload) -> bool:
    return workload.problem.is_gradient and workload.problem.direction == "backward_data"


def expected_output(workload: Workload, inputs: Mapping[str, Array]) -> Array:
    """By the fallback function on the stock runtime in fp32. Floats are not rounded further."""
    plain = _in_fp32(workload)
    AddFallbackFunctions()(model := one_node_model(plain, {}))
    options = unoptimized(ort.SessionOptions())
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = open_stock(ir.to_proto(model), options)

    types, result = input_types(plain), output_type(plain)

    def widened(name: str, part: slice = slice(None)) -> Array:
        return np.ascontiguousarray(inputs[name][part], numpy_type(types[name].dtype))

    whole = {name: widened(name) for name in types if not types[name].batched}
    expected = result.empty() if result.batched else np.zeros(result.shape)
    step = max(_ROWS_AT_ONCE // math.prod(workload.out_image), 1)
    for first in range(0, workload.batch, step):
        images = slice(first, first + step)
        feeds = whole | {
            name: widened(name, images).reshape(-1, *each.shape[1:])
            for name, each in types.items()
            if each.batched
        }
        feeds = with_shape_input(plain, feeds)
        part = expected[images] if result.batched else result.empty()
        with runtime_errors("the stock runtime cannot compute the reference"):
            session.run_with_iobinding(bound(session, feeds, part))
        if not result.batched:
            expected += part
    return expected


def at_other_ties(workload: Workload, inputs: Mapping[str, Array]) -> list[Array]:
    """What it gives if values next to a tie round up, and down, within its epilogue.

    A kernel may do either, and the steps that follow can magnify the difference.
    """
    inner = workload.problem.epilogue.expression[:-1]
    steps = [s for s in inner if isinstance(s.operator, Quantizing) and s.operator.quantizes]
    scales = {f"e{step.arguments[1] - 1}" for step in steps}
    return [
        expected_output(workload, {**inputs, **{name: inputs[name] * factor for name in scales}})
        for factor in (1 - _NUDGE, 1 + _NUDGE)
        if scales
    ]


def _in_fp32(workload: Workload) -> Workload:
    """With stated pads too, since the stock Conv misplaces or refuses some automatic ones."""
    problem, window = workload.problem, workload.problem.window
    if window.auto_pad != "NOTSET" and problem.transposition is None:
        begin, end = zip(*(window.pads(*axis) for axis in enumerate(workload.image)), strict=True)
        window = replace(window, pads_begin=begin, pads_end=end, auto_pad="NOTSET")
    if isinstance(problem, QuantizedConvProblem):
        result = DType.fp32 if problem.out_dtype in FLOATS else problem.out_dtype
        problem = replace(problem, out_dtype=result, fallback_product=FallbackProduct.floats)
    else:
        problem = replace(problem, dtype=DType.fp32, tf32=False)
    return replace(workload, problem=replace(problem, window=window))
