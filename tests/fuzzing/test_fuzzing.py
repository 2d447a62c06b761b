"""Random nodes and manifests, under ASan and UBSan. Each must run or be refused.

A run must write all of its output, in the shape that inference gave. CKCONV_FUZZ_SEED picks other
inputs.
"""

import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from fuzzing import manifests, nodes
from fuzzing.runner import Runner
from kernels.vector_paths import runnable_paths
from runtime.outside import ROOT, unavailable

from ckconv_ort import ops
from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.jit.cache import locked

SEED = os.environ.get("CKCONV_FUZZ_SEED", "0")
# The library registers no others there.
ON_THE_CPU = {name for name, op in ops.OPS.items() if op.has_cpu_kernel}
ON_A_GPU = {name for name, op in ops.OPS.items() if op.has_gpu_kernel}

pytestmark = [
    pytest.mark.slow_build,
    pytest.mark.parametrize(
        "scale", [1, pytest.param(15, marks=[pytest.mark.full, pytest.mark.by_hand])]
    ),
]


@pytest.fixture(scope="session")
def program():
    """Built in the checkout, so that the tests' workers and later runs share it."""
    if not (
        cmake := shutil.which("cmake", path=Path(sys.executable).parent) or shutil.which("cmake")
    ):
        unavailable("the fuzzer's build needs cmake")
    with locked(folder := ROOT / "build/fuzzing"):
        subprocess.run([cmake, "-S", Path(__file__).parent, "-B", folder], check=True)
        subprocess.run([cmake, "--build", folder, "--parallel", "4"], check=True)
    return folder / "run_nodes"


def tally(answers):
    """The op types that ran, and those that were refused."""
    print(Counter(answer.split()[0] for _, answer in answers))
    ran = {op_type for op_type, answer in answers if answer.startswith("ran")}
    return ran, {op_type for op_type, answer in answers if answer.startswith("refused")}


@pytest.mark.parametrize("path", runnable_paths())
def test_nodes_on_the_cpu(program, path, scale, tmp_path):
    rng = random.Random(f"{SEED} {path} {scale}")
    with Runner(program, tmp_path, path) as runner:
        chosen = (node for node in nodes.stream(rng, 3000 * scale) if node.op_type in ON_THE_CPU)
        ran, refused = tally([(node.op_type, runner.run(node, rng)) for node in chosen])
    assert ran == refused == ON_THE_CPU


def test_nodes_and_manifests_on_a_gpu(program, scale, tmp_path):
    """No tensor has memory here, so the shapes reach their limits."""
    rng, whole, damaged = random.Random(f"{SEED} {scale}"), [], []
    with Runner(program, tmp_path) as runner:
        for node in (each for each in nodes.stream(rng, 250 * scale) if each.op_type in ON_A_GPU):
            try:
                problem = ops.decode(node.op_type, node.attributes)
                manifest = manifests.write_pack(problem, tmp_path, rng)
            except CkConvError:
                continue
            whole.append((node.op_type, answer := runner.run(node, rng, on_gpu=True)))
            assert "has no kernel for Ck" not in answer, "the two signatures differ"
            for _ in range(30 * answer.startswith("ran")):
                text = manifests.changed(manifest, rng)
                (tmp_path / "manifest.txt").write_text(text, "latin-1")
                damaged.append((node.op_type, runner.run(node, rng, on_gpu=True)))
    ran, refused = tally(damaged)
    assert tally(whole)[0] == ON_A_GPU
    views = {"CkFlatten", "CkReshape", "CkReshapeExact"}  # Those read no pack.
    assert refused == ON_A_GPU - views
    assert ran & refused
