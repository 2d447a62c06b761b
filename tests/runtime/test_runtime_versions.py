"""This folder's tests again, on the oldest runtimes that each part supports."""

from pathlib import Path

import pytest
from runtime import outside

HERE = Path(__file__).parent


@pytest.mark.full
def test_the_cpu_ops_on_the_oldest_runtime():
    build = outside.runtime_build("onnxruntime==1.19.2")
    bad_nodes = HERE / "test_bad_nodes.py", HERE / "test_bad_tensor_nodes.py"
    outside.run_tests(*bad_nodes, PYTHONPATH=build)
    outside.run_tests(HERE / "test_tensor_nodes.py", "-k", "not sim", PYTHONPATH=build)
    # That release has no plugin providers, and cannot make a bf16 value from Python.
    possible = "[cpu and not side_by_side and not bfloat16"
    outside.run_tests(HERE / "test_providers.py", "-k", possible, PYTHONPATH=build)


@pytest.mark.full
@pytest.mark.parametrize("version", ["1.24.2", "1.30.0"])
def test_the_plugin_provider(version):
    build = outside.runtime_build(f"onnxruntime=={version}")
    files = ["test_bad_nodes.py", "test_attach.py", "test_providers.py", "test_tensor_nodes.py"]
    outside.run_tests(*(HERE / name for name in files), PYTHONPATH=build)
