"""Page-locked arrays: an APU runs on them in place, and everything else is copied."""

import gc

import numpy as np
import pytest
from onnx import helper
from runtime import network
from runtime.nodes import counting, model

import ckconv_ort as ck
from ckconv_ort.ops import DType
from support.devices import require

APU, CARD = "sim:gfx1103", "sim:gfx942"
X, Y = (2, 8, 8, 8), (2, 8)


@pytest.fixture(autouse=True)
def _simulator():
    require("sim")


def copies_of_a_run(session, binding):
    with counting() as counts:
        session.run_with_iobinding(binding)
    return counts.get("host_to_device", 0), counts.get("device_to_host", 0)


def on(device):
    return lambda shape: ck.pinned_array(shape, device=device)


def misaligned(shape):
    return ck.pinned_array([np.prod(shape) + 1], device=APU)[1:].reshape(shape)


@pytest.mark.parametrize(
    ("device", "array", "copies"),
    [
        (APU, on(APU), (0, 0)),
        (APU, lambda shape: on(APU)((2, *shape))[1], (0, 0)),
        (APU, lambda shape: np.empty(shape, np.float32), (1, 1)),
        (APU, misaligned, (1, 1)),
        (CARD, on(CARD), (1, 1)),
        ("cpu", on("cpu"), (0, 0)),
    ],
    ids=["apu", "a part", "pageable", "misaligned", "discrete", "cpu"],
)
def test_only_an_apu_does_without_copies(device, array, copies):
    session, x, y = network.session(device), array(X), array(Y)
    binding = ck.bind(session, {"x": x, "y": y})
    for seed in range(5):  # Enough for a replay.
        x[...], y[...] = network.images(2, seed), np.nan
        assert copies_of_a_run(session, binding) == copies
        network.assert_right(y, x)


def test_an_output_over_its_input_is_copied():
    session, x = network.session(APU), on(APU)(X)
    x[...] = network.images(2)
    y = x.ravel()[16:32].reshape(Y)
    assert copies_of_a_run(session, ck.bind(session, {"x": x, "y": y})) == (1, 1)
    network.assert_right(y, network.images(2))


def test_nodes_on_the_cpu_read_and_write_pinned_arrays_on_each_run():
    nodes = [helper.make_node("Sin", ["in"], ["x"]), *network.rewritten().graph.node]
    graph = model([], {"in": (DType.fp32, X)}, {"out": (DType.fp32, Y)}).graph
    wrapped = type(network.rewritten())()
    wrapped.CopyFrom(network.rewritten())
    for field, items in {
        "node": [*nodes, helper.make_node("Neg", ["y"], ["out"])],
        "input": graph.input,
        "output": graph.output,
    }.items():
        wrapped.graph.ClearField(field)
        getattr(wrapped.graph, field).extend(items)
    session, x, y = ck.session(wrapped, APU), on(APU)(X), on(APU)(Y)
    binding = ck.bind(session, {"in": x, "out": y})
    for seed in range(2):
        x[...] = network.images(2, seed)
        session.run_with_iobinding(binding)
        network.assert_right(-y, np.sin(x))


def test_the_memory_lasts_as_long_as_a_view_or_a_binding(monkeypatch):
    calls, call = [], ck.runtime.library.call
    monkeypatch.setattr(ck.runtime.library, "call", lambda *a: (calls.append(a[0]), call(*a)))
    session, y = network.session(APU), np.empty(Y, np.float32)
    gc.collect()
    calls.clear()
    x = on(APU)((3, *X))[2]
    x[...] = network.images(2)
    binding = ck.bind(session, {"x": x, "y": y})
    del x
    gc.collect()
    session.run_with_iobinding(binding)
    network.assert_right(y, network.images(2))
    assert "ckconvFreePinned" not in calls
    del binding
    gc.collect()
    assert calls.count("ckconvFreePinned") == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((2, -1), np.float32, "no array of the shape"),
        ((2**40, 2**40), np.float32, "no array of the shape"),
        ((2,), object, "no array of the shape"),
        ((2**50,), np.float32, "could not allocate page-locked memory"),
    ],
)
def test_an_impossible_array_is_refused(shape, dtype, cause):
    with pytest.raises(ck.CkConvError, match=cause):
        ck.pinned_array(shape, dtype, APU)
