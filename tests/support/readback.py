"""Reads back what the product left on a device."""

import ctypes

import numpy as np
import onnx
import onnxruntime as ort

from ckconv_ort.runtime.copies import host_view
from ckconv_ort.runtime.providers import has_rocm_provider


def to_numpy(value):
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
