"""Training-only ops in forms that tests/passes/training does not meet, and those that stay."""

import numpy as np
import pytest

from ckconv_ort import optimize
from support.graphs import noise, op_types, parse, relative_error, rewritten, run


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_loss_gradient_against_differences_of_the_loss(reduction, weighted):
    attributes = f'<reduction = "{reduction}", ignore_index = 1>'
    labels = np.array([[0, 1, 2], [2, 2, 1]])
    dy = noise(*labels.shape * (reduction == "none"))
    weights = np.float32([0.5, 3, 2] if weighted else [1, 1, 1])
    text = f"""(float[2,3,3] x) => (float[2,3,3] dx) {{ p = LogSoftmax <axis = 1> (x)
        dx = com.microsoft.SoftmaxCrossEntropyLossGrad {attributes}
            (dy, p, labels{", w" * weighted}) }}"""
    model, x = parse(text, dy=np.asarray(dy), labels=labels, w=weights), noise(2, 3, 3)

    def loss(scores):
        logs = scores - np.log(np.exp(scores).sum(1, keepdims=True))
        counted = weights[labels] * (labels != 1)
        terms = -np.take_along_axis(logs, labels[:, None], 1)[:, 0] * counted * dy
        return terms.sum() / (counted.sum() if reduction == "mean" else 1)

    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = np.float32([(loss(x + step) - loss(x - step)) / 2e-6 for step in steps])
    assert relative_error(run(rewritten(model).model, {"x": x})[0].ravel(), expected) <= 2e-5


@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize("padding", ['auto_pad = "SAME_LOWER"', "pads = [2, 0, 1, 1]"])
def test_the_average_pool_gradient_is_its_adjoint_at_any_size(padding, counted):
    attributes = (
        f"kernel_shape = [3, 2], strides = [2, 2], count_include_pad = {counted}, {padding}"
    )
    text = f"""(float[N,3,H,W] x) => (float[N,3,?,?] y, float[N,3,H,W] dx) {{
        y = AveragePool <{attributes}> (x)  y_grad = Sin(y)
        dx = AveragePoolGrad <{attributes}> (y_grad) }}"""
    model = rewritten(parse(text)).model
    for x in noise(2, 3, 7, 4), noise(1, 3, 6, 5):
        y, dx = run(model, {"x": x})
        assert np.vdot(x, dx) == pytest.approx(np.vdot(y, np.sin(y)), rel=2e-5)


@pytest.mark.parametrize(("pads", "counted"), [([0, 0], 0), ([1, 2], 0), ([1, 2], 1)])
def test_the_gradient_of_a_dilated_average_pool_is_its_adjoint(pads, counted):
    attributes = f"kernel_shape = [3], dilations = [2], strides = [3], pads = {pads}"
    attributes += f", count_include_pad = {counted}"
    text = f"""(float[2,3,11] x) => (float[2,3,?] y, float[2,3,11] dx) {{
        y = AveragePool <{attributes}> (x)  y_grad = Sin(y)
        dx = AveragePoolGrad <{attributes}> (y_grad) }}"""
    y, dx = run(rewritten(parse(text, 19)).model, {"x": (x := noise(2, 3, 11))})
    assert np.vdot(x, dx) == pytest.approx(np.vdot(y, np.sin(y)), rel=2e-5)


@pytest.mark.parametrize(("forward", "backward"), [(",, scales", ",, scales"), (",,, sizes", "")])
def test_the_resize_gradient_is_its_adjoint(forward, backward):
    text = f"""(float[2,3,4,5] x) => (float[2,3,?,?] y, float[2,3,4,5] dx) {{
        y = Resize(x{forward})  dy = Sin(y)  dx = com.microsoft.ResizeGrad(dy, x{backward}) }}"""
    model, x = parse(text, scales=[1, 1, 2, 0.7], sizes=np.array([2, 3, 9, 3])), noise(2, 3, 4, 5)
    y, dx = run(rewritten(model).model, {"x": x})
    assert np.vdot(x, dx) == pytest.approx(np.vdot(y, np.sin(y)), rel=2e-5)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("com.microsoft.GatherNDGrad(x, x, c)", "we cannot lower it"),
        ('com.microsoft.ResizeGrad <mode = "linear"> (c, x)', "it interpolates"),
        ("AveragePoolGrad <kernel_shape = [1]> (c)", "AveragePool is not in the graph"),
        ("MaxPoolGrad <kernel_shape = [1]> (c, x)", "do not come from a MaxPool"),
        ("com.microsoft.GatherGrad(x, x, c)", "opset 16"),
    ],
)
def test_an_op_that_stays_is_named_once(call, reason):
    text = f'(float[1,2,3] x) => (float[1,2,3] y) {{ c = Conv(x, w)  ["it"] y = {call} }}'
    result = optimize(parse(text, 15, w=(2, 2, 1)))
    (fate,) = result.report.others
    assert (fate.name, fate.replaced) == ("it", False)
    assert reason in fate.reason
    assert op_types(result.model) == ["CkLayout", "CkConv", "CkLayout", fate.op_type]


def test_a_loss_scale_that_fp16_does_not_hold():
    text = "(float16[2] x) => (float16[2] y) { y = com.microsoft.Scale <scale_down = 1> (x, k) }"
    (y,) = run(rewritten(parse(text, k=[65536])).model, {"x": np.float16([1024, -2048])})
    assert y.tolist() == [1 / 64, -1 / 32]


def test_batch_statistics_of_fp16_are_taken_in_fp32():
    text = """(float16[2,1,1] x) => (float[1] inverse, float16[2,1,1] dx, float[1] dgain) {
        y, m, v, mean, inverse = com.microsoft.BatchNormInternal(x, one, zero, running, one)
        dx, dgain, dshift = com.microsoft.BatchNormalizationGrad(x, x, one, mean, inverse) }"""
    model = rewritten(parse(text, 15, one=[1], zero=[0], running=[0])).model
    inverse, dx, dgain = run(model, {"x": np.float16([[[300]], [[-300]]])})
    np.testing.assert_allclose([inverse[0], dgain[0]], [1 / 300, 600], rtol=1e-6)
    np.testing.assert_allclose(dx, 0, atol=1e-6)


@pytest.mark.parametrize("opset", [13, 17])
def test_running_statistics_are_outputs_and_the_fed_ones_stay(opset):
    text = """(float[4,2,3] x, float[2] mean, float[2] variance) => (float[4,2,3] y) {
        y, m, v, saved, inverse = com.microsoft.BatchNormInternal <momentum = 0.75>
            (x, gain, gain, mean, variance) }"""
    model, x = optimize(parse(text, opset, gain=(2,))).model, noise(4, 2, 3)
    feed = {"x": x, "mean": np.float32([1, 2]), "variance": np.float32([3, 4])}
    _, mean, variance = run(model, feed)
    assert [each.name for each in model.graph.output[1:]] == [
        "mean.updated_grad",
        "variance.updated_grad",
    ]
    assert (feed["mean"].tolist(), feed["variance"].tolist()) == ([1, 2], [3, 4])
    np.testing.assert_allclose(mean, 0.75 * feed["mean"] + 0.25 * x.mean((0, 2)), 1e-5)
    np.testing.assert_allclose(variance, 0.75 * feed["variance"] + 0.25 * x.var((0, 2)), 1e-5)
