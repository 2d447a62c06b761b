"""How much of the host's heap and of a device's memory is in use, from outside the product."""

import ctypes
import gc
from pathlib import Path

from ckconv_ort.base import paths
from ckconv_ort.runtime.choice import resolve_device


class _HeapStatistics(ctypes.Structure):
    _fields_ = (
        ("first", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("last", ctypes.c_size_t * 2),
    )


def host_bytes():
    """Unlike the resident size, this moves with each block that is never freed."""
    gc.collect()
    statistics = ctypes.CDLL(None).mallinfo2
    statistics.restype = _HeapStatistics
    return (now := statistics()).in_use + now.mapped


def device_bytes(device):
    """A real driver counts other processes too. Call it after `host_bytes`, which collects."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if device == "cuda":
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert (
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), resolve_device(device).index) == 0
        )
        assert cuda.cuCtxPushCurrent_v2(context) == 0
        assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
        assert cuda.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    elif device != "cpu":
        hip = ctypes.CDLL(
            _loaded("libamdhip64") if device == "hip" else paths.installed("lib/libckconv_sim.so")
        )
        assert hip.hipMemGetInfo(ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value


def _loaded(name):
    with Path("/proc/self/maps").open() as maps:
        return next(line.split(maxsplit=5)[5].strip() for line in maps if name in line)
