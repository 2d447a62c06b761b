"""`patch_onnxruntime`: puts our code behind the runtime's names, and takes it away again."""

import functools
import logging
import os
import sys
import threading
from types import ModuleType
from typing import Any, Self

import onnxruntime as ort

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.base.notices import say_once
from ckconv_ort.passes.prepare.selection import check_dtype
from ckconv_ort.runtime import providers
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import why_unserved
from ckconv_ort.runtime.providers import ROCM_PROVIDER, stock_providers
from ckconv_ort.runtime.redirecting import (
    AMD_KINDS,
    STOCK_INIT,
    Redirection,
    Request,
    asked_providers,
)
from ckconv_ort.runtime.sessions import AS_GIVEN

_stock_device = ort.get_device
# These must know what the runtime really has.
_UNPATCHED_MODULES = ("ckconv_ort.", "onnxruntime.capi.")

_patches: list["Patch"] = []
_lock = threading.Lock()

_log = logging.getLogger(__name__)


class Patch:
    """In force until `undo`, or until the end of a `with` block. Of several, the latest counts."""

    def __init__(self, redirection: Redirection) -> None:
        self._redirection = redirection

    def undo(self) -> None:
        """Later sessions are ONNX Runtime's own again. Those that are open stay as they are."""
        with _lock:
            if self in _patches:
                _patches.remove(self)
                if not _patches:
                    ort.InferenceSession.__init__ = STOCK_INIT
                    _rebind([(ours, stock) for stock, ours in _REPLACEMENTS])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch_onnxruntime(
    device: str = "auto", dtype: str | None = None, *, keep_on_cpu: bool = False
) -> Patch:
    """Makes the sessions that any code in this process opens from now on run on our kernels.

    Each model is optimized once, into the cache. One that we cannot take runs as it would have,
    with a warning. On an AMD GPU, the runtime also lists ROCMExecutionProvider.

    Args:
        device: As for `session`. It takes the place of the providers that a session asks for.
        dtype: As for `optimize`. A model that is optimized already keeps its type.
        keep_on_cpu: Whether a session that asks for the CPU alone stays there, on our CPU kernels.

    Returns:
        What undoes it, by its `undo` or as a context manager.

    Raises:
        CkConvError: The type is unknown, or the device is missing or not supported.
    """
    check_dtype(dtype)
    # Only a session can tell whether it needs a compiler, as the cache may have its kernels.
    chosen = resolve_device(device, require_kernels=lambda _: None)
    if chosen.target and (reason := why_unserved(chosen) or providers.why_unreachable(chosen)):
        raise CkConvError(reason)
    with _lock:
        _patches.append(patch := Patch(Redirection(device, chosen, dtype, keep_on_cpu)))
        # The class itself stays, so it does not matter who has imported or subclassed it.
        ort.InferenceSession.__init__ = _init
        _rebind(_REPLACEMENTS)
    return patch


def _in_force() -> Redirection | None:
    with _lock:
        return _patches[-1]._redirection if _patches else None


@functools.wraps(STOCK_INIT)
def _init(
    self: ort.InferenceSession,
    path_or_bytes: str | os.PathLike[str] | bytes,
    sess_options: ort.SessionOptions | None = None,
    providers: object = None,
    provider_options: object = None,
    **keywords: Any,  # noqa: ANN401
) -> None:
    redirection = None if keywords.get(AS_GIVEN) else _in_force()
    if redirection is not None and not _is_prepared(sess_options):
        try:
            asked = asked_providers(providers, provider_options)
        except ValueError as error:  # The runtime prints it, and goes on with the CPU.
            say_once(_log, f"a session runs without our kernels: {error}")
        else:
            redirection.open(self, Request(path_or_bytes, sess_options, asked, keywords))
            return
    STOCK_INIT(self, path_or_bytes, sess_options, providers, provider_options, **keywords)


def _is_prepared(options: ort.SessionOptions | None) -> bool:
    """By code that knows of our library, and has chosen a device itself."""
    entries = providers.REGISTERED_ENTRY, providers.DEVICE_ENTRY
    return options is not None and any(
        providers.config_entry(options, entry) is not None for entry in entries
    )


def _available_providers() -> list[str]:
    redirection = _in_force()
    is_amd = redirection is not None and redirection.device.kind in AMD_KINDS
    return list(dict.fromkeys([ROCM_PROVIDER] * is_amd + stock_providers()))


def _device() -> str:
    redirection = _in_force()
    return "GPU" if redirection and redirection.device.kind != "cpu" else str(_stock_device())


_REPLACEMENTS: list[tuple[object, object]] = [
    (stock_providers, _available_providers),
    (_stock_device, _device),
]


def _rebind(pairs: list[tuple[object, object]]) -> None:
    """A native function cannot be changed in place, so each module that has it gets the other."""
    replacements = {id(old): new for old, new in pairs}
    for name, module in sys.modules.copy().items():
        # Any ordinary look at a lazy module would load it.
        if issubclass(type(module), ModuleType) and not name.startswith(_UNPATCHED_MODULES):
            names = object.__getattribute__(module, "__dict__")
            for key, value in names.copy().items():
                if id(value) in replacements:
                    names[key] = replacements[id(value)]
