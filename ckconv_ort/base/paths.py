"""Where the package's built files and the user's cache are."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

import ckconv_ort
from ckconv_ort.base.errors import CkConvError

# Nothing can be read or made under it.
_NO_HOME = Path(os.devnull, "no-home-folder")


def installed(relative: str) -> Path:
    """A file or folder that the build put into the package."""
    # An editable install spreads the package over the checkout and site-packages.
    for folder in ckconv_ort.__path__:
        if (path := Path(folder, relative)).exists():
            return path
    raise CkConvError(
        f"ckconv_ort/{relative} is missing: run `pip install .`, then work outside the checkout, "
        "or install it with `pip install -e .`"
    )


def data_dir() -> Path:
    return _in_home(platformdirs.user_data_path)


def usual_cache_dir() -> Path:
    named = os.environ.get("CKCONV_CACHE_DIR")
    return Path(named) if named else _in_home(platformdirs.user_cache_path)


def cache_dir() -> Path:
    """Where new entries go: a temporary folder, if the home folder is missing or read-only."""
    usual = usual_cache_dir()
    return usual if os.environ.get("CKCONV_CACHE_DIR") or _is_writable(usual) else _spare_cache()


def cache_dirs() -> list[Path]:
    """Where entries are looked for. A cache that cannot be written still serves what it holds."""
    try:
        return list(dict.fromkeys([usual_cache_dir(), cache_dir()]))
    except CkConvError:
        return [usual_cache_dir()]


def _in_home(locate: Callable[[str], Path]) -> Path:
    """With no HOME and no account, `~` would be left as a name in the working directory."""
    with contextlib.suppress(RuntimeError):
        if (folder := locate("ckconv-ort")).is_absolute():
            return folder
    return _NO_HOME


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK)


def _spare_cache() -> Path:
    """Native code is loaded from it, so nobody else may have made it or be able to write it."""
    advice = "CKCONV_CACHE_DIR names another folder for the cache"
    try:
        folder = Path(tempfile.gettempdir(), f"ckconv-ort-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise CkConvError(f"no folder can be written ({error}); {advice}") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise CkConvError(
            f"the home folder cannot be written, and {folder} is not yours alone; {advice}"
        )
    return folder
