"""Finding the compiler and CK's headers."""

import shutil
import zipfile

import pytest

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.ck import headers
from ckconv_ort.kernels.toolchain import find_toolchain


def fake_clang(path, version=22, targets="amdgcn", companions="/bin/sh"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'#!/bin/sh\ncase $1 in --version) echo "clang version {version}.0";; '
        f"-print-targets) echo {targets};; *) echo {companions};; esac\n"
    )
    path.chmod(0o755)
    return path


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.delenv("CKCONV_CLANG", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    return tmp_path


def test_rocms_compiler_comes_first(bare_machine):
    fake_clang(bare_machine / "bin/clang++-22")
    rocm = fake_clang(bare_machine / "rocm/llvm/bin/clang++", version=20)
    assert find_toolchain().clang == rocm


def test_the_newest_usable_clang_is_taken(bare_machine):
    fake_clang(bare_machine / "bin/clang++-23", targets="x86")
    fake_clang(bare_machine / "bin/clang++-20")
    newest = fake_clang(bare_machine / "bin/clang++-22")
    assert find_toolchain().clang == newest


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"version": 14}, "not clang 19 or later"),
        ({"targets": "x86"}, "AMDGPU back end"),
        ({"companions": "absent"}, "lacks lld"),
    ],
)
def test_an_unusable_compiler_is_named_with_the_remedy(bare_machine, fault, message):
    fake_clang(bare_machine / "bin/clang++", **fault)
    with pytest.raises(CkConvError, match=f"{message}.*apt-get install"):
        find_toolchain()


def test_a_named_compiler_that_is_absent_is_not_replaced(bare_machine, monkeypatch):
    fake_clang(bare_machine / "bin/clang++")
    monkeypatch.setenv("CKCONV_CLANG", "clang++-99")
    with pytest.raises(CkConvError, match="CKCONV_CLANG names clang"):
        find_toolchain()


def test_a_named_header_folder_is_used_only_if_it_is_the_pinned_one(tmp_path, monkeypatch):
    named = shutil.copytree(headers.ck_headers(), tmp_path / "include")
    monkeypatch.setenv("CKCONV_CK_INCLUDE", str(named))
    assert headers.ck_headers() == named
    (named / "ck_tile/core.hpp").write_text("// another version")
    with pytest.raises(CkConvError, match="does not hold the pinned"):
        headers.ck_headers()


@pytest.fixture
def local_index(tmp_path, monkeypatch):
    """An empty cache, and a pip that looks in one folder alone."""
    monkeypatch.delenv("CKCONV_CK_INCLUDE", raising=False)
    monkeypatch.setenv("CKCONV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return tmp_path


def test_a_failed_download_says_what_to_do(local_index):
    with pytest.raises(CkConvError, match=r"cannot fetch.*CKCONV_CK_INCLUDE"):
        headers.ck_headers()


def test_a_wheel_with_another_hash_is_refused(local_index):
    name, version = headers.REQUIREMENT.split("==")
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(local_index / f"{stem}-py3-none-any.whl", "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    with pytest.raises(CkConvError, match="not the pinned"):
        headers.ck_headers()
    assert headers.present_headers() is None
