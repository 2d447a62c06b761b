"""A machine as a user may have it, made of folders and variables, and programs run on it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from runtime import outside

from ckconv_ort.base import paths
from ckconv_ort.kernels.jit.toolchain import triton_folder

# What the test cannot make in /dev and /opt, it makes in its own folder.
_START = """
import sys
from pathlib import Path
from ckconv_ort.kernels.jit import rocm
from ckconv_ort.runtime import choice
rocm.USUAL_PREFIX = Path("opt/rocm").absolute()
choice.DEVICE_FILES.update(hip=Path("dev/kfd"), cuda=Path("dev/nvidiactl"))
"""
_COMMAND = "from ckconv_ort.cli import main; sys.exit(main(sys.argv[1:]))"


def build_hip(folder):
    simulator = paths.installed("lib/libckconv_sim.so")
    outside.build_library(
        library := folder / "libamdhip64.so.7",
        *("-D__HIP_PLATFORM_AMD__", "-I", outside.vendor_headers("amd")),
        Path(__file__).with_name("libamdhip64.cc"),
        *("-Wl,--no-as-needed", simulator, f"-Wl,-rpath,{simulator.parent}"),
    )
    return library


class Machine:
    def __init__(self, folder, hip, cuda):
        self.folder, self._hip, self._cuda, self._start = folder, hip, cuda, _START
        self.packages = folder / "packages"
        self.packages.mkdir()
        self.variables = {
            "ROCM_PATH": folder / "opt/rocm",
            "PYTHONPATH": os.pathsep.join([str(self.packages), os.environ.get("PYTHONPATH", "")]),
            "CKCONV_CLANG": "",
            "STANDIN_GPUS": "",
        }

    def write(self, name, text=""):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def add_amd_gpus(self, gpus, hip="opt/rocm/lib/libamdhip64.so.7"):
        self.variables["STANDIN_GPUS"] = gpus
        self.write("dev/kfd")
        if hip:
            shutil.copy(self._hip, self.write(hip))

    def add_nvidia_gpus(self, capability):
        self.variables |= {"LD_LIBRARY_PATH": self._cuda, "STANDIN_CAPABILITY": capability}

    def add_program(self, name, script):
        (program := self.write(name, f"#!/bin/sh\n{script}\n")).chmod(0o755)
        return program

    def add_triton(self, distribution, version=None):
        """It hides this Python's. With no version it is the real one, under another name."""
        if version is None:
            (self.packages / "triton").symlink_to(triton_folder())
        else:
            self.write("packages/triton/__init__.py", f"__version__ = '{version}'\n")
        information = f"packages/{distribution.replace('-', '_')}-3.6.0.dist-info"
        self.write(f"{information}/METADATA", f"Name: {distribution}\nVersion: 3.6.0\n")
        self.write(f"{information}/RECORD", "triton/__init__.py,,\n")
        self._start += """
import importlib.metadata
every = importlib.metadata.Distribution.discover
importlib.metadata.Distribution.discover = lambda **k: (d for d in every(**k) if d.name != "triton")
"""

    def remove_triton(self):
        self._start += 'sys.modules["triton"] = None\n'

    def empty_the_cache(self):
        self.variables["CKCONV_CACHE_DIR"] = self.folder / "cache"

    def python(self, code, *arguments):
        command = [sys.executable, "-c", self._start + code, *map(str, arguments)]
        variables = os.environ | {name: str(value) for name, value in self.variables.items()}
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )

    def ckconv(self, *arguments):
        return self.python(_COMMAND, *arguments)
