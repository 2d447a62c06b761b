"""The library in a program that has no Python."""

import re
import subprocess
from pathlib import Path

import onnx
import onnxruntime
import pytest
from runtime import outside
from runtime.nodes import model, node

from ckconv_ort import get_library_path
from ckconv_ort.kernels.pack import build_pack
from ckconv_ort.kernels.select import Use
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.problem import DType, LayoutProblem
from ckconv_ort.runtime.devices import resolve_device

LAYOUT = LayoutProblem(DType.fp32, DType.fp32, 2, 1, True)
TRANSPOSED = ["0", "3", "1", "4", "2", "5"]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    runtime = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (folder / "libonnxruntime.so.1").symlink_to(runtime)
    source = Path(__file__).with_name("host.cc")
    flags = ["-I", outside.runtime_headers(), f"-Wl,-rpath,{folder}", "-o", folder / "host"]
    built = outside.compile_cxx(source, runtime, *flags)
    assert built.returncode == 0, built.stderr
    layout = model([node(LAYOUT, ["x"], "y")], {"x": DType.fp32}, {"y": DType.fp32})
    onnx.save(layout, folder / "model.onnx")

    def run(*arguments):
        command = [folder / "host", get_library_path(), folder / "model.onnx", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_the_cpu(host):
    result = host()
    assert (result.returncode, result.stdout.split()) == (0, TRANSPOSED), result.stderr


def test_the_plugin_finds_the_real_gpus_or_says_why_not(host):
    device = resolve_device("auto")
    if device.kind == "cpu":
        result = host("ckconv", "sim:gfx942", "no pack")
        assert result.returncode == 1
        assert re.search("found no GPU; hip: .+; cuda: .+", result.stderr)
    else:
        result = host("ckconv", str(device), build_pack([Use(LAYOUT)], find_target(device.target)))
        assert (result.returncode, result.stdout.split()) == (0, TRANSPOSED), result.stderr


def test_the_plugin_brings_the_ops_along(host, standin_cuda, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(standin_cuda))
    pack = build_pack([Use(LAYOUT)], find_target("sm_90"))
    assert host("ckconv", "cuda:0", pack).returncode == 0
    # The refusal shows that the node went to the plugin.
    assert "is for sm_90, but the device cuda:1 is sm_86" in host("ckconv", "cuda:1", pack).stderr
