import os
from dataclasses import dataclass, replace

import pytest

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.cache import compile_all
from ckconv_ort.kernels.launch import Binary
from ckconv_ort.kernels.pack import build_pack
from ckconv_ort.kernels.select import Use
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.problem import DType, LayoutProblem


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CKCONV_CACHE_DIR", str(tmp_path / "é cache"))
    return tmp_path / "é cache"


@pytest.fixture
def kernel():
    # A local class reaches the workers by value. Each compile gives new bytes.
    @dataclass(frozen=True)
    class Random:
        source: str
        family = "triton"

        def fingerprint(self):
            return self.source

        def compile(self):
            if self.source == "wrong":
                raise CkConvError("it does not compile")
            return Binary(os.urandom(16), "entry", 64, 0)

    return Random("right")


def test_a_kernel_is_compiled_once_for_each_fingerprint(cache, kernel):
    first, other = compile_all([kernel, kernel]), replace(kernel, source="other")
    both = compile_all([kernel, other])
    assert both[kernel] == first[kernel] != both[other]


@pytest.mark.parametrize("name", ["image", "launch.json"])
def test_a_damaged_entry_is_rebuilt(cache, kernel, name):
    first = compile_all([kernel])
    (file,) = cache.glob(f"kernels/*/{name}")
    file.write_bytes(file.read_bytes()[:5])
    rebuilt = compile_all([kernel])
    assert first != rebuilt == compile_all([kernel])
    assert len(rebuilt[kernel].image) == 16


def test_a_failed_compile_is_reported_and_leaves_the_cache_usable(cache, kernel):
    with pytest.raises(CkConvError, match="does not compile"):
        compile_all([replace(kernel, source="wrong")])
    assert not list(cache.glob("kernels/*/image"))
    assert kernel in compile_all([kernel])


def test_a_cache_that_cannot_be_written_is_named(cache, kernel):
    cache.write_text("a file where the folder should be")
    with pytest.raises(CkConvError, match="CKCONV_CACHE_DIR"):
        compile_all([kernel])


def test_a_damaged_pack_is_rebuilt(cache):
    uses, target = [Use(LayoutProblem(DType.fp32, DType.fp16, 8, 2, True))], find_target("sm_90")
    (cubin,) = build_pack(uses, target).glob("*.cubin")
    content = cubin.read_bytes()
    cubin.write_bytes(b"")
    assert build_pack(uses, target) == cubin.parent
    assert cubin.read_bytes() == content
