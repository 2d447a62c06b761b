"""The stand-in runtime's graphs, and what it refuses while a stream is captured."""

import contextlib
import ctypes
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

import pytest
from sim import hip
from sim.hip import GLOBAL, RELAXED, THREAD_LOCAL, HipError, call, capturing, create
from sim.test_hip_calls import SOURCE, new_stream, zeros

in_each_mode = pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])


class KernelNode(ctypes.Structure):
    _fields_ = (
        ("block", c_uint * 3),
        ("extra", c_void_p),
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("arguments", c_void_p),
        ("lds", c_uint),
    )


@contextlib.contextmanager
def refused_and_voiding(error, *capture):
    with (
        pytest.raises(HipError, match="StreamCaptureInvalidated"),
        capturing(*capture),
        pytest.raises(HipError, match=error),
    ):
        yield


def test_captured_work_runs_only_when_its_graph_is_launched():
    stream, array = new_stream(), zeros()
    with capturing(stream, THREAD_LOCAL) as graph:
        call("hipMemsetAsync", array.pointer, 1, c_size_t(4), stream)
    call("hipStreamSynchronize", stream)
    assert not array.read().any()
    hip.run_graph(graph, stream)
    assert array.read()[0] == 0x01010101


def test_a_graph_is_a_chain_of_kernels_with_their_own_arguments():
    x, amount, graph = zeros(), c_int(7), create("hipGraphCreate", 0)
    function = create("hipModuleGetFunction", hip.load(SOURCE).handle, b"add")
    arguments = (c_void_p * 2)(ctypes.addressof(x.pointer), ctypes.addressof(amount))
    kernel = byref(KernelNode((64, 1, 1), None, function, (1, 1, 1), ctypes.addressof(arguments)))
    first = create("hipGraphAddKernelNode", graph, None, c_size_t(0), kernel)
    amount.value = 10
    create("hipGraphAddKernelNode", graph, byref(first), c_size_t(1), kernel)
    for count in 0, 1:
        with pytest.raises(HipError, match="only chains"):
            create("hipGraphAddKernelNode", graph, byref(first), c_size_t(count), kernel)
    hip.run_graph(graph, new_stream())
    assert (x.read() == 17).all()


@in_each_mode
def test_any_capture_forbids_every_thread_the_calls_that_take_no_stream(mode):
    x = zeros()
    for error, forbidden in [
        ("CaptureImplicit", x.read),
        ("CaptureImplicit", lambda: call("hipMemset", x.pointer, 0, x.size)),
        ("CaptureUnsupported", lambda: call("hipDeviceSynchronize")),
    ]:
        with refused_and_voiding(error, new_stream(), mode, True):
            forbidden()


@in_each_mode
def test_a_captured_stream_cannot_be_waited_for(mode):
    with refused_and_voiding("CaptureUnsupported", stream := new_stream(), mode):
        call("hipStreamSynchronize", stream)


@pytest.mark.parametrize(
    ("mode", "on_another_thread", "forbidden_to"),
    [
        (GLOBAL, False, {GLOBAL, THREAD_LOCAL}),
        (GLOBAL, True, {GLOBAL}),
        (THREAD_LOCAL, False, {GLOBAL, THREAD_LOCAL}),
        (THREAD_LOCAL, True, set()),
        (RELAXED, False, set()),
    ],
)
def test_the_modes_decide_who_may_allocate_and_wait(mode, on_another_thread, forbidden_to):
    for threads_mode in GLOBAL, THREAD_LOCAL, RELAXED:
        for unsafe in (
            lambda: call("hipFree", create("hipMalloc", c_size_t(4))),
            lambda: call("hipStreamSynchronize", new_stream()),
        ):
            capture = new_stream(), mode, on_another_thread
            refusal = refused_and_voiding("CaptureUnsupported", *capture)
            before = hip.exchange_capture_mode(threads_mode)
            try:
                with refusal if threads_mode in forbidden_to else capturing(*capture):
                    unsafe()
            finally:
                hip.exchange_capture_mode(before)
