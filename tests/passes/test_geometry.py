"""Which windows are taken, left or rejected."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import Window
from ckconv_ort.passes.analysis.sizes import Dynamic
from ckconv_ort.passes.optimizer import optimize
from support.graphs import noise, op_types, parse, rewritten, run, same_outputs


def conv(attributes, shape, inputs="x, w", **weights):
    attributes = f"<{attributes}>" if attributes else ""
    output = ",".join("?" * (shape.count(",") + 1))
    body = f'["it"] y = Conv {attributes} ({inputs})'
    return parse(f"(float[{shape}] x) => (float[{output}] y) {{ {body} }}", **weights)


def ramp(size):
    return {"x": np.arange(1, size + 1, dtype=np.float32).reshape(1, 1, size)}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("size", "taps", "attributes", "expected"),
    [
        (5, 3, 'dilations = [2], auto_pad = "SAME_UPPER"', [4, 6, 9, 6, 8]),
        (4, 3, 'strides = [2], auto_pad = "SAME_UPPER"', [6, 7]),
        (4, 3, 'strides = [2], auto_pad = "SAME_LOWER"', [3, 9]),
        (4, 3, 'auto_pad = "VALID"', [6, 9]),
        (3, 2, "pads = [0, 1]", [3, 5, 3]),
    ],
)
def test_known_values(size, taps, attributes, expected, dynamic):
    result = rewritten(conv(attributes, f"1,1,{'L' if dynamic else size}", w=[[[1] * taps]]))
    assert result.report.convolutions[0].replaced
    assert run(result.model, ramp(size))[0].ravel().tolist() == expected
    keeps_auto_pad = "auto_pad" in [a.name for a in result.model.graph.node[1].attribute]
    assert keeps_auto_pad == (dynamic and "strides" in attributes)


@pytest.mark.parametrize(("mode", "most_unread"), [("SAME_UPPER", 1), ("SAME_LOWER", 2)])
def test_same_is_left_where_runtimes_disagree(mode, most_unread):
    for taps, stride in itertools.product((1, 2), (2, 3, 4, 5)):
        attributes, w = f'strides = [{stride}], auto_pad = "{mode}"', [[[1] * taps]]
        for size in range(stride + 1, 2 * stride + 1):
            model = conv(attributes, f"1,1,{size}", w=w)
            reference = ReferenceEvaluator(model).run(None, ramp(size))[0]
            (fate,) = same_outputs(model, ramp(size)).report.convolutions
            assert fate.replaced == (size - stride - taps <= most_unread)
            if fate.replaced:
                np.testing.assert_array_equal(run(model, ramp(size))[0], reference)
            else:
                assert "runtimes disagree" in fate.reason
        (fate,) = optimize(conv(attributes, "1,1,L", w=w)).report.convolutions
        assert fate.replaced == (stride - taps <= most_unread)


@pytest.mark.parametrize(
    ("attributes", "shape", "w"),
    [
        ("group = 2, dilations = [2], pads = [3, 1]", "2,4,9", (6, 2, 3)),
        ("group = 3, strides = [2, 1], pads = [0, 1, 2, 0]", "2,3,7,6", (6, 1, 3, 2)),
        ("strides = [1, 2, 1], dilations = [2, 1, 1]", "1,3,6,5,4", (5, 3, 2, 3, 1)),
    ],
)
def test_each_rank(attributes, shape, w):
    result = same_outputs(conv(attributes, shape, "x, w, b", w=w, b=w[:1]))
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkLayout"]


def test_empty_batch():
    result = rewritten(conv("", "N,3,3,3", w=(3, 3, 3, 3)))
    assert run(result.model, {"x": noise(0, 3, 3, 3)})[0].shape == (0, 3, 1, 1)


@pytest.mark.parametrize(
    ("attributes", "weights", "fault"),
    [
        ("", {"w": ()}, "weight has rank 0"),
        ("", {"b": (1, 1, 6, 1, 1)}, "bias has rank 5"),
        ("", {"b": (5,)}, "5 values for 6 channels"),
        ("", {"w": (6, 3, 1, 1)}, "4 channels"),
        ("", {"w": (6, 4, 1)}, "input has rank 4"),
        ("", {"b": np.zeros(6, np.float16)}, "differ in type"),
        ("group = 4", {"w": (6, 1, 1, 1)}, "4 groups"),
        ("group = 0", {}, "0 groups"),
        ("group = 1.0", {}, "group is of type FLOAT"),
        ("kernel_shape = [3, 3]", {}, "kernel_shape"),
        ("strides = [0, 1]", {}, "strides"),
        ("dilations = [1]", {}, "dilations"),
        ("pads = [1, 1]", {}, "pads"),
        ("pads = [0, 0, 0, -1]", {}, "pads"),
        ('auto_pad = "SAME"', {}, "auto_pad"),
    ],
)
def test_a_malformed_node_is_named(attributes, weights, fault):
    model = conv(attributes, "1,4,5,5", "x, w, b", **{"w": (6, 4, 1, 1), "b": (6,)} | weights)
    with pytest.raises(CkConvError, match=f"Conv node 'it' is malformed: .*{fault}"):
        optimize(model)


@pytest.mark.parametrize(
    ("attributes", "shape", "w", "reason"),
    [
        ("", "1,1,2,2,2,2", (1, 1, 1, 1, 1, 1), "4 spatial axes"),
        ("", "1,1,2", (1, 1, 3), "larger than its padded input"),
        ("", "1,1,2", (0, 1, 1), "empty"),
        ('pads = [1, 0], auto_pad = "SAME_UPPER"', "1,1,4", (1, 1, 3), "both pads and auto_pad"),
    ],
)
def test_left_with_a_reason(attributes, shape, w, reason):
    result = optimize(conv(attributes, shape, w=w))
    assert op_types(result.model) == ["Conv"]
    assert reason in result.report.convolutions[0].reason


def test_dynamic_sizes_compose_exactly():
    windows = [
        Window((3,), (2,), (1,), (1,), (1,)),
        Window((2,), (3,), (2,), (0,), (1,)),
        Window((3,), (2,), (1,), (0,), (0,), "SAME_LOWER"),
    ]
    for chain in itertools.product(windows, repeat=3):
        sizes = [(Dynamic(0),), *((size,) for size in range(40, 70))]
        for window in chain:
            sizes = [window.output_image(size) for size in sizes]
        (formula,), *concrete = sizes
        assert concrete == [((s + formula.offset) // formula.divisor,) for s in range(40, 70)]
