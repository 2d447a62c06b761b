"""A quantized model is right once optimized, with the library and without."""

import contextlib

import numpy as np
import onnx
import pytest
from properties.quantized_graphs import Grower

import ckconv_ort as ck
from ckconv_ort.tools.verify import verify
from support.graphs import relative_error
from support.levels import LEVELS, open_at

BRIEF = range(40)
# Where a scale or a result is no power of two, a tie may fall either way and move later layers.
EXACT, NEAR = 1e-6, 0.04

pytestmark = pytest.mark.filterwarnings("ignore:the model holds no ckconv op")


def error(session, feed, expected):
    return max(map(relative_error, session.run(None, feed), expected))


def is_right_at(level, model, feed, expected):
    """The runtime's own fusions mistake some models, and we leave some nodes to them."""
    try:
        return error(open_at(model, level), feed, expected) <= EXACT
    except Exception:
        return False


def check(seed):
    grower = Grower(seed)
    model, dtype = grower.finished(), grower.pick(None, None, None, None, "fp16")
    exclude = [grower.pick(*grower.nodes).name] if grower.chance(0.25) else None
    optimized = ck.optimize(model, dtype, exclude=exclude).model
    onnx.checker.check_model(optimized)
    assert optimized.graph.output == model.graph.output
    assert exclude or ck.optimize(optimized, dtype).model == optimized
    original, feeds = open_at(model), [grower.feed]
    expected = [original.run(None, grower.feed)]
    for rows in ([1, 0, 1], []) if grower.declared[0] == "N" else ():
        feed = {"x": grower.feed["x"][rows]}
        with contextlib.suppress(Exception):  # A step may have mixed the batch with other axes.
            expected.append(original.run(None, feed))
            feeds.append(feed)
    for level in LEVELS[0], LEVELS[-1]:
        for device in (None, "cpu") if is_right_at(level, model, feeds[0], expected[0]) else ():
            session = open_at(optimized, level, device, last_alias=16)
            found = max(error(session, *each) for each in zip(feeds, expected, strict=True))
            assert found <= (EXACT if grower.is_exact and not dtype else NEAR), (level, device)


@pytest.mark.parametrize("seed", BRIEF)
def test_on_the_cpu(seed):
    check(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(len(BRIEF), 150))
def test_at_length(seed):
    check(seed)


@pytest.mark.parametrize("seed", [0, 9, 10, 11, 17, 28])
def test_verify_tells_right_from_wrong(seed, tmp_path):
    grower = Grower(seed)
    model = grower.finished()
    optimized = ck.optimize(model).model
    np.savez(inputs := tmp_path / "inputs.npz", **grower.feed)
    assert verify(model, optimized, "cpu", inputs=inputs).passed
    scale = next(each for each in optimized.graph.initializer if "ck_scale" in each.name)
    scale.raw_data = (onnx.numpy_helper.to_array(scale) * np.float32(1.25)).tobytes()
    assert verify(model, optimized, "cpu", inputs=inputs).verdict == "failed"
