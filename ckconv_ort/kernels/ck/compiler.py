"""Compiles HIP source against the pinned headers, with a clang that has shown that it can."""

import contextlib
import functools
import os
import re
from pathlib import Path

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.paths import cache_dir, cache_dirs, installed
from ckconv_ort.kernels.ck.headers import TREE_SHA256, ck_headers
from ckconv_ort.kernels.ck.precompiled import discard, precompiled
from ckconv_ort.kernels.jit.cache import digest
from ckconv_ort.kernels.jit.compiling import CompileError, code_object_flag, run_compiler
from ckconv_ort.kernels.jit.toolchain import (
    Toolchain,
    UnfitCompilerError,
    find_toolchain,
    triton_folder,
    triton_version,
)
from ckconv_ort.kernels.plan.launch import Kernel
from ckconv_ort.kernels.targets import find_target

_FLAGS = (
    *("-x", "hip", "-std=c++20", "-O3", "--cuda-device-only", "--no-gpu-bundle-output"),
    *("-nogpulib", "--hip-version=7.1.25424", "-Wno-deprecated-attributes", "-Wall", "-Wextra"),
    # Of CK's own, the one that helps. Without it a loop gets a counter for each of its loads.
    *("-mllvm", "--lsr-drop-solution=1"),
    *("--system-header-prefix=ck_tile/", "--system-header-prefix=hip/"),
)
# The result holds the text of its headers too, so it stays valid once they are gone.
_PRECOMPILE = (
    *("-S", "-emit-llvm", "-fpch-instantiate-templates"),
    *("-Xclang", "-emit-pch", "-Xclang", "-fmodules-embed-all-files"),
)
_BLAMES_PRECOMPILED = re.compile(r"precompiled|\.pch\b|in different modules")
# In a precompiled header, these take a function for the host and its twin for the GPU as one.
_CONFUSES_OVERLOADS = re.compile(r"clang version (1\d|20)\.")
OUR_HEADERS = '#include "ck/kernels.h"\n'
# After all of the headers, it goes through the back end and the linker.
_PROBE = """
extern "C" __global__ void probe(float* x) { x[threadIdx.x] = ckconv::op::gelu(x[blockIdx.x]); }
"""


def ck_compiler(target: str) -> Toolchain:
    """The first clang that builds CK Tile for `target`."""
    triton_folder("amd")  # It holds HIP's headers.

    def probe(toolchain: Toolchain) -> None:
        if fault := _probe(toolchain, target):
            raise UnfitCompilerError(f"cannot build CK Tile for {target} ({fault})")

    return find_toolchain(probe)


@functools.cache
def inputs_beside_the_source() -> str:
    wrappers = [header.read_text() for header in sorted(installed("include/ck").glob("*.h"))]
    return digest(repr((wrappers, TREE_SHA256, _FLAGS)))


def fingerprint_of(headers: str, source: str, target: str) -> str:
    return repr((headers, source, inputs_beside_the_source(), target))


def compile_kernel(kernel: Kernel, headers: str, source: str, target: str) -> bytes:
    toolchain = ck_compiler(target)
    try:
        return compile_after(headers, toolchain, source, target)
    except CompileError as cause:
        raise CkConvError(f"{toolchain.clang} failed on {kernel}: {cause}") from None


def compile_after(
    headers: str, toolchain: Toolchain, source: str, target: str, *options: str
) -> bytes:
    """Compiles `source` as if it began with `headers`, which a recent clang reads only once."""
    clang = toolchain.clang
    if _CONFUSES_OVERLOADS.search(toolchain.version):
        return compile_hip(clang, headers + source, target, *options)
    tools = clang, clang.stat().st_mtime, toolchain.version, triton_version()
    inputs = repr((tools, target, headers, inputs_beside_the_source()))
    header = precompiled(inputs, lambda: compile_hip(clang, headers, target, *_PRECOMPILE))
    # Its key has the headers' contents. Clang would go by their dates, where they first lay.
    after = "-include-pch", str(header), "-Xclang", "-fno-validate-pch"
    try:
        return compile_hip(clang, source, target, *after, *options)
    except CompileError as error:
        if not _BLAMES_PRECOMPILED.search(str(error)):
            raise
    # A file that went into it has another size now, as after an upgrade of the C++ library.
    discard(header)
    return compile_hip(clang, headers + source, target, *options)


def compile_hip(clang: Path, source: str, target: str, *options: str) -> bytes:
    ours = installed("include")
    # Only -I goes before the folders of a config file. Clang would move HIP's folder to the end
    # if --rocm-path led to it too, so that names one with no headers.
    command: list[str | Path] = [clang, *_FLAGS, f"--offload-arch={target}", f"--rocm-path={ours}"]
    # CK tells the generation by a list of targets, which lacks the newest.
    command += f"-D__{find_target(target).generation}__=", code_object_flag(find_target(target))
    hip = triton_folder() / "backends/amd/include"
    for folder in (ours, hip, ours / "ck/shim", ck_headers().resolve()):
        command += ["-I", folder]
    return run_compiler([*command, *options], source)


@functools.cache
def _probe(toolchain: Toolchain, target: str) -> str | None:
    """The fault, if any. Only a pass is kept in the cache: the user may mend what failed."""
    tools = toolchain.clang, toolchain.version, triton_version()
    record = Path("probes", digest(repr((tools, target, inputs_beside_the_source())))[:32])
    if any(os.path.exists(cache / record) for cache in cache_dirs()):  # noqa: PTH110
        return None
    try:
        compile_after(OUR_HEADERS, toolchain, _PROBE, target)
    except CompileError as fault:
        if re.search(r"'\w+' file not found|standard C\+\+ header", str(fault)):
            return f"{fault}; it needs the libstdc++-dev package of the newest GCC installed"
        return str(fault)
    with contextlib.suppress(OSError):
        (cache_dir() / record).mkdir(parents=True, exist_ok=True)
    return None
