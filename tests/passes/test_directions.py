"""Whole nodes of each direction through `optimize`, on the fallback functions and on devices."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest

import ckconv_ort
from ckconv_ort.ops import DType
from support.geometries import random_case
from support.graphs import op_types, rewritten, run
from support.node_tests import node_tests
from support.reference import assert_close

KINDS = ("ConvGrad", "ConvTransposeGrad", "ConvTranspose")
SUBSETS = [s for n in (1, 2, 3) for s in itertools.combinations(("dX", "dW", "dB"), n)]


def build(kind, seed, dynamic, constant_weight=False, **fixed):
    case = random_case(seed, "Transpose" in kind, **fixed)
    make = case.gradient if "Grad" in kind else case.conv_transpose
    return make(dynamic, constant_weight=constant_weight)


def check(model, feed, expected, device=None, dtype=DType.fp32):
    result = rewritten(model)
    assert [fate.replaced for fate in result.report.convolutions] == [True]
    if device is None:
        outputs = run(result.model, feed)
    else:
        outputs = ckconv_ort.session(result.model, device).run(None, feed)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_close(actual, wanted, dtype)
    return result.model


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_random_geometries(kind, dynamic, device):
    for seed in range(30):
        check(*build(kind, seed, dynamic, constant_weight=seed % 4 == 0), device)


@pytest.mark.full
@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("kind", KINDS)
def test_many_random_geometries(kind, device):
    for seed in range(30, 330):
        check(*build(kind, seed, dynamic=seed % 5 < 3), device)


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_device(kind, device):
    for seed in (1, 2):
        check(*build(kind, seed, dynamic=True, rank=seed), device)


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_3d_and_fp16_on_a_device(kind, device):
    check(*build(kind, 3, dynamic=True, rank=3), device)
    check(*build(kind, 4, dynamic=True, rank=2, dtype=np.float16), device, DType.fp16)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch(kind, dynamic, device):
    for seed in range(6):
        check(*build(kind, seed, dynamic, batch=0), device)


@pytest.mark.parametrize("wanted", SUBSETS, ids="+".join)
@pytest.mark.parametrize("transposed", [False, True])
def test_only_what_is_wanted_is_computed(transposed, wanted):
    model = check(*random_case(1, transposed).gradient(False, wanted))
    ops = {"dX": "CkConv" if transposed else "CkConvGradData"}
    ops |= {"dW": "CkConvGradWeight", "dB": "CkConvGradBias"}
    assert [op for op in op_types(model) if "Conv" in op] == [ops[name] for name in wanted]


@pytest.mark.parametrize("kind", KINDS)
def test_an_fp16_node(kind):
    for seed in range(6):
        check(*build(kind, seed, dynamic=True, dtype=np.float16), dtype=DType.fp16)


@pytest.mark.parametrize("kind", KINDS)
def test_computing_in_bf16(kind):
    for seed in range(6):
        case = random_case(seed, "Transpose" in kind, dtype=ml_dtypes.bfloat16)
        case.small, case.large, case.w = map(np.float32, (case.small, case.large, case.w))
        model, feed, expected = (case.gradient if "Grad" in kind else case.conv_transpose)(True)
        for actual, wanted in zip(run(rewritten(model, "bf16").model, feed), expected, strict=True):
            rounded = actual.astype(ml_dtypes.bfloat16)
            np.testing.assert_array_equal(rounded.astype(np.float32), actual)
            assert_close(rounded, wanted, DType.bf16)


ONNX_TESTS = node_tests("conv", "convtranspose")
FLAT_ONNX_TESTS = [name for name in ONNX_TESTS if "3d" not in name]


def check_onnx_test(name, device):
    model = onnx.ModelProto()
    model.CopyFrom(ONNX_TESTS[name].model)
    # The ops have only gained types since, and the runtime may not know onnx's newest versions.
    model.ir_version, model.opset_import[0].version = 8, 17
    ((inputs, outputs),) = ONNX_TESTS[name].data_sets
    feed = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
    check(model, feed, outputs, device)


def test_onnx_node_tests_on_the_fallback():
    assert len(ONNX_TESTS) >= 15
    for name in ONNX_TESTS:
        check_onnx_test(name, None)


@pytest.mark.parametrize("name", FLAT_ONNX_TESTS)
def test_onnx_node_tests(name, device):
    check_onnx_test(name, device)


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(ONNX_TESTS.keys() - FLAT_ONNX_TESTS))
def test_onnx_node_tests_in_3d(name, device):
    check_onnx_test(name, device)
