"""Lets NVIDIA's matrix instructions read a left factor as uint8, which Triton cannot ask for."""

from collections.abc import Callable
from typing import Any

from ckconv_ort.base.errors import CkConvError

_SIGNED, _UNSIGNED = ".s32.s8.s8", ".s32.u8.s8"


def stages_hook(*arguments: Any) -> tuple[str, str]:  # noqa: ANN401
    """Triton calls it with its backend and stages, and some versions with nothing for a key."""
    if arguments:
        stages: dict[str, Callable[..., str]] = arguments[1]
        make_ptx = stages["ptx"]
        stages["ptx"] = lambda *given: make_ptx(*given).replace(_SIGNED, _UNSIGNED)
    return _UNSIGNED, _UNSIGNED


def require_unsigned_product(ptx: str, kernel: object) -> None:
    if _UNSIGNED not in ptx or _SIGNED in ptx:
        raise CkConvError(f"{kernel} compiled to code that does not multiply uint8")
