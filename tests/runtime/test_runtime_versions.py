"""This folder's tests again on older runtimes, and what one that is too old is told."""

import sys
from pathlib import Path

import pytest
from runtime import outside

from ckconv_ort import get_library_path

pytestmark = pytest.mark.full
HERE = Path(__file__).parent


@pytest.mark.parametrize("version", ["1.19.2", "1.22.1"])
@pytest.mark.long
def test_the_cpu_ops(version):
    build = outside.runtime_build(f"onnxruntime=={version}")
    bad_nodes = HERE / "test_bad_nodes.py", HERE / "test_bad_tensor_nodes.py"
    outside.run_tests(*bad_nodes, PYTHONPATH=build)
    files = HERE / "test_tensor_nodes.py", HERE / "test_binding.py"
    outside.run_tests(*files, "-k", "not (sim or cuda or hip)", PYTHONPATH=build)
    # Those releases have no plugin providers, and cannot make a bf16 value from Python.
    possible = "[cpu and not side_by_side and not bfloat16"
    outside.run_tests(HERE / "test_providers.py", "-k", possible, PYTHONPATH=build)


@pytest.mark.parametrize("version", ["1.24.2", "1.30.0"])
@pytest.mark.long
def test_the_plugin_provider(version):
    build = outside.runtime_build(f"onnxruntime=={version}")
    names = ["bad_nodes", "attach", "providers", "tensor_nodes", "binding", "streams"]
    names += ["plugin_rules", "patching"]
    outside.run_tests(*(HERE / f"test_{name}.py" for name in names), PYTHONPATH=build)


@pytest.mark.parametrize(
    ("requirements", "call", "message"),
    [
        (
            ["onnxruntime==1.18.1", "numpy<2"],
            "ort.SessionOptions().register_custom_ops_library(library)",
            "needs ONNX Runtime 1.19 or later, not 1.18.1",
        ),
        (
            ["onnxruntime==1.23.2"],
            "ort.register_execution_provider_library('ckconv.sim', library)",
            "needs ONNX Runtime 1.24 or later, not 1.23.2",
        ),
    ],
    ids=["custom ops", "plugin"],
)
def test_the_library_names_a_runtime_that_is_too_old(requirements, call, message):
    script = f"""
import onnxruntime as ort
library = {get_library_path()!r}
try:
    {call}
except Exception as error:
    print(error)
"""
    build = outside.runtime_build(*requirements)
    assert message in outside.run(sys.executable, "-c", script, PYTHONPATH=build)


@pytest.mark.parametrize("version", ["1.19.2", "1.24.2"])
def test_the_fallbacks_of_quantized_ops(version):
    build = outside.runtime_build(f"onnxruntime=={version}")
    graphs = HERE.parent / "passes/test_quantized_graphs.py"
    outside.run_tests(f"{graphs}::test_floats_may_follow_without_the_library", PYTHONPATH=build)
