"""A workload as a model of one node."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ckconv_ort import ops
from ckconv_ort.dispatch.tensors import input_types, numpy_type, output_type
from ckconv_ort.ops.workload import Workload
from ckconv_ort.runtime.workbench import Array


def one_node_model(workload: Workload, constants: Mapping[str, Array]) -> onnx.ModelProto:
    """Its output is y, and its batch is free."""
    types, result = input_types(workload), output_type(workload)
    if _reads_shape_of_x(workload):
        types["x"] = result
    op_type, attributes = ops.encode(workload.problem)
    node = helper.make_node(op_type, list(types), ["y"], "convolution", domain=ops.DOMAIN)
    node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    fed, (output,) = (
        [
            helper.make_tensor_value_info(
                name, each.dtype, ["batch", *each.shape[1:]] if each.batched else each.shape
            )
            for name, each in declared.items()
            if name not in constants
        ]
        for declared in (types, {"y": result})
    )
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], "one_node", fed, [output], initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ops.DOMAIN, ops.DOMAIN_VERSION)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def with_shape_input(workload: Workload, feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Adds the X of a data gradient. Its pages are never touched."""
    if not _reads_shape_of_x(workload):
        return dict(feeds)
    shape = len(feeds["dy"]), *output_type(workload).shape[1:]
    return {**feeds, "x": np.empty(shape, numpy_type(workload.problem.dtype))}


def _reads_shape_of_x(workload: Workload) -> bool:
    return workload.problem.is_gradient and workload.problem.direction == "backward_data"
