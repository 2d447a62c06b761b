"""Where the package's built files and the user's cache are."""

import os
from pathlib import Path

import platformdirs

import ckconv_ort
from ckconv_ort.errors import CkConvError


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


def cache_dir() -> Path:
    return Path(os.environ.get("CKCONV_CACHE_DIR") or platformdirs.user_cache_dir("ckconv-ort"))
