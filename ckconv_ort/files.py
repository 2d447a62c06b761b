"""Writing a file so that a failure or an interrupt leaves the earlier one whole."""

import os
import tempfile
from pathlib import Path

from ckconv_ort.errors import CkConvError


def write_text(path: Path, text: str) -> None:
    """A link stays, and its target is written. Raises OSError, which the caller words."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise CkConvError(f"cannot write {path}: it is not a regular file")
    with tempfile.TemporaryDirectory(prefix=".ckconv-", dir=target.parent) as staging:
        draft = Path(staging, "draft")
        draft.write_text(text, "utf-8")
        flush_to_disk(draft)
        draft.replace(target)


def flush_to_disk(path: Path) -> None:
    """A network file system may report a full disk only now, and a crash would lose the data."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def utf8_name(path: str | os.PathLike[str]) -> str:
    """For ONNX and its runtime, which hold a path as text."""
    try:
        return os.fspath(path).encode().decode()
    except UnicodeEncodeError:
        raise CkConvError(f"ONNX needs paths in UTF-8, and {os.fsencode(path)!r} is not") from None
