"""AMD's own HIP runtime, on a machine that has no AMD GPU."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from runtime import network, outside


@pytest.fixture(scope="module", params=["6.3.3", pytest.param("6.0.2", marks=pytest.mark.full)])
def rocm(request):
    if platform.machine() != "x86_64" or Path("/dev/kfd").exists():
        pytest.skip("it needs x86-64, and no AMD GPU")
    return outside.conda_package(f"hip-runtime-amd =={request.param}")


def test_it_has_every_call_that_we_look_up(rocm):
    ours = set(re.findall(r"CALL\((?:\w+, )?(hip\w+)", outside.DRIVER_ABI.read_text()))
    listing = outside.run("nm", "--dynamic", "--defined-only", rocm / "lib/libamdhip64.so")
    assert len(ours) > 25
    assert ours - set(re.findall(r" (hip\w+)", listing)) == set()


def test_the_user_is_told_that_there_is_no_device(rocm, tmp_path, monkeypatch):
    onnx.save(network.original(), tmp_path / "m.onnx")
    monkeypatch.setenv("ROCM_PATH", str(rocm))
    monkeypatch.setenv("LD_PRELOAD", str(rocm / "lib/libstdc++.so.6"))  # It needs conda's own.
    command = [sys.executable, "-m", "ckconv_ort", "bench", tmp_path / "m.onnx", "--device", "hip"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        2,
        "ckconv: there is no hip device: the driver is installed, but found no GPU\n",
    )
