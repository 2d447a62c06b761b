"""A kernel that runs off a tensor faults, even where the next bytes are the session's own."""

import numpy as np
import pytest
from runtime.nodes import counting, model, node, open_on
from sim.hip import compile_kernels

from ckconv_ort import ops
from ckconv_ort.ops import DType, LayoutProblem
from ckconv_ort.runtime import simulator

CHANNELS, NODES = 64, 8
PROBLEM = LayoutProblem(DType.fp32, DType.fp32, CHANNELS, 0, True)
TENSORS = ["x", "y", "scratch"]

# The first elements of x are orders, which each node hands on: how many nodes to pass first, and
# which tensor to touch where. The fourth gathers how far into its allocation each input starts.
SOURCE = """
KERNEL touch(GLOBAL volatile int* x, GLOBAL volatile int* y, GLOBAL volatile int* scratch) {
  const int countdown = x[0], which = x[1], index = x[2];
  if (countdown == 0 && which == 0) (void)x[index];
  if (countdown == 0 && which > 0) (which == 1 ? y : scratch)[index] = 0;
  y[0] = countdown - 1, y[1] = which, y[2] = index, y[3] = x[3] | (uint64(x) & 0xffffff);
}
"""
MANIFEST = f"""ckconv-pack 1
target gfx942
kernel k0 triton touch.hsaco touch 1 0
op {ops.signature(PROBLEM)}
variant
scratch batch*{4 * CHANNELS}
launch k0 1 1 1 x@4 y@4 scratch@4
"""


@pytest.fixture
def open_chain(tmp_path):
    (tmp_path / "touch.hsaco").write_bytes(compile_kernels(SOURCE))
    (tmp_path / "manifest.txt").write_text(MANIFEST)
    simulator.use_the_compilers_disassembler()
    nodes = [node(PROBLEM, [f"t{index}"], f"t{index + 1}") for index in range(NODES)]
    kind = (DType.fp32, ["n", CHANNELS])
    return lambda: open_on(model(nodes, {"t0": kind}, {f"t{NODES}": kind}), "sim", tmp_path)


def touch(session, batch, tensor, index):
    """Does so in a node in the middle. Returns whether any tensor lay inside a larger block."""
    orders = np.zeros((batch, CHANNELS), np.int32)
    orders[:, :3] = NODES // 2, TENSORS.index(tensor), index
    (result,) = session.run(None, {"t0": orders.view(np.float32)})
    return result.view(np.int32)[0, 3] != 0


def assert_ends_at(session, batch, tensor, images=None):
    elements = (images or batch) * CHANNELS
    touch(session, batch, tensor, elements - 1)
    for index in (elements, -1):
        message = f"4 bytes at offset {4 * index} of the tensor {tensor}, which has {4 * elements} "
        with pytest.raises(Exception, match=f"kernel touch, .*{message}"):
            touch(session, batch, tensor, index)


@pytest.mark.parametrize("tensor", ["x", "y"])
def test_in_the_runtimes_memory_pattern(tensor, open_chain):
    session = open_chain()
    touch(session, 2, tensor, 5)
    assert touch(session, 2, tensor, 5)
    assert_ends_at(session, 2, tensor)


@pytest.mark.parametrize("tensor", TENSORS)
def test_in_a_block_that_a_larger_run_left(tensor, open_chain):
    session = open_chain()
    touch(session, 3, tensor, 3 * CHANNELS - 1)
    assert_ends_at(session, 2, tensor)


def test_in_a_replayed_graph(open_chain):
    session = open_chain()
    for _ in range(8):
        with counting() as counts:
            touch(session, 2, "y", 5)
    assert counts["graphs"] > 0
    assert_ends_at(session, 2, "y")


@pytest.mark.parametrize("tensor", ["x", "y"])
def test_from_one_piece_of_a_batch_into_the_next(tensor, open_chain, monkeypatch):
    monkeypatch.setenv("CKCONV_MAX_TENSOR_BYTES", str(2 * 4 * CHANNELS))
    assert_ends_at(open_chain(), 4, tensor, images=2)
