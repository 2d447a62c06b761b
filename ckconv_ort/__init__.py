"""Rewrites ONNX convolutions into custom ops backed by AMD CK Tile kernels, and runs them."""

from typing import TYPE_CHECKING

from ckconv_ort.errors import CkConvError
from ckconv_ort.optimizer import OptimizeResult, optimize
from ckconv_ort.runtime.library import get_ep_name, get_library_path

if TYPE_CHECKING:
    from ckconv_ort.sessions import register, session
else:
    # Optimizing needs neither ONNX Runtime nor the kernels, so they load on first use.
    def __getattr__(name: str) -> object:
        if name not in ("register", "session"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ckconv_ort import sessions

        return getattr(sessions, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "CkConvError",
    "OptimizeResult",
    "get_ep_name",
    "get_library_path",
    "optimize",
    "register",
    "session",
]
