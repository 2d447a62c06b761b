"""ONNX's own node tests, each beside a convolution so that the pass has a reason to take it."""

import importlib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as onnx_cases

import ckconv_ort

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_BYTES = (TensorProto.UINT8, TensorProto.BOOL)
NEWEST_OPSET = 24  # The runtime may not know onnx's newest.


def node_tests(*modules):
    """By name. `modules` are those of onnx.backend.test.case.node, such as "softmax"."""
    # Collecting by op type would build the cases of every op.
    for name in modules:
        importlib.import_module(f"{onnx_cases.__name__}.{name}")
    wanted = {name.replace("_", "") for name in modules}
    return {
        case.name: case
        for case in onnx_cases._NodeTestCases
        if "_expanded" not in case.name and case.model.graph.node[0].op_type.lower() in wanted
    }


def check_node_test(case, device, constants=(), is_taken=True):
    """`constants` are the places of the node's inputs that become initializers."""
    model, feed = _beside_convolutions(case, constants)
    result = ckconv_ort.optimize(model)
    is_left = any(node.name == "tested" and not node.domain for node in result.model.graph.node)
    assert is_left != is_taken, str(result.report)
    outputs = ckconv_ort.session(result.model, device, optimize=False).run(None, feed)
    for actual, wanted in zip(outputs, case.data_sets[0][1], strict=True):
        np.testing.assert_allclose(actual, wanted, case.rtol, case.atol, strict=True)


def _beside_convolutions(case, constants):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = min(model.ir_version, 10)
    model.opset_import[0].version = min(max(model.opset_import[0].version, 7), NEWEST_OPSET)
    graph, tested = model.graph, model.graph.node[0]
    tested.name = "tested"
    feed = {x.name: np.asarray(a) for x, a in zip(graph.input, case.data_sets[0][0], strict=True)}
    fixed = {tested.input[place] for place in constants if place < len(tested.input)}
    for x in list(graph.input):
        if x.name in fixed:
            graph.initializer.append(numpy_helper.from_array(feed.pop(x.name), x.name))
            graph.input.remove(x)
        elif x.type.tensor_type.elem_type in _FLOATS and feed[x.name].size:
            convolve_input(graph, x, feed)
        elif x.type.tensor_type.elem_type in _BYTES and feed[x.name].size:
            _cast_from_float(graph, x, feed)
            convolve_input(graph, x, feed)
    if len(graph.node) == 1 and (y := case.data_sets[0][1][0]).dtype.kind == "f" and y.size:
        _convolve_result(graph, y)
    return model, feed


def _cast_from_float(graph, x, feed):
    name, tensor = x.name, x.type.tensor_type
    graph.node.insert(0, helper.make_node("Cast", [f"{name}.float"], [name], to=tensor.elem_type))
    x.name, tensor.elem_type = f"{name}.float", TensorProto.FLOAT
    feed[x.name] = feed.pop(name).astype(np.float32)


def convolve_input(graph, x, feed):
    """Makes x the result of a convolution that changes nothing."""
    name, array = x.name, feed.pop(x.name)
    feed[f"{name}.flat"] = array.reshape(1, 1, -1)
    x.CopyFrom(
        helper.make_tensor_value_info(
            f"{name}.flat", x.type.tensor_type.elem_type, [1, 1, array.size]
        )
    )
    weights = {"one": np.ones((1, 1, 1), array.dtype), "shape": np.int64(array.shape)}
    graph.initializer.extend(numpy_helper.from_array(a, f"{name}.{n}") for n, a in weights.items())
    graph.node.insert(0, helper.make_node("Reshape", [f"{name}.same", f"{name}.shape"], [name]))
    graph.node.insert(0, helper.make_node("Conv", [x.name, f"{name}.one"], [f"{name}.same"]))


def _convolve_result(graph, array):
    """For a node that reads no floats."""
    (tested,), name = graph.node, graph.output[0].name
    tested.output[0] = "made"
    weights = {"one": np.ones((1, 1, 1), array.dtype), "row": np.int64([1, 1, -1])}
    weights["shape"] = np.int64(array.shape)
    graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in weights.items())
    graph.node.append(helper.make_node("Reshape", ["made", "row"], ["flat"]))
    graph.node.append(helper.make_node("Conv", ["flat", "one"], ["same"]))
    graph.node.append(helper.make_node("Reshape", ["same", "shape"], [name]))
