"""A session on the caller's own stream, in the simulator, which runs nothing until it must."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime import foreign, network
from runtime.nodes import counting
from sim import hip

import ckconv_ort as ck
from ckconv_ort.runtime import simulator
from support.devices import require

LAUNCHES = len(network.OUR_OPS) - 1


@pytest.fixture(autouse=True)
def _needs_the_simulator():
    require("sim")


def queue_run(session, stream, seed=0):
    """Queues a write of the input and a run. Gives the input, and the output's tensor."""
    images = network.images(2, seed)
    x, y = foreign.Simulated(images.shape).queue_write(images, stream), foreign.Simulated((2, 8))
    session.run_with_iobinding(ck.bind(session, {"x": x, "y": y}), foreign.no_wait())
    return images, y


@pytest.mark.parametrize("made", [foreign.simulated_stream, ctypes.c_void_p], ids=["own", "null"])
def test_a_run_is_queued_behind_the_callers_work_and_not_awaited(made):
    stream = made()
    session = network.session("sim", foreign.options_for(stream))
    simulator.clear_launch_log()
    with counting() as counts:
        images, y = queue_run(session, stream)
    assert counts.keys() == {"ck_tile", "triton"}
    assert simulator.launch_log() == []
    hip.call("hipStreamSynchronize", stream)
    assert len(simulator.launch_log()) == LAUNCHES
    network.assert_right(y.read(), images)


def test_sessions_on_other_streams_do_not_wait_for_each_other():
    streams = foreign.simulated_stream(), foreign.simulated_stream()
    first, second = (network.session("sim", foreign.options_for(each)) for each in streams)
    plain, x = network.session("sim"), network.images(2, 3)
    simulator.clear_launch_log()
    runs = [queue_run(first, streams[0], 1), queue_run(second, streams[1], 2)]
    hip.call("hipStreamSynchronize", streams[1])
    network.assert_right(plain.run(None, {"x": x})[0], x)
    assert len(simulator.launch_log()) == 2 * LAUNCHES
    hip.call("hipStreamSynchronize", streams[0])
    for images, y in runs:
        network.assert_right(y.read(), images)


def test_arrays_go_in_and_out_from_any_thread():
    session = network.session("sim", foreign.options_for(foreign.simulated_stream()))
    feeds = [network.images(1 + seed % 3, seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], feeds))
    for x, y in zip(feeds, results, strict=True):
        network.assert_right(y, x)


def test_a_copy_outside_a_run_waits_for_the_stream():
    stream = foreign.simulated_stream()
    session, images = network.session("sim", foreign.options_for(stream)), network.images(2)
    x = foreign.Simulated(images.shape).queue_write(images, stream)
    binding = ck.bind(session, {"x": x, "y": foreign.Simulated((2, 8))})
    session.run_with_iobinding(binding, foreign.no_wait())
    network.assert_right(binding.copy_outputs_to_cpu()[0], images)


def test_a_closed_session_has_finished_and_leaves_the_stream_alone():
    stream = foreign.simulated_stream()
    session = network.session("sim", foreign.options_for(stream))
    simulator.clear_launch_log()
    images, y = queue_run(session, stream)
    del session
    assert len(simulator.launch_log()) == LAUNCHES
    hip.call("hipStreamDestroy", stream)
    network.assert_right(y.read(), images)
    network.assert_right(network.session("sim").run(None, {"x": images})[0], images)


@pytest.mark.parametrize(
    ("device", "text", "reason"),
    [
        ("cpu", "0", "the device is the CPU, which has no stream"),
        ("sim", "0x10", "ckconv.stream is '0x10', not a stream's handle"),
        ("sim", "9" * 30, "ckconv.stream is '9+', not a stream's handle"),
        ("sim", "2", "the per-thread stream"),
        ("sim", "4096", "could not use the stream that it was given: .*not a live stream"),
    ],
)
def test_a_bad_stream_is_refused(device, text, reason):
    with pytest.raises(ck.CkConvError, match=reason):
        network.session(device, foreign.options_for(text))
