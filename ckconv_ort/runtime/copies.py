"""Copies arrays to a device's memory, and back."""

import ctypes
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops import FP8S, DType
from ckconv_ort.runtime.devices import Device
from ckconv_ort.runtime.providers import has_rocm_provider, listed_device, uses_rocm_provider

# The runtime knows NumPy's own types alone, and takes these by their number in ONNX.
_FURTHER_TYPES = {np.dtype(ir.DataType(each).numpy()): each for each in (DType.bf16, *FP8S)}


def device_value(array: NDArray[Any], device: Device) -> ort.OrtValue:
    """A copy of `array` in the device's memory, for I/O binding."""
    array = np.asarray(array, order="C")
    further = _FURTHER_TYPES.get(array.dtype)
    if array.dtype.kind not in "biuf" and not further:
        raise CkConvError(f"only numbers can be copied to a device, not {array.dtype}")
    if uses_rocm_provider(device):
        if further:
            raise CkConvError(
                f"the ROCm build of onnxruntime cannot copy a {further.name} array; "
                "bind it by its address"
            )
        # That build spells AMD's GPUs "cuda".
        return ort.OrtValue.ortvalue_from_numpy(array, "cuda", device.index)
    element_type = int(further) if further else array.dtype.type
    allocate = ort.OrtValue.ortvalue_from_shape_and_type
    try:
        if device.kind == "cpu":
            # The value owns its memory, since a binding may not keep an array alive.
            value = allocate(array.shape, element_type)
            ctypes.memmove(value.data_ptr(), array.ctypes.data, array.nbytes)
        else:
            listed_device(device)
            value = allocate(array.shape, element_type, "gpu", device.index, device.vendor_id)
            ort.copy_tensors([host_view(array)], [value])
    except (RuntimeError, TypeError) as error:
        raise CkConvError(f"cannot copy a {array.dtype} array to {device}: {error}") from error
    return value


def to_numpy(value: ort.OrtValue) -> NDArray[Any]:
    """A copy on the host of a tensor on any device."""
    array = np.empty(value.shape(), onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size == 0:
        return array
    if value.device_name() == "cpu":
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    elif has_rocm_provider():
        array[...] = value.numpy()
    else:
        ort.copy_tensors([value], [host_view(array)])
    return array


def host_view(array: NDArray[Any]) -> ort.OrtValue:
    if further := _FURTHER_TYPES.get(array.dtype):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, int(further))
    return ort.OrtValue.ortvalue_from_numpy(array)
