"""The small residual network that a report runs, in floats and quantized."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

_STEP, _WEIGHT_STEP = 0.07, 0.006


def in_floats() -> onnx.ModelProto:
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        network (float[2,8,16,16] x) => (float[2,16] y) {
            stem = Conv <pads = [1, 1, 1, 1]> (x, w1, b)
            active = Relu (stem)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
            spatial = Conv <pads = [1, 1, 1, 1], group = 16> (pooled, w2, b)
            mixed = Conv (spatial, w3, b)
            sum = Add (mixed, pooled)
            mean = GlobalAveragePool (sum)
            flat = Flatten (mean)
            y = Gemm <transB = 1> (flat, w4, b)
        }""")
    shapes = {"w1": (16, 8, 3, 3), "w2": (16, 1, 3, 3), "w3": (16, 16, 1, 1), "w4": (16, 16)}
    generator = np.random.default_rng(0)
    for name, shape in (shapes | {"b": (16,)}).items():
        weights = generator.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def in_int8() -> onnx.ModelProto:
    """In QDQ form: each layer reads what a DequantizeLinear gives."""
    graph = (model := in_floats()).graph
    floats = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants = {"step": np.float32(_STEP), "zero": np.uint8(110), "b": floats.pop("b")}
    constants["weight_step"] = np.float32(_WEIGHT_STEP)
    nodes = []
    for name, weights in floats.items():
        constants[f"{name}.q"] = np.rint(weights / _WEIGHT_STEP).clip(-127, 127).astype(np.int8)
        nodes.append(helper.make_node("DequantizeLinear", [f"{name}.q", "weight_step"], [name]))
    rounded = dict[str, str]()
    for layer in graph.node:
        for name in [each for each in layer.input if each not in {*floats, "b", *rounded}]:
            stored, rounded[name] = f"{name}.q", f"{name}.dq"
            nodes += [
                helper.make_node("QuantizeLinear", [name, "step", "zero"], [stored]),
                helper.make_node("DequantizeLinear", [stored, "step", "zero"], [rounded[name]]),
            ]
        layer.input[:] = [rounded.get(name, name) for name in layer.input]
        nodes.append(layer)
    tensors = [numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors))
    return model
