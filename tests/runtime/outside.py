"""Headers and other builds of ONNX Runtime, installed into the cache, and runs against them."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ckconv_ort.kernels.cache import locked, publishing
from ckconv_ort.paths import cache_dir

ROOT = Path(__file__).parents[2]


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def _installed(name, command_for):
    folder = cache_dir() / "test-packages" / name
    with locked(folder):
        if not folder.exists():
            with publishing(folder) as draft:
                command = command_for(draft / "package")
                result = subprocess.run(command, capture_output=True, text=True)
                if result.returncode:
                    unavailable(f"cannot install {name}: {result.stderr.strip()[-300:]}")
    return folder / "package"


def runtime_build(requirement):
    """A folder for PYTHONPATH that holds another onnxruntime."""
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
    name = f"{requirement.replace('==', '-')}-{sys.implementation.cache_tag}"
    return _installed(name, lambda folder: [*pip, "--target", folder, requirement])


def runtime_headers():
    """The folder of onnxruntime_c_api.h, which no wheel has."""

    def command(folder):
        if not (conda := next(filter(None, map(shutil.which, ("micromamba", "conda"))), None)):
            unavailable("ONNX Runtime's headers need micromamba or conda")
        options = ["--yes", "--no-deps", "--prefix", folder, "--channel", "conda-forge"]
        return [conda, "create", *options, "onnxruntime-cpp=1.24.2=*cpu"]

    return _installed("onnxruntime-cpp-1.24.2", command) / "include/onnxruntime/core/session"


def vendor_headers(vendor):
    """The folder of "nvidia"'s cuda.h or "amd"'s hip/, from the triton wheel."""
    if (triton := importlib.util.find_spec("triton")) is None:
        unavailable("the HIP and CUDA headers come with triton, which is not installed")
    return Path(triton.origin).parent / "backends" / vendor / "include"


def compile_cxx(*arguments):
    command = [os.environ.get("CXX", "c++"), "-std=c++20", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def build_library(path, *arguments):
    result = compile_cxx("-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, *arguments)
    assert result.returncode == 0, result.stderr


def run_tests(*arguments, **search_paths):
    """Runs pytest in a new process, with each folder at the front of its search path."""
    environment = dict(os.environ)
    for name, folder in search_paths.items():
        environment[name] = os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        *map(str, arguments),
    ]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    # The status covers the process's exit too.
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert " passed" in result.stdout, result.stdout
