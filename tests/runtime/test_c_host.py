"""examples/host.cc, built by the command in the manual: the library with no Python."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from runtime import network, outside

from ckconv_ort import get_library_path
from ckconv_ort.base.paths import installed
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.tools.build import build
from support import manual

X = network.images(3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What one would ship, away from the package."""
    folder = tmp_path_factory.mktemp("host")
    (folder / "examples").symlink_to(outside.ROOT / "examples")
    (folder / "include").symlink_to(outside.runtime_headers())
    runtime = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (folder / "lib").mkdir()
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (folder / "lib" / name).symlink_to(runtime)
    (command,) = (line for line in manual.commands("hosts") if line.startswith("c++ "))
    subprocess.run(command, shell=True, check=True, cwd=folder, env=os.environ | {"ORT": folder})
    for library in (get_library_path(), installed("lib/libckconv_sim.so")):
        shutil.copy(library, folder)
    onnx.save(network.rewritten(), folder / "m.ck.onnx")
    return folder


def host(folder, *arguments, data=None):
    command = ["./host", folder / "libckconv_ort.so", "m.ck.onnx", *arguments]
    data = X.tobytes() if data is None else data
    result = subprocess.run(command, cwd=folder, input=data, capture_output=True)
    assert result.returncode in (0, 1), result.stderr
    return result.stderr.decode() if result.returncode else np.frombuffer(result.stdout, np.float32)


def pack_for(folder, target):
    build(folder / "m.ck.onnx", target, folder / target, network.SHAPES)
    return str(folder / target)


def test_the_manuals_commands(folder, device):
    chosen = resolve_device(device)
    on_cpu, on_gpu = (line for line in manual.commands("hosts") if line.startswith("./host "))
    if device == "cpu":
        command = on_cpu
    else:
        command = on_gpu.replace("hip:0 pack", f"{chosen} {pack_for(folder, chosen.target)}")
        # This refusal shows that the nodes go to the plugin.
        assert "absent/manifest.txt" in host(folder, str(chosen), "absent")
    X.tofile(folder / "x.bin")
    subprocess.run(command, shell=True, check=True, cwd=folder)
    network.assert_right(np.fromfile(folder / "y.bin", np.float32).reshape(3, 8), X)


def test_the_cpu_runs_our_ops_and_not_their_fallback(folder, monkeypatch):
    monkeypatch.setenv("CKCONV_CPU_ISA", "no such path")
    assert "CKCONV_CPU_ISA" in host(folder)


def test_a_short_input_is_named(folder):
    assert "no multiple of 512 floats" in host(folder, data=bytes(12))


def test_with_no_gpu_each_driver_says_why(folder):
    if resolve_device("auto").kind != "cpu":
        pytest.skip("a GPU is here")
    assert re.search("found no GPU; hip: .+; cuda: .+", host(folder, "any:0", "pack"))


def test_a_gpu_is_chosen_by_its_index(folder, standin_cuda, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(standin_cuda))
    pack = pack_for(folder, "sm_90")
    assert host(folder, "cuda:0", pack).size == 3 * 8
    assert "is for sm_90, but the device cuda:1 is sm_86" in host(folder, "cuda:1", pack)
    assert "there is no device cuda:2" in host(folder, "cuda:2", pack)
