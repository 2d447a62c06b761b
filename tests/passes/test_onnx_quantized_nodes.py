"""ONNX's node tests of the quantized ops, behind a convolution that changes nothing."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ckconv_ort
from support.node_tests import NEWEST_OPSET, convolve_input, node_tests

EIGHT_BITS = TensorProto.UINT8, TensorProto.INT8, TensorProto.FLOAT8E4M3FN
ALL_CASES = node_tests(
    *("quantizelinear", "dequantizelinear", "dynamicquantizelinear"),
    *("qlinearconv", "qlinearmatmul", "convinteger", "matmulinteger"),
)


def quantized_type(case):
    graph = case.model.graph
    ends = graph.output if graph.node[0].op_type.endswith("QuantizeLinear") else graph.input
    return ends[0].type.tensor_type.elem_type


CASES = {name: case for name, case in ALL_CASES.items() if quantized_type(case) in EIGHT_BITS}
# A small simulated sample: each distinct expression is a kernel to compile.
ON_SIM = "test_quantizelinear_axis", "test_qlinearconv", "test_convinteger_with_padding"


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)


def prepared(case, are_constant):
    """Arrays in fp8 pass as floats. Parameters that are not constant stay inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version, model.opset_import[0].version = 10, NEWEST_OPSET
    graph = model.graph
    graph.node[0].name = "tested"
    x, *parameters = graph.input
    feed = {v.name: as_array(a) for v, a in zip(graph.input, case.data_sets[0][0], strict=True)}
    for each in parameters:
        if are_constant or each.type.tensor_type.elem_type == TensorProto.FLOAT8E4M3FN:
            graph.initializer.append(numpy_helper.from_array(feed.pop(each.name), each.name))
            graph.input.remove(each)
    if (name := x.name) and feed[name].dtype != np.float32:
        given = {"unit": np.float32(1), "none": np.zeros((), feed[name].dtype)}
        graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in given.items())
        graph.node.insert(0, helper.make_node("QuantizeLinear", ["real", *given], [name]))
        x.name, x.type.tensor_type.elem_type = "real", TensorProto.FLOAT
        feed["real"] = feed.pop(name).astype(np.float32)
    convolve_input(graph, x, feed)
    if (y := graph.output[0]).type.tensor_type.elem_type == TensorProto.FLOAT8E4M3FN:
        graph.node.append(helper.make_node("Cast", [y.name], ["wide"], to=TensorProto.FLOAT))
        y.name, y.type.tensor_type.elem_type = "wide", TensorProto.FLOAT
    return model, feed


@pytest.mark.parametrize("are_constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize("name", CASES)
def test_each_case(name, are_constant, device):
    if device == "sim" and not (are_constant and name in ON_SIM):
        pytest.skip("it is left to real devices")
    if name == "test_convinteger_with_padding" and not are_constant:
        pytest.skip("the node is left to the runtime, which has no zero point for each channel")
    model, feed = prepared(CASES[name], are_constant)
    result = ckconv_ort.optimize(model)
    is_left = any(node.name == "tested" and not node.domain for node in result.model.graph.node)
    # A product of two small inputs does not pay for its copies.
    is_for_the_host = any(kind in name for kind in ("integer", "blocked", "matmul"))
    assert is_left == (is_for_the_host and not are_constant), str(result.report)
    outputs = ckconv_ort.session(result.model, device).run(None, feed)
    for actual, wanted in zip(outputs, map(as_array, CASES[name].data_sets[0][1]), strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual.astype("d"), wanted.astype("d"), CASES[name].rtol, 1e-7)
