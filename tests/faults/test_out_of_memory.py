"""A lack of memory is called that, and never a damaged file."""

import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ckconv_ort as ck
from ckconv_ort.kernels.ck import compiler
from ckconv_ort.runtime.sessions import runtime_errors
from support.graphs import parse

# Each limit is above what the process holds, and short of what the call needs.
UNDER_LIMITS = """
import gc, resource, sys, onnx
from ckconv_ort.cli import main
from ckconv_ort.passes.optimizer import optimize

def leave(megabytes):
    gc.collect()  # What an earlier call left would be freed later, and make room.
    held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + (megabytes << 20), -1))

proto, result = onnx.load("m.onnx"), optimize("m.onnx")
for megabytes in 8, 24:
    for call in lambda: optimize("m.onnx"), lambda: optimize(proto), lambda: result.model:
        leave(megabytes)
        try:
            call()
        except MemoryError as error:
            print(error, file=sys.stderr)
    leave(megabytes)
    assert main(["optimize", "m.onnx", "-o", "out.onnx", "--strict"]) == 2
"""


def convolution(side):
    text = f"(float[1,{side},1] x) => (float[1,{side},1] y) {{ y = Conv(x, w) }}"
    return parse(text, w=np.ones((side, side, 1), np.float32))


def test_reading_parsing_and_encoding(tmp_path):
    onnx.save(convolution(2048), tmp_path / "m.onnx")
    done = subprocess.run(
        [sys.executable, "-c", UNDER_LIMITS],
        cwd=tmp_path,
        env=os.environ | {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "65536"},
        capture_output=True,
        text=True,
    )
    lines = [line.removeprefix("ckconv: ")[:13] for line in done.stderr.splitlines()]
    assert (done.returncode, lines) == (0, ["out of memory"] * 8), done.stderr


def test_a_system_call(tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ck.CkConvError, match=r"^out of memory"):
        ck.optimize(convolution(2)).save(tmp_path / "out.onnx")


def test_the_runtime():
    with pytest.raises(MemoryError, match=r"^out of memory"), runtime_errors("cannot open it"):
        raise RuntimeError("Exception during initialization: std::bad_alloc")


def test_other_faults_keep_their_names(tmp_path):
    try:
        raise MemoryError
    except MemoryError:
        with pytest.raises(ck.CkConvError, match="No such file"):
            ck.optimize(tmp_path / "std::bad_alloc")


@pytest.mark.parametrize("end", ["kill -9 $$", "echo LLVM ERROR: out of memory >&2; exit 1"])
def test_the_compiler(end, tmp_path, monkeypatch):
    (clang := tmp_path / "clang++").write_text(f"#!/bin/sh\n{end}\n")
    clang.chmod(0o755)
    monkeypatch.setattr(compiler, "ck_headers", lambda: tmp_path)
    with pytest.raises(MemoryError, match="ran out of memory"):
        compiler.compile_hip(clang, "", "gfx942")
