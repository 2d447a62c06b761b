"""What we read from a code object is what the vendors' tools read."""

import re
import subprocess
from dataclasses import replace

import pytest

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.jit.resources import resources
from ckconv_ort.kernels.jit.toolchain import triton_folder
from ckconv_ort.kernels.selection.candidates import configs_for, schedule_of
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.ops import ConvProblem, DType
from support.devices import require_amd_compiler
from support.single_op import window

DENSE = ConvProblem(DType.fp16, 64, 64, 1, window((1, 1)))
DEPTHWISE = replace(DENSE, groups=64)
# 256 sums and as many loaded values for each lane.
SPILLING = {"sm_90": Tile(128, 64, warps=1), "gfx942": Tile(1024, 64, 4, warps=16)}


def build(problem, target, config, folder):
    (binary,) = compile_all([schedule_of(problem, target, config).kernel]).values()
    (folder / "kernel").write_bytes(binary.image)
    return binary


def number(text, label):
    return int(re.search(rf"{label}:\s*(\d+)", text)[1])


@pytest.mark.parametrize("spills", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", SPILLING)
def test_registers_shared_memory_and_spills(name, spills, tmp_path):
    target = find_target(name)
    if target.backend == "hip":
        objdump = require_amd_compiler().objdump
        tool = [objdump.with_name(objdump.name.replace("objdump", "readelf")), "--notes"]
        labels = "vgpr_count", "group_segment_fixed_size", "private_segment_fixed_size"
    else:
        tool = [triton_folder() / "backends/nvidia/bin/cuobjdump", "--dump-resource-usage"]
        labels = "REG", "SHARED", "STACK"
    problem = DEPTHWISE if spills else DENSE
    config = SPILLING[name] if spills else configs_for(DENSE, target)[0]
    binary = build(problem, target, config, tmp_path)
    text = subprocess.check_output([*tool, tmp_path / "kernel"], text=True)
    registers, static, spilled = (number(text, label) for label in labels)

    found = resources(binary)
    assert (found.registers, found.spilled_bytes) == (registers, spilled)
    assert found.shared_bytes == static + binary.shared_bytes
    assert (found.spilled_bytes > 0) == spills
    with pytest.raises(CkConvError, match="cannot read the code object"):
        resources(replace(binary, image=binary.image[:200]))
