"""Runs one convolution in the native library, without ONNX Runtime."""

import ctypes
import os
import weakref
from collections.abc import Iterable, Mapping
from ctypes import c_float, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.launch import three_axes
from ckconv_ort.ops import Dims, Workload
from ckconv_ort.runtime import library
from ckconv_ort.runtime.devices import Device

Array = NDArray[Any]


class _HostTensor(ctypes.Structure):
    """As in csrc/gpu/workbench.h."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("lowest", c_void_p),
        *((name, c_int64) for name in ("span", "origin", "image_stride", "batched")),
        ("shape", ctypes.POINTER(c_int64)),
        ("rank", c_int64),
    )


class Workbench:
    """A workload's tensors on a GPU. An input is uploaded as it lies, with any gaps in it.

    Of `output`, only the shape and the type count.
    """

    def __init__(
        self,
        workload: Workload,
        device: Device,
        inputs: Mapping[str, Array],
        output: Array,
        batched: set[str],
    ) -> None:
        described = [_describe(name, array, name in batched) for name, array in inputs.items()]
        described.append(_describe("y", output, "y" in batched))
        described[-1].lowest = None
        epilogue, self._handle = workload.problem.epilogue, c_void_p()
        library.call(
            "ckconvOpenWorkbench",
            device.kind.encode(),
            device.index,
            _geometry(workload),
            c_float(epilogue.clamp_min),
            c_float(epilogue.clamp_max),
            (_HostTensor * len(described))(*described),
            c_size_t(len(described)),
            ctypes.byref(self._handle),
        )
        self.close = weakref.finalize(self, library.call, "ckconvCloseWorkbench", self._handle)

    def load(self, pack: Path, signature: str, constant_weights: bool) -> None:
        """Constant weights are packed in the first run alone."""
        self._call("ckconvLoadProgram", os.fsencode(pack), signature.encode(), constant_weights)

    def run(self, output: Array) -> None:
        self._call("ckconvRunProgram", c_void_p(output.ctypes.data))

    def time(self, warmup: int, repeats: int, flush_bytes: int) -> list[float]:
        """The milliseconds of one run, in each of `repeats` samples."""
        samples = (ctypes.c_double * repeats)()
        arguments = c_int64(warmup), c_size_t(flush_bytes), samples, c_size_t(repeats)
        self._call("ckconvTimeProgram", *arguments)
        return list(samples)

    def _call(self, name: str, *arguments: object) -> None:
        if not self.close.alive:
            raise CkConvError("the tensors' workbench is closed")
        library.call(name, self._handle, *arguments)


def strided_depthwise_gradient(workload: Workload, dy: Array, x: Array, dw: Array) -> None:
    """On the CPU. `dy` and `x` have the axes batch, image..., group and channel."""
    problem, window = workload.problem, workload.problem.window
    library.call(
        "ckconvStridedDepthwiseGradient",
        int(problem.dtype),
        c_int64(problem.groups),
        c_int64(problem.out_channels),
        _integers(sum(map(three_axes, (window.filter, window.strides, window.dilations)), ())),
        _geometry(workload),
        *(_integers((array.ctypes.data, *element_strides(array))) for array in (dy, x)),
        c_void_p(dw.ctypes.data),
        len(os.sched_getaffinity(0)),
    )


def element_strides(array: Array) -> Dims:
    """Of the batch, depth, height, width, group and channel. An axis of one element has 0."""
    image, *pixel, group, channel = (stride // array.itemsize for stride in _strides(array))
    return image, *three_axes(tuple(pixel), 0), group, channel


def span_of(array: Array) -> tuple[int, int]:
    """How many bytes lie before the first element, and how many from the lowest to the highest."""
    if array.size == 0:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + array.itemsize


def _strides(array: Array) -> Dims:
    """NumPy's stride for an axis of one element may be anything."""
    axes = zip(array.shape, array.strides, strict=True)
    return tuple(stride if size > 1 else 0 for size, stride in axes)


def _describe(name: str, array: Array, batched: bool) -> _HostTensor:
    origin, span = span_of(array)
    image_stride = array.strides[0] if len(array) > 1 else span
    lowest, shape = array.ctypes.data - origin, _integers(array.shape)
    return _HostTensor(
        name.encode(), lowest, span, origin, image_stride, batched, shape, array.ndim
    )


def _geometry(workload: Workload) -> ctypes.Array[c_int64]:
    images = *three_axes(workload.in_image), *three_axes(workload.out_image)
    return _integers((workload.batch, *images, *three_axes(workload.pads_begin, 0)))


def _integers(values: Iterable[int]) -> ctypes.Array[c_int64]:
    listed = list(values)
    return (c_int64 * len(listed))(*listed)
