"""What a server needs of a session: many threads, many runs, and errors that it outlives."""

import functools
import itertools
import random
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from faults.memory import device_bytes, host_bytes
from runtime.nodes import counting, model, node, open_on, quiet_options

import ckconv_ort as ck
from ckconv_ort.ops import DType, LayoutProblem, ResizeProblem
from support.devices import require
from support.graphs import noise, parse, relative_error, run

F32 = DType.fp32
LAYOUT = model(
    [node(LayoutProblem(F32, F32, 8, 2, True), ["x"], "y")],
    {"x": (F32, ["n", 8, 3, 3])},
    {"y": (F32, ["n", 3, 3, 8])},
)


@functools.cache
def network():
    """An original and its optimized form, for any batch and image."""
    text = """(float[n,8,h,w] x) => (float[n,8,h,w] y, float[n,8,1,1] mean) {
        c = Conv <pads=[1,1,1,1]> (x, dense)  r = Relu(c)
        d = Conv <pads=[1,1,1,1], group=8> (r, depthwise)
        mean = GlobalAveragePool(d)  y = Mul(d, mean) }"""
    original = parse(text, dense=(8, 8, 3, 3), depthwise=(8, 1, 3, 3))
    return original, ck.optimize(original, strict=True).model


def feeds(batches, sides):
    return [{"x": noise(n, 8, h, w)} for n, h, w in itertools.product(batches, sides, sides)]


@pytest.mark.parametrize("split_k", ["auto", "4"])
def test_eight_threads_give_the_bits_of_one(device, split_k):
    """All of a pack's runs share the memory for the partial sums of a split reduction.

    The wide layer makes the CPU transform its weights in the first run that needs them.
    """
    text = """(float[n,8,h,w] x) => (float[n,48,h,w] y) {
        wide = Concat <axis=1> (x, x, x, x, x, x)
        y = ConvTranspose <pads=[1,1,1,1]> (wide, dense) }"""
    original = network()[0] if split_k == "auto" else parse(text, dense=(48, 48, 3, 3))
    options = quiet_options(aliases=True)
    options.intra_op_num_threads = 4
    options.add_session_config_entry("ckconv.split_k", split_k)
    session = ck.session(ck.optimize(original, strict=True).model, device, options)
    inputs, start = feeds((0, 1, 3), (1, 6, 19)), threading.Barrier(8)

    def work(seed):
        order = random.Random(seed).sample(range(len(inputs)), len(inputs))
        start.wait()
        return [(index, session.run(None, inputs[index])) for index in order]

    # The threads go first, so that they also meet in what is set up on first use.
    with ThreadPoolExecutor(8) as pool:
        results = list(itertools.chain(*pool.map(work, range(8))))
    alone = [session.run(None, feed) for feed in inputs]
    assert relative_error(alone[-1][0], run(original, inputs[-1])[0]) < 1e-4
    for index, outputs in results:
        for actual, expected in zip(outputs, alone[index], strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def growth(device, step, warm_up, count):
    """The bytes that a step adds on the host and on the device, in the median tenth of the steps.

    A leak shows in every tenth, while Python's own tables grow now and then.
    """
    onnxruntime.disable_telemetry_events()  # In 1.30 they queue up, by 7 KB for each session.
    for index in range(warm_up):
        step(index)
    levels = [(host_bytes(), device_bytes(device))]
    for tenth in np.split(np.arange(count), 10):
        for index in tenth:
            step(warm_up + index)
        levels.append((host_bytes(), device_bytes(device)))
    added = np.diff(levels, axis=0)
    print(f"{device}: host {added[:, 0]}, device {added[:, 1]}")
    assert added[:, 0].sum() < 8 << 20
    return np.median(added, axis=0) / (count / 10)


@pytest.mark.device_memory
def test_memory_is_flat_over_10000_runs(device):
    session = ck.session(network()[1], device, quiet_options(aliases=True))
    inputs, rng = feeds((1, 2), range(1, 8)), random.Random(0)

    def step(index):
        session.run(None, inputs[index] if index < len(inputs) else rng.choice(inputs))

    with counting() as counts:
        host, on_device = growth(device, step, 1000, 10_000)
    assert ("cpu" in counts) == (device == "cpu")
    assert host < 8  # The smallest block of the heap takes 32.
    assert on_device == 0


def check_200_sessions(device, onnx_model):
    inputs = feeds((1, 2), (3,))

    def step(index):
        ck.session(onnx_model, device, quiet_options(aliases=True)).run(None, inputs[index % 2])

    host, on_device = growth(device, step, 20, 200)
    assert host < 1024  # The runtime and the allocator's caches keep a few hundred bytes.
    assert on_device == 0


@pytest.mark.device_memory
def test_memory_is_flat_over_200_sessions(device):
    """The simulator disassembles each kernel in each session, so here it gets just one."""
    check_200_sessions(device, LAYOUT if device == "sim" else network()[1])


@pytest.mark.full
def test_memory_is_flat_over_200_simulated_networks():
    require("sim")
    check_200_sessions("sim", network()[1])


def test_running_out_of_memory_is_an_error_that_the_session_outlives(device):
    resize = ResizeProblem(F32, (1, -1, -1, 1), "nearest", "asymmetric", "floor")
    inputs = {"x": (F32, [1, "h", "w", 1]), "sizes": (7, [4])}
    session = ck.session(
        model([node(resize, list(inputs), "y")], inputs, {"y": F32}), device, quiet_options()
    )

    def resized(side):
        return session.run(None, {"x": noise(1, 1, 1, 1), "sizes": np.int64([1, side, side, 1])})[0]

    for _ in range(2):
        with pytest.raises(Exception, match=r"y_node.*(out of memory|[Aa]llocat)"):
            resized(2**23)  # 256 TiB, which no address space holds.
        np.testing.assert_array_equal(resized(2), np.full((1, 2, 2, 1), noise(1, 1, 1, 1).item()))


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (" null null", "", "could not launch a kernel"),
        (r"y@\d+", "null", "illegal memory access"),
        ("launch", "scratch 281474976710656\nlaunch", "scratch memory: out of memory"),
    ],
)
def test_a_failed_launch_is_an_error_that_the_session_outlives(
    pattern, replacement, cause, tmp_path
):
    """On the simulator alone: a real driver ends the process's use of a GPU after a bad access."""
    require("sim")
    options = ck.session(LAYOUT, "sim").get_session_options()
    pack = shutil.copytree(options.get_session_config_entry("ckconv.pack"), tmp_path / "pack")
    head, variant, rest = (pack / "manifest.txt").read_text().partition("variant")
    faulty = re.sub(pattern, replacement, rest.splitlines()[1])
    (pack / "manifest.txt").write_text(f"{head}variant batch=2\n{faulty}\n{variant}{rest}")
    session, x = open_on(LAYOUT, "sim", pack), noise(2, 8, 3, 3)
    for _ in range(2):
        with pytest.raises(Exception, match=cause):
            session.run(None, {"x": x})
        (y,) = session.run(None, {"x": x[:1]})
        np.testing.assert_array_equal(y, x[:1].transpose(0, 2, 3, 1))
