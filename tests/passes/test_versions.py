"""Raising an old opset must not change what the other nodes compute."""

import numpy as np
import pytest

from ckconv_ort.passes.optimizer import optimize
from support.graphs import op_types, parse, same_outputs


def old_model(opset, body, rank=4):
    text = f"(float[2,3,5,7] x) => (float[{','.join('?' * rank)}] y) {{ c = Conv(x, w)  {body} }}"
    return parse(
        text,
        opset,
        ir_version=4,
        w=(4, 3, 1, 1),
        v=np.ones(4, np.float32),
        up=[1, 1, 1.5, 2.5],
        down=[1, 1, 0.6, 0.7],
        mixed=[1, 1, 0.6, 2],
        empty=[],
        sizes=np.int64([2, 4, 8, 3]),
        places=np.zeros((1, 4, 5, 7), np.int64),
        updates=(1, 4, 5, 7),
    )


@pytest.mark.parametrize(
    ("opset", "body", "rank"),
    [
        (7, "t = Tanh(c)  y = Clip <min = -0.5> (t)", 4),
        (7, "t = Cast <to = 10> (c)  u = Clip <max = -99.0> (t)  y = Cast <to = 1> (u)", 4),
        (7, "t = Tanh(c)  y = BatchNormalization <spatial = 1> (t, v, v, v, v)", 4),
        (7, "y = Dropout <ratio = 0.3> (c)", 4),
        (7, "y = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 3.0> (c)", 4),
        (7, 'y = Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "reflect"> (c)', 4),
        (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (c)", 4),
        (9, "y = Upsample(c, up)", 4),
        (9, 'y = Upsample <mode = "linear"> (c, up)', 4),
        (9, "y = Slice <starts = [1], ends = [-1], axes = [3]> (c)", 4),
        (9, "y, i = TopK <k = 2> (c)", 4),
        (9, "y = Scatter(c, places, updates)", 4),
        (10, "y = Resize(c, up)", 4),
        (10, "y = Resize(c, down)", 4),
        (10, 'y = Resize <mode = "linear"> (c, mixed)', 4),
        (11, "y = Resize(c, empty, up)", 4),
        (11, "y = Resize(c, empty, empty, sizes)", 4),
        (11, "y = Softmax(c)", 4),
        (11, "y = LogSoftmax <axis = 2> (c)", 4),
        (11, "y = Hardmax <axis = 3> (c)", 4),
        (11, "f = Flatten(c)  y = Softmax(f)", 2),
        (12, "y = ReduceSum <axes = [1], keepdims = 0> (c)", 3),
        (12, "a, y = Split <axis = 1, split = [1, 3]> (c)", 4),
        (12, "u = Unsqueeze <axes = [0, 2]> (c)  y = Squeeze <axes = [0]> (u)", 5),
    ],
)
def test_ops_whose_form_changed(opset, body, rank):
    result = same_outputs(old_model(opset, body, rank))
    assert result.report.notes == [
        "Raised the IR version from 4 to 8.",
        f"Raised the opset from {opset} to 13.",
    ]


@pytest.mark.parametrize(
    ("opset", "body", "reason"),
    [
        (6, "y = Relu(c)", "opset is 6"),
        (7, "y = BatchNormalization <spatial = 0> (c, v, v, v, v)", "cannot be raised"),
        (10, "s = Softmax(c)  y = Resize(s, mixed)", "cannot be raised"),
    ],
)
def test_a_model_that_cannot_be_raised_stays_whole(opset, body, reason):
    model = old_model(opset, body)
    result = optimize(model)
    assert reason in result.report.convolutions[0].reason
    assert op_types(result.model) == op_types(model)
    assert result.model.opset_import == model.opset_import
