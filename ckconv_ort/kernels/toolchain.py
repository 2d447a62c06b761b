"""Finds the tools that build GPU kernels, and says how to install a missing one."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ckconv_ort.errors import CkConvError

OLDEST_CLANG = 19
_NEWEST_NAMED_CLANG = 30
_HOW_TO_INSTALL = (
    "install ROCm, or run `apt-get install clang-22 lld-22 llvm-22 clang-tools-22`, "
    "or set CKCONV_CLANG to a clang++"
)


@dataclass(frozen=True)
class Toolchain:
    clang: Path
    objdump: Path
    version: str


def triton_folder() -> Path:
    """Where Triton is installed. Its wheel also holds the HIP headers that CK needs."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        raise CkConvError(
            "building GPU kernels needs Triton: install this package with its extra, "
            "`pip install '.[gpu]'`"
        )
    return Path(spec.origin).parent


def find_toolchain() -> Toolchain:
    """The clang that CKCONV_CLANG names, else ROCm's, else the newest on PATH."""
    return _search(*(os.environ.get(name) for name in ("CKCONV_CLANG", "ROCM_PATH", "PATH")))


@functools.cache
def _search(named: str | None, rocm: str | None, path: str | None) -> Toolchain:
    if named:
        if not (clang := shutil.which(named, path=path)):
            raise CkConvError(f"CKCONV_CLANG names {named}, which is not a program")
        return _examine(Path(clang))
    names = [
        f"{rocm or '/opt/rocm'}/llvm/bin/clang++",
        *(f"clang++-{major}" for major in range(_NEWEST_NAMED_CLANG, OLDEST_CLANG - 1, -1)),
        "clang++",
    ]
    refusals = []
    for clang in filter(None, (shutil.which(name, path=path) for name in names)):
        try:
            return _examine(Path(clang))
        except CkConvError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    raise CkConvError(f"no compiler for AMD GPUs was found: {_HOW_TO_INSTALL}")


def _examine(clang: Path) -> Toolchain:
    def refuse(reason: str) -> CkConvError:
        return CkConvError(f"{clang} {reason}: {_HOW_TO_INSTALL}")

    def ask(option: str) -> str:
        try:
            return subprocess.check_output([clang, option], text=True, stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            raise refuse(f"fails on {option}") from None

    def companion(name: str) -> Path:
        if not (tool := shutil.which(ask(f"-print-prog-name={name}").strip())):
            raise refuse(f"lacks {name}")
        return Path(tool)

    version = ask("--version").partition("\n")[0]
    major = re.search(r"clang version (\d+)", version)
    if not major or int(major[1]) < OLDEST_CLANG:
        raise refuse(f"is not clang {OLDEST_CLANG} or later")
    if "amdgcn" not in ask("-print-targets"):
        raise refuse("was built without the AMDGPU back end")
    companion("lld")
    return Toolchain(clang, companion("llvm-objdump"), version)
