"""ONNX's node tests of the quantized ops."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import ckconv_ort
from support.node_tests import beside_convolutions, node_tests

CASES = node_tests(
    *("quantizelinear", "dequantizelinear", "dynamicquantizelinear"),
    *("qlinearconv", "qlinearmatmul", "convinteger", "matmulinteger"),
)
