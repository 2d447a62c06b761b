"""A small residual network, rewritten, with the stock runtime's answers."""

import functools

import numpy as np
import onnxruntime as ort
from onnx import helper
from runtime.nodes import model

import ckconv_ort
from ckconv_ort.ops import DType

# In the order that they run.
OUR_OPS = [
    "CkLayout",
    "CkConv",
    "CkMaxPool",
    "CkConv",
    "CkConvAdd",
    "CkGlobalAveragePool",
    "CkFlatten",
    "CkGemm",
]
SHAPES = {"x": (2, 8, 8, 8)}


@functools.cache
def original():
    rng = np.random.default_rng(0)
    shapes = {"w1": (8, 8, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 8, 3, 3), "fc": (8, 8), "b": (8,)}
    weights = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    make, pads = helper.make_node, [1, 1, 1, 1]
    nodes = [
        make("Conv", ["x", "w1", "b"], ["c1"], pads=pads),
        make("Relu", ["c1"], ["r1"]),
        make("MaxPool", ["r1"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        make("Conv", ["p", "w2", "b"], ["c2"], pads=pads),
        make("Relu", ["c2"], ["r2"]),
        make("Conv", ["r2", "w3", "b"], ["c3"], pads=pads),
        make("Add", ["c3", "p"], ["sum"]),
        make("GlobalAveragePool", ["sum"], ["mean"]),
        make("Flatten", ["mean"], ["flat"]),
        make("Gemm", ["flat", "fc", "b"], ["y"], transB=1),
    ]
    inputs, outputs = {"x": (DType.fp32, ["n", 8, 8, 8])}, {"y": (DType.fp32, ["n", 8])}
    network = model(nodes, inputs, outputs, weights)
    del network.opset_import[1:]
    return network


@functools.cache
def rewritten():
    return ckconv_ort.optimize(original()).model


def session(device, options=None):
    return ckconv_ort.session(rewritten(), device, options, SHAPES)


def images(batch, seed=0):
    return np.random.default_rng(seed).standard_normal((batch, 8, 8, 8), np.float32)


def assert_right(y, x):
    stock = ort.InferenceSession(original().SerializeToString(), providers=["CPUExecutionProvider"])
    (expected,) = stock.run(None, {"x": x})
    assert y.shape == expected.shape
    assert np.linalg.norm(y - expected) <= 1e-4 * np.linalg.norm(expected)
