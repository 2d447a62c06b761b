"""Where ROCm is installed. csrc/core/rocm.h seeks HIP in the same folders of the system."""

import contextlib
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

USUAL_PREFIX = Path("/opt/rocm")


def rocm_folders() -> Iterator[Path]:
    """The installations that may exist, from the most preferred."""
    if hip := _hip_of_the_wheels():
        yield hip.parents[1]
    named = os.environ.get("ROCM_PATH")
    for prefix in (Path(named), USUAL_PREFIX) if named else (USUAL_PREFIX,):
        # Up to 7.2 a release is the prefix, or `rocm-7.2.0` beside it. Later ones are inside.
        yield from (prefix, prefix / "core")
        yield from _newest_first(prefix.glob("core-[0-9]*"))
        yield from _newest_first(prefix.parent.glob(f"{prefix.name}-[0-9]*"))


def hip_of_this_python() -> Path | None:
    """The HIP that PyTorch would load here. A process cannot use two, so we take the same."""
    if hip := _hip_of_the_wheels():
        return hip
    torch = importlib.util.find_spec("torch")
    folders = torch.submodule_search_locations or [] if torch else []
    return next((hip for each in folders for hip in Path(each).glob("lib/libamdhip64.so*")), None)


def _hip_of_the_wheels() -> Path | None:
    with contextlib.suppress(ImportError, FileNotFoundError):
        import rocm_sdk

        return Path(rocm_sdk.find_libraries("amdhip64")[0])
    return None


def _newest_first(folders: Iterable[Path]) -> list[Path]:
    return sorted(folders, key=lambda f: [*map(int, re.findall(r"\d+", f.name))], reverse=True)
