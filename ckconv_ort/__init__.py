"""Rewrites ONNX convolutions into custom ops backed by AMD CK Tile kernels, and runs them."""

from ckconv_ort.errors import CkConvError
from ckconv_ort.optimizer import OptimizeResult, optimize
from ckconv_ort.runtime.library import get_ep_name, get_library_path
from ckconv_ort.sessions import register, session

__all__ = [
    "CkConvError",
    "OptimizeResult",
    "get_ep_name",
    "get_library_path",
    "optimize",
    "register",
    "session",
]
