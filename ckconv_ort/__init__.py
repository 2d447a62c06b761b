"""Rewrites ONNX convolutions into custom ops backed by AMD CK Tile kernels, and runs them."""

import importlib.util
from typing import TYPE_CHECKING

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.runtime.library import get_ep_name, get_library_path

if importlib.util.find_spec(f"{__name__}.passes") is None:  # The build puts that into the package.
    raise ImportError(
        "this ckconv_ort is the checkout's bare source, which hides any installed copy: work in "
        "another folder, or install it with `pip install -e .`"
    )

if TYPE_CHECKING:
    from ckconv_ort.passes.optimizer import OptimizeResult
    from ckconv_ort.runtime.binding import bind
    from ckconv_ort.runtime.choice import devices
    from ckconv_ort.runtime.devices import Device
    from ckconv_ort.runtime.patching import Patch, patch_onnxruntime
    from ckconv_ort.runtime.pinned import pinned_array
    from ckconv_ort.runtime.sessions import register, session
    from ckconv_ort.runtime.training import Trainer
    from ckconv_ort.tools.build import BuildResult, build
    from ckconv_ort.tools.optimize import optimize
    from ckconv_ort.tuning.tune import tune
else:
    # These load on first use: optimizing needs no runtime, and a worker that compiles no ONNX.
    _HOMES = {
        "BuildResult": "tools.build",
        "Device": "runtime.devices",
        "OptimizeResult": "passes.optimizer",
        "Patch": "runtime.patching",
        "Trainer": "runtime.training",
        "bind": "runtime.binding",
        "build": "tools.build",
        "devices": "runtime.choice",
        "optimize": "tools.optimize",
        "patch_onnxruntime": "runtime.patching",
        "pinned_array": "runtime.pinned",
        "register": "runtime.sessions",
        "session": "runtime.sessions",
        "tune": "tuning.tune",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "BuildResult",
    "CkConvError",
    "Device",
    "OptimizeResult",
    "Patch",
    "Trainer",
    "bind",
    "build",
    "devices",
    "get_ep_name",
    "get_library_path",
    "optimize",
    "patch_onnxruntime",
    "pinned_array",
    "register",
    "session",
    "tune",
]
