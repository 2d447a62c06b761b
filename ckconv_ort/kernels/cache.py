"""Compiles kernels in parallel, each once, into the user's cache."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import as_completed
from contextlib import contextmanager
from pathlib import Path

import loky
from filelock import FileLock
from tqdm import tqdm

from ckconv_ort.errors import CkConvError
from ckconv_ort.kernels.launch import Binary, Kernel
from ckconv_ort.paths import cache_dir

# Idle workers are used again only while these variables stay the same.
_SETTINGS = ("CKCONV_", "PATH", "PIP_", "ROCM_")
# Small jobs share one pool of this size, where resizing would start workers again and again.
_LEAST_WORKERS = 4


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


@contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Keeps other processes from building the same cache entry at the same time."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{entry}.lock"):
            yield
    except OSError as error:
        raise CkConvError(
            f"cannot write to the cache ({error}); CKCONV_CACHE_DIR names another folder"
        ) from error


@contextmanager
def publishing(entry: Path) -> Iterator[Path]:
    """A folder to fill, which then becomes `entry` at once, so nobody sees it half written."""
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        yield draft
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)


def compile_all(kernels: Iterable[Kernel]) -> dict[Kernel, Binary]:
    """The binary of each kernel. Progress goes to stderr if any has to be compiled."""
    entries = {k: cache_dir() / "kernels" / digest(k.fingerprint())[:32] for k in set(kernels)}
    binaries = {k: binary for k, entry in entries.items() if (binary := _read(entry))}
    # CK instances take the longest, so they start first.
    missing = sorted(entries.keys() - binaries.keys(), key=lambda k: k.family != "ck_tile")
    if not missing:
        return binaries
    # Processes, since Triton's front end is Python; loky's do not import the caller's script again.
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    workers = min(max(len(missing), _LEAST_WORKERS), loky.cpu_count())
    pool = loky.get_reusable_executor(workers, env=settings)
    jobs = {pool.submit(_compile, kernel, entries[kernel]): kernel for kernel in missing}
    try:
        for job in tqdm(as_completed(jobs), "compiling kernels", len(jobs), unit="kernel"):
            binaries[jobs[job]] = job.result()
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    return binaries


def _read(entry: Path) -> Binary | None:
    """The cached binary, or None if it is absent or damaged."""
    try:
        image = (entry / "image").read_bytes()
        fields = json.loads((entry / "launch.json").read_text())
        binary = Binary(image, fields["entry"], fields["threads"], fields["shared_bytes"])
        return binary if fields["checksum"] == digest(repr(binary)) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _compile(kernel: Kernel, entry: Path) -> Binary:
    with locked(entry):
        if binary := _read(entry):
            return binary
        binary = kernel.compile()
        fields = {
            "entry": binary.entry,
            "threads": binary.threads,
            "shared_bytes": binary.shared_bytes,
            "checksum": digest(repr(binary)),
        }
        with publishing(entry) as draft:
            (draft / "image").write_bytes(binary.image)
            (draft / "launch.json").write_text(json.dumps(fields))
        return binary
