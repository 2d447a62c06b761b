"""An input that is also an output keeps its own declaration."""

import pytest

from ckconv_ort import optimize
from support.graphs import noise, parse, relative_error, run


@pytest.mark.parametrize("declared", ["float[]", "float[?,?,?,?]", "float[1,4,3,3]"])
def test_the_outputs_shape_does_not_replace_the_inputs(declared):
    text = f"(float[N,4,H,W] x) => ({declared} x, float[?,?,?,?] y) {{ y = Conv(x, w) }}"
    model, feed = parse(text, w=(4, 4, 1, 1)), {"x": noise(2, 4, 5, 6)}
    optimized = optimize(model).model
    assert optimized.graph.input == model.graph.input
    for actual, expected in zip(run(optimized, feed), run(model, feed), strict=True):
        assert relative_error(actual, expected) <= 2e-5
