"""`bind`: the caller's own tensors, on the host and in the simulator's memory."""

import gc
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from runtime import foreign, network
from runtime.nodes import counting, model, open_on

import ckconv_ort as ck
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.copies import device_value
from support.devices import require


def identity(element_type):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return open_on(model(nodes, {"x": element_type}, {"y": element_type}))


def test_host_tensors_are_read_and_written_in_place(device):
    session = network.session(device)
    x, y = network.images(2), np.full((2, 8), np.nan, np.float32)
    binding = ck.bind(session, {"x": x, "y": y})
    for seed in range(5):  # Enough for a replay.
        x[...] = network.images(2, seed)
        session.run_with_iobinding(binding)
        network.assert_right(y, x)


@pytest.mark.parametrize("method", ["bind_cpu_input", "bind_input", "bind_ortvalue_input"])
def test_a_sessions_own_binding_reads_a_host_input_on_each_run(device, method):
    session, x = network.session(device), network.images(2)
    arguments = {
        "bind_cpu_input": [x],
        "bind_input": ["cpu", 0, np.float32, x.shape, x.ctypes.data],
        "bind_ortvalue_input": [onnxruntime.OrtValue.ortvalue_from_numpy(x)],
    }
    binding = session.io_binding()
    getattr(binding, method)("x", *arguments[method])
    binding.bind_output("y")
    for seed in (1, 2):
        x[...] = network.images(2, seed)
        session.run_with_iobinding(binding)
        with counting() as counts:
            network.assert_right(binding.copy_outputs_to_cpu()[0], x)
        assert "host_to_device" not in counts
    binding.clear_binding_inputs()
    with pytest.raises(Exception, match=r"(?i)missing|must contain a constructed tensor"):
        session.run_with_iobinding(binding)


def test_a_tensor_on_the_simulator_replaces_a_host_input():
    require("sim")
    session, x, y = network.session("sim"), network.images(2, 1), np.empty((2, 8), np.float32)
    binding = ck.bind(session, {"x": network.images(2), "y": y})
    binding.bind_ortvalue_input("x", device_value(x, resolve_device("sim")))
    session.run_with_iobinding(binding)
    network.assert_right(y, x)


@pytest.mark.parametrize("index", [0, 1])
def test_sim_tensors_are_read_and_written_in_place(index):
    require("sim")
    session = network.session(f"sim:{index}")
    x, y = foreign.Simulated((2, 8, 8, 8), index), foreign.Simulated((2, 8), index)
    binding = ck.bind(session, {"x": x, "y": y})
    for seed in range(2):
        images = network.images(2, seed)
        foreign.hip.call("hipSetDevice", index)
        x.queue_write(images)  # On the default stream, which ours waits for.
        foreign.hip.call("hipSetDevice", 0)
        with counting() as counts:
            session.run_with_iobinding(binding)
        assert counts.keys() == {"ck_tile", "triton", "syncs"}
        network.assert_right(y.read(), images)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "u1", "u2", "?"])
@pytest.mark.parametrize("shape", [(), (2, 1, 3)])
def test_types_and_ranks(dtype, shape):
    x, y = np.ones(shape, dtype), np.zeros(shape, dtype)
    session = identity(helper.np_dtype_to_tensor_dtype(x.dtype))
    session.run_with_iobinding(ck.bind(session, {"x": x, "y": y}))
    np.testing.assert_array_equal(y, x, strict=True)


def test_the_binding_keeps_a_tensor_alive():
    x = np.ones(4, np.float32)
    alive = weakref.ref(x)
    binding = ck.bind(identity(onnx.TensorProto.FLOAT), {"x": x})
    del x
    assert alive() is not None
    del binding
    gc.collect()
    assert alive() is None


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("tensors", "reason"),
    [
        ({"z": X}, "the model has no 'z', only x, y"),
        ({"x": [1.0]}, "'x': a list has no __dlpack__"),
        ({"x": X.T}, "'x': it is not contiguous"),
        ({"y": X[:, ::2]}, "'y': it is not contiguous"),
        ({"x": X.astype(np.complex64)}, "'x': its elements are no floats"),
        ({"x": X.astype(object)}, "'x': DLPack only supports"),
        ({"x": foreign.Tensor(X, 64, 2, 1)}, "'x': it is on cuda:1, and the session on cpu"),
        ({"x": foreign.Tensor(X, 64, 8)}, "'x': it is on a device of DLPack type 8"),
    ],
)
def test_a_bad_tensor_is_refused(tensors, reason):
    with pytest.raises(ck.CkConvError, match=reason):
        ck.bind(identity(onnx.TensorProto.FLOAT), tensors)


@pytest.mark.parametrize("wrong", [{"x": X.astype("f2")}, {"y": X.astype("f2")}, {"y": X[0]}])
def test_a_run_refuses_another_type_or_size(wrong):
    session = identity(onnx.TensorProto.FLOAT)
    binding = ck.bind(session, {"x": X, "y": X.copy()} | wrong)
    with pytest.raises(Exception, match=r"Unexpected (in|out)put data type|(?i:shape)"):
        session.run_with_iobinding(binding)


@pytest.mark.full
def test_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    kinds = torch.utils.dlpack.DLDeviceType
    assert (kinds.kDLCUDA, kinds.kDLROCM) == (foreign.DLPACK_CUDA, foreign.DLPACK_ROCM)

    session = network.session("cpu")
    x, y = torch.from_numpy(network.images(3))[1:], torch.full((2, 8), torch.nan)
    session.run_with_iobinding(ck.bind(session, {"x": x, "y": y}))
    network.assert_right(y.numpy(), x.numpy())

    session = identity(onnx.TensorProto.BFLOAT16)
    x, y = torch.arange(6, dtype=torch.bfloat16), torch.zeros(6, dtype=torch.bfloat16)
    session.run_with_iobinding(ck.bind(session, {"x": x, "y": y}))
    assert torch.equal(x, y)
    with pytest.raises(ck.CkConvError, match=r"'x': .*detach"):
        ck.bind(session, {"x": x.requires_grad_()})


@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorchs_tensors_on_a_gpu(own_stream):
    require("cuda")
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream() if own_stream else torch.cuda.default_stream()
    options = foreign.options_for(stream.cuda_stream) if own_stream else None
    session = network.session("cuda:0", options)
    x, y = torch.zeros(2, 8, 8, 8, device="cuda"), torch.zeros(2, 8, device="cuda")
    binding = ck.bind(session, {"x": x, "y": y})
    for seed in range(6):
        source = torch.from_numpy(images := network.images(2, seed)).cuda()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10_000_000)  # A run that did not wait would read the last input.
            x.copy_(source)
            session.run_with_iobinding(binding, foreign.no_wait())
            network.assert_right(y.cpu().numpy(), images)
