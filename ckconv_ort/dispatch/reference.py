"""What a workload must give, by its fallback function on the stock runtime in fp32."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort.dispatch.one_node import one_node_model, with_shape_input
from ckconv_ort.dispatch.tensors import input_types, output_type
from ckconv_ort.ops import DType
from ckconv_ort.ops.workload import Workload
from ckconv_ort.passes.fallback import AddFallbackFunctions
from ckconv_ort.runtime.sessions import open_session, runtime_errors
from ckconv_ort.runtime.workbench import Array

# Some images at a time: that bounds the memory, and the length of a sum in fp32.
_ROWS_AT_ONCE = 1 << 15


def expected_output(workload: Workload, inputs: Mapping[str, Array]) -> Array:
    """Not rounded to the workload's type."""
    plain = _in_fp32(workload)
    model = ir.from_proto(one_node_model(plain, {}))
    AddFallbackFunctions()(model)
    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(ir.to_proto(model), options, ["CPUExecutionProvider"])

    types, result = input_types(plain), output_type(plain)
    whole = {name: _widened(inputs[name]) for name in types if not types[name].batched}
    expected = result.empty() if result.batched else np.zeros(result.shape)
    step = max(_ROWS_AT_ONCE // math.prod(workload.out_image), 1)
    for first in range(0, workload.batch, step):
        images = slice(first, first + step)
        feeds = whole | {
            name: _widened(inputs[name][images]).reshape(-1, *each.shape[1:])
            for name, each in types.items()
            if each.batched
        }
        with runtime_errors("the stock runtime cannot compute the reference"):
            (part,) = session.run(None, with_shape_input(plain, feeds))
        if result.batched:
            expected[images] = part
        else:
            expected += part
    return expected


def _widened(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)


def _in_fp32(workload: Workload) -> Workload:
    """With stated pads too, since the stock Conv misplaces or refuses some automatic ones."""
    problem, window = workload.problem, workload.problem.window
    if window.auto_pad != "NOTSET" and problem.transposition is None:
        begin, end = zip(*(window.pads(*axis) for axis in enumerate(workload.image)), strict=True)
        window = replace(window, pads_begin=begin, pads_end=end, auto_pad="NOTSET")
    return replace(workload, problem=replace(problem, dtype=DType.fp32, tf32=False, window=window))
