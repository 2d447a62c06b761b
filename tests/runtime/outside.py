"""Headers, other runtimes and other packages, installed into the cache, and runs against them."""

import contextlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ckconv_ort.base.paths import cache_dir
from ckconv_ort.kernels.jit.cache import locked, publishing
from support.devices import require_amd_compiler

ROOT = Path(__file__).parents[2]
DRIVER_ABI = ROOT / "csrc/gpu/driver_abi.h"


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


def _from_pip(requirements, *options):
    name = re.sub(r"[^\w.]+", "-", " ".join([*requirements, sys.implementation.cache_tag]))
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", *options]
    return _installed(name, lambda folder: [*pip, "--target", folder, *requirements])


def runtime_build(*requirements):
    """A folder for PYTHONPATH that holds another onnxruntime."""
    return _from_pip(requirements, "--no-deps", "--only-binary=:all:")


def with_dependencies(requirement):
    """A folder for PYTHONPATH."""
    return _from_pip([requirement])


def conda_package(requirement, *options):
    """The prefix of a package from conda-forge."""
    command = [sys.executable, ROOT / "scripts/conda_install.py", *options, requirement]
    return _installed(
        "-".join(re.split("[ =]+", requirement)[:2]), lambda folder: [*command, folder]
    )


def clang_from_conda(major):
    """Its package has no linker and no disassembler, so it gets those of the machine's clang."""
    folder = conda_package(f"clangxx={major}") / "bin"
    system = require_amd_compiler().objdump.resolve().parent
    for tool in ("lld", "ld.lld", "llvm-objdump"):
        with contextlib.suppress(FileExistsError):
            (folder / tool).symlink_to(system / tool)
    # Clang 19's options name the folder that it was installed in, which has moved since.
    for options in folder.glob("*.cfg"):
        text, count = re.subn(r"/\S*/draft/package", "<CFGDIR>/..", options.read_text())
        if count:
            options.write_text(text)
    return folder / "clang++"


def runtime_headers():
    """The folder of onnxruntime_c_api.h, which no wheel has."""
    prefix = conda_package("onnxruntime-cpp ==1.24.2 *cpu", "--no-deps")
    return prefix / "include/onnxruntime/core/session"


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


def run(*command, **search_paths):
    """The output of a command that must succeed, with each folder at the front of its path."""
    environment = dict(os.environ)
    for name, folder in search_paths.items():
        environment[name] = os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    # The status covers the process's exit too.
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    return result.stdout


def run_tests(*arguments, **search_paths):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    output = run(sys.executable, "-m", "pytest", *options, *map(str, arguments), **search_paths)
    assert " passed" in output, output
