"""Finds and loads the native library."""

import ctypes
import functools

from ckconv_ort.base import paths
from ckconv_ort.base.errors import CkConvError


def get_library_path() -> str:
    """The custom-op library, which is the plugin provider's library too."""
    return str(paths.installed("lib/libckconv_ort.so"))


def get_ep_name() -> str:
    """The name of the plugin execution provider, as ONNX Runtime lists it."""
    return "CkConvExecutionProvider"


@functools.cache
def load(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise CkConvError(f"cannot load a native library: {error}") from None


def call(name: str, *arguments: object) -> None:
    """Calls an entry point that returns null, or the reason why it failed."""
    function = getattr(load(get_library_path()), name)
    function.restype = ctypes.c_char_p
    if (reason := function(*arguments)) is not None:
        raise CkConvError(reason.decode(errors="replace"))


def cpu_vector_path() -> str:
    """Which CPU kernels run here: "avx512", "avx2" or "portable"."""
    path = ctypes.c_char_p()
    call("ckconvCpuVectorPath", ctypes.byref(path))
    return (path.value or b"").decode()


def launch_counts() -> dict[str, int]:
    """Running totals for the process: kernels by family, copies by direction, and host waits."""
    counter = load(get_library_path()).ckconvCounter
    counter.restype = ctypes.c_char_p
    counts, value = dict[str, int](), ctypes.c_uint64()
    while name := counter(ctypes.c_size_t(len(counts)), ctypes.byref(value)):
        counts[name.decode()] = value.value
    return counts
