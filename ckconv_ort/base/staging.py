"""Hidden folders in which files are drafted, and the clearing of those that a killed save left.

A folder's save is alive for as long as it holds the lock in it, which the kernel frees on a kill.
"""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

IN_USE = "in-use"
"""The name of a file that keeps its folder, as the target reads from there until it is replaced."""

_NAME = re.compile(r"\.ckconv-[0-9a-f]{16}-[0-9a-f]{16}\.partial")
_LOCK = "lock"


def is_staging(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """A new folder beside `target`, from which a rename puts a file in place at once."""
    clear_leftovers(target.parent)
    while True:
        folder = target.with_name(f"{_prefix(target)}{secrets.token_hex(8)}.partial")
        with ExitStack() as held:
            try:
                folder.mkdir()
                if _claim(folder, held):
                    yield folder
                    return
            finally:
                if not os.path.lexists(folder / IN_USE):
                    held.close()  # NFS keeps a file that is open, and so its folder.
                    shutil.rmtree(folder, ignore_errors=True)


def _claim(folder: Path, held: ExitStack) -> bool:
    """False if another save has taken the folder for a leftover, before it was locked."""
    try:
        lock = held.enter_context((folder / _LOCK).open("ab"))
    except FileNotFoundError:
        return False
    _wait_for(lock.fileno())
    return (folder / _LOCK).exists()


def clear_leftovers(folder: Path, replaced: Path | None = None) -> None:
    """Those in use go only once their target has been `replaced`."""
    # Links come last, since they go only if their folder has.
    for left in sorted(filter(is_staging, folder.glob(".ckconv-*")), key=Path.is_symlink):
        with suppress(OSError):  # Its save is alive, or it is another user's.
            if not left.is_symlink():
                _clear(left, replaced is not None and left.name.startswith(_prefix(replaced)))
            elif not left.exists():
                left.unlink()


def _clear(left: Path, is_outdated: bool) -> None:
    with os.fdopen(os.open(left / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if is_outdated or not (left / IN_USE).exists():
            shutil.rmtree(left)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """For renames that belong together, so that those of two saves do not mix."""
    with ExitStack() as held:
        with suppress(PermissionError):  # A drop box can be written, but not opened.
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            _wait_for(descriptor)
        yield


def _wait_for(descriptor: int) -> None:
    # Some network file systems have no locks. Saving works there, and nothing is ever cleared.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _prefix(target: Path) -> str:
    return f".ckconv-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
