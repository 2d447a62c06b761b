"""No op of ours has several outputs yet, so this builds the library around one that has."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from runtime import outside
from runtime.nodes import model, node

from ckconv_ort import ops
from ckconv_ort.base import paths
from ckconv_ort.kernels.jit.cache import locked
from ckconv_ort.ops.declaration import RESULT, SHAPE, Attribute, Op, Operand
from scripts.generate_op_tables import op_table
from support.devices import require_amd_compiler

SOURCE = Path(__file__).parent / "two_outputs"
FP32, BF16 = ops.DType.fp32, ops.DType.bf16
FORK = Op(
    "CkFork",
    "The mean of each row, and X in another type",
    (SHAPE, Attribute("copy_dtype", ops.DType)),
    outputs=(RESULT, Operand("C", "copy_dtype")),
    zeros_if_empty=True,
)


def build_library(folder):
    cmake = shutil.which("cmake", path=Path(sys.executable).parent) or shutil.which("cmake")
    if not cmake:
        outside.unavailable("this build needs cmake")
    (table := folder / "op_table.cc").write_text(op_table([(FORK, ops.TensorProblem)]))
    subprocess.run([cmake, "-S", SOURCE, "-B", folder, f"-DOP_TABLE={table}"], check=True)
    subprocess.run([cmake, "--build", folder, "--parallel", "4"], check=True)
    shutil.copy(paths.installed("lib/libckconv_sim.so"), folder)


def build_pack(folder):
    """Launches a cast's kernel, which writes the second output, before each of a mean's."""
    mean = ops.ReduceMeanProblem(FP32, (-1, -1), (1,))
    cast = ops.ElementwiseProblem(BF16, (FP32,), ((-1, -1),))
    nodes = [node(mean, ["x"], "mean"), node(cast, ["x"], "copy")]
    onnx.save(model(nodes, {"x": FP32}, {"mean": FP32, "copy": BF16}), source := folder / "m.onnx")
    shutil.rmtree(pack := folder / "pack", ignore_errors=True)
    outside.run(sys.executable, "-m", "ckconv_ort", "build", source, "--target=gfx942", "-o", pack)

    head, *entries = (pack / "manifest.txt").read_text().split("\nop ")
    variants = dict(entry.split("\n", 1) for entry in entries)
    any_cast = variants[ops.signature(cast)].splitlines()[-1]
    copy = re.sub(r"\by\b", "y1", any_cast)
    both = re.sub(r"(?m)^variant.*", rf"\g<0>\n{copy}", variants[ops.signature(mean)])
    (pack / "manifest.txt").write_text(
        f"{head}\nop CkFork;copy_dtype=16;dtype=1;shape=-1,-1\n{both.rstrip()}\n"
    )


@pytest.mark.slow_build
def test_an_op_with_two_outputs_runs_on_the_cpu_and_on_a_gpu():
    require_amd_compiler()
    with locked(folder := outside.ROOT / "build/two-outputs"):
        folder.mkdir(parents=True, exist_ok=True)
        build_library(folder)
        build_pack(folder)
        outside.run_tests(SOURCE / "checks.py", TWO_OUTPUTS=folder)
