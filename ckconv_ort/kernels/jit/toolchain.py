"""Finds the tools that build GPU kernels, and says how to install a missing one."""

import functools
import importlib.util
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ckconv_ort.base.errors import MissingToolError
from ckconv_ort.base.notices import say_once
from ckconv_ort.kernels.jit.rocm import rocm_folders

_log = logging.getLogger(__name__)

OLDEST_CLANG = 19
OLDEST_TRITON = (3, 6)
_NEWEST_NAMED_CLANG = 30
_HOW_TO_INSTALL = (
    "install ROCm 6.4 or later, or run `apt-get install clang-22 lld-22 llvm-22 clang-tools-22`, "
    "or set CKCONV_CLANG to a clang++"
)


@dataclass(frozen=True)
class Toolchain:
    clang: Path
    objdump: Path | None  # Only the simulator needs it.
    version: str


class UnfitCompilerError(Exception):
    """Why a compiler is passed over, as the rest of a sentence that starts with its path."""


def triton_folder(backend: str | None = None) -> Path:
    """Where a Triton that serves is installed. It also holds the HIP headers that CK needs."""
    # By its module, since PyTorch's builds of it are distributions with other names.
    spec = importlib.util.find_spec("triton")
    if not (spec and spec.origin):
        raise MissingToolError(
            "building GPU kernels needs Triton: install this package with its extra, "
            "`pip install '.[gpu]'`"
        )
    version = _version_in(folder := Path(spec.origin).parent)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TRITON:
        oldest = ".".join(map(str, OLDEST_TRITON))
        raise MissingToolError(
            f"building GPU kernels needs Triton {oldest} or later, and {folder} has {version}: "
            "upgrade PyTorch if it came with that, or else run `pip install --upgrade triton`"
        )
    if backend and not (folder / "backends" / backend).is_dir():
        raise MissingToolError(f"the Triton in {folder} was built without its {backend} back end")
    return folder


def triton_version(backend: str | None = None) -> str:
    return _version_in(triton_folder(backend))


@functools.cache
def _version_in(triton: Path) -> str:
    # Importing it would take long, and load its LLVM beside the driver's.
    found = re.search(r"__version__ = ['\"](.+)['\"]", (triton / "__init__.py").read_text())
    return found[1] if found else "no version"


def find_toolchain(probe: Callable[[Toolchain], None] = lambda _: None) -> Toolchain:
    """The clang that CKCONV_CLANG names, else ROCm's, else the newest on PATH.

    One for which `probe` raises UnfitCompilerError is passed over.
    """
    refusals: list[str] = []
    for clang in _compilers():
        try:
            probe(toolchain := _examine(clang))
        except UnfitCompilerError as reason:
            refusals.append(f"{clang} {reason}")
            continue
        for refusal in refusals:
            say_once(_log, f"{refusal}, so {clang} compiles the kernels")
        return toolchain
    cause = "; ".join(refusals) or "no compiler for AMD GPUs was found"
    raise MissingToolError(f"{cause}: {_HOW_TO_INSTALL}")


def _compilers() -> Iterator[Path]:
    if named := os.environ.get("CKCONV_CLANG"):
        if not (clang := shutil.which(named)):
            raise MissingToolError(f"CKCONV_CLANG names {named}, which is not a program")
        yield Path(clang)
        return
    names = [
        *(f"{rocm}/{llvm}/bin/clang++" for rocm in rocm_folders() for llvm in ("lib/llvm", "llvm")),
        "amdclang++",
        *(f"clang++-{major}" for major in range(_NEWEST_NAMED_CLANG, OLDEST_CLANG - 1, -1)),
        "clang++",
    ]
    seen = set()
    for clang in filter(None, map(shutil.which, names)):
        if (program := os.path.realpath(clang)) not in seen:
            seen.add(program)
            yield Path(clang)


@functools.cache
def _examine(clang: Path) -> Toolchain:
    def ask(option: str) -> str:
        try:
            return subprocess.check_output([clang, option], text=True, stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            raise UnfitCompilerError(f"fails on {option}") from None

    def companion(name: str) -> Path | None:
        tool = shutil.which(ask(f"-print-prog-name={name}").strip())
        return Path(tool) if tool else None

    version = ask("--version").partition("\n")[0]
    major = re.search(r"clang version (\d+)", version)
    if not major or int(major[1]) < OLDEST_CLANG:
        raise UnfitCompilerError(f"is not clang {OLDEST_CLANG} or later, as in ROCm from 6.4 on")
    if "amdgcn" not in ask("-print-targets"):
        raise UnfitCompilerError("was built without the AMDGPU back end")
    if not companion("lld"):
        raise UnfitCompilerError("lacks lld")
    return Toolchain(clang, companion("llvm-objdump"), version)
