"""Attaches the library and a device's provider to session options, and moves arrays to a device."""

import ctypes
import threading
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

from ckconv_ort.errors import CkConvError
from ckconv_ort.runtime import library
from ckconv_ort.runtime.devices import Device

PACK_ENTRY = "ckconv.pack"
DEVICE_ENTRY = "ckconv.device"
_STREAM_ENTRY = "ckconv.stream"
# The pack that the options named when they got our ops. With it, the library adds them no more.
_REGISTERED_ENTRY = "ckconv.registered_pack"

_CPU_PROVIDER = "CPUExecutionProvider"
_ROCM_PROVIDER = "ROCMExecutionProvider"
_FIRST_PLUGIN_RUNTIME = (1, 24)
_LAST_DEFAULT_STREAM = 2  # The null, the legacy and the per-thread stream are 0, 1 and 2.
_BF16 = onnx.TensorProto.BFLOAT16

_registration_lock = threading.Lock()

Providers = list[str | tuple[str, dict[str, str]]]


def attach(sess_options: ort.SessionOptions, device: Device, pack: Path | None) -> Providers | None:
    """Prepares `sess_options` for `device`, and returns InferenceSession's `providers` argument.

    On a GPU, `pack=None` keeps the pack that the options name already.
    """
    attached = config_entry(sess_options, DEVICE_ENTRY)
    if attached not in (None, str(device)):
        raise CkConvError(
            f"these session options are set up for {attached}; make new ones for {device}"
        )
    stream = _callers_stream(sess_options, device)
    if device.kind == "cpu":
        sess_options.register_custom_ops_library(library.get_library_path())
        return [_CPU_PROVIDER]

    # Every refusal comes before the first change to the options.
    folder = (
        str(Path(pack).absolute()) if pack is not None else config_entry(sess_options, PACK_ENTRY)
    )
    if not folder:
        raise CkConvError(
            f"{device} needs a kernel pack: give the model, or name a folder that "
            f"`ckconv build` wrote in the session config entry {PACK_ENTRY}"
        )
    plugin_device = None if uses_rocm_provider(device) else _plugin_device(device)
    registered_pack = config_entry(sess_options, _REGISTERED_ENTRY)
    if plugin_device is None and registered_pack not in (None, folder):
        raise CkConvError(
            f"{_ROCM_PROVIDER} keeps the pack that the session options had when the library was "
            "registered; make new options for this one"
        )

    if config_entry(sess_options, PACK_ENTRY) != folder:
        sess_options.add_session_config_entry(PACK_ENTRY, folder)
    if attached is None:
        sess_options.add_session_config_entry(DEVICE_ENTRY, str(device))
    if plugin_device is None:
        sess_options.register_custom_ops_library(library.get_library_path())
        settings = {"device_id": str(device.index)}
        if stream is not None:
            settings["user_compute_stream"] = str(stream)
        return [(_ROCM_PROVIDER, settings), _CPU_PROVIDER]
    if attached is None:
        sess_options.add_provider_for_devices([plugin_device], {})
    if registered_pack is None:  # The plugin provider brought the ops along.
        sess_options.add_session_config_entry(_REGISTERED_ENTRY, folder)
    return None


def device_value(array: NDArray[Any], device: Device) -> ort.OrtValue:
    """A copy of `array` in the device's memory, for I/O binding."""
    array = np.asarray(array, order="C")
    if array.dtype.kind not in "biuf" and array.dtype != ml_dtypes.bfloat16:
        raise CkConvError(f"only numbers can be copied to a device, not {array.dtype}")
    if uses_rocm_provider(device):
        _check_rocm_can_copy(array)
        # That build spells AMD's GPUs "cuda".
        return ort.OrtValue.ortvalue_from_numpy(array, "cuda", device.index)
    element_type = _BF16 if array.dtype == ml_dtypes.bfloat16 else array.dtype.type
    allocate = ort.OrtValue.ortvalue_from_shape_and_type
    try:
        if device.kind == "cpu":
            # The value owns its memory, since a binding may not keep an array alive.
            value = allocate(array.shape, element_type)
            ctypes.memmove(value.data_ptr(), array.ctypes.data, array.nbytes)
        else:
            _plugin_device(device)
            value = allocate(array.shape, element_type, "gpu", device.index, device.vendor_id)
            ort.copy_tensors([_view(array)], [value])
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
    elif _ROCM_PROVIDER in ort.get_available_providers():
        _check_rocm_can_copy(array)
        array[...] = value.numpy()
    else:
        ort.copy_tensors([value], [_view(array)])
    return array


def _view(array: NDArray[Any]) -> ort.OrtValue:
    if array.dtype == ml_dtypes.bfloat16:  # The runtime knows NumPy's own types alone.
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, _BF16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _check_rocm_can_copy(array: NDArray[Any]) -> None:
    if array.dtype == ml_dtypes.bfloat16:
        raise CkConvError(
            "the ROCm build of onnxruntime cannot copy a bf16 array; bind it by its address"
        )


def config_entry(sess_options: ort.SessionOptions, key: str) -> str | None:
    try:
        return str(sess_options.get_session_config_entry(key))
    except RuntimeError:
        return None


def _callers_stream(sess_options: ort.SessionOptions, device: Device) -> int | None:
    if (text := config_entry(sess_options, _STREAM_ENTRY)) is None:
        return None
    if device.kind == "cpu":
        raise CkConvError(f"{_STREAM_ENTRY} is set, but the device is the CPU, which has no stream")
    if not text.isdecimal():
        raise CkConvError(f"{_STREAM_ENTRY} is {text!r}, not a stream's handle as a decimal number")
    # Given 0, that provider would quietly make a stream of its own.
    if int(text) <= _LAST_DEFAULT_STREAM and uses_rocm_provider(device):
        raise CkConvError(f"{_ROCM_PROVIDER} cannot run on a default stream: create one")
    return int(text)


def uses_rocm_provider(device: Device) -> bool:
    return device.kind == "hip" and _ROCM_PROVIDER in ort.get_available_providers()


def _plugin_device(device: Device) -> Any:  # noqa: ANN401
    """The runtime's OrtEpDevice for `device`, with the plugin provider registered on first use."""
    if tuple(map(int, ort.__version__.split(".")[:2])) < _FIRST_PLUGIN_RUNTIME:
        raise CkConvError(
            f"{device} needs onnxruntime 1.24 or later, not {ort.__version__}: "
            "run `pip install --upgrade onnxruntime`"
        )

    def listed() -> dict[str, Any]:
        ours = (found for found in ort.get_ep_devices() if found.ep_name == library.get_ep_name())
        return {found.ep_metadata["device"]: found for found in ours}

    with _registration_lock:
        if not any(name.startswith(f"{device.kind}:") for name in listed()):
            name = f"{library.get_ep_name()}.{device.kind}"
            ort.register_execution_provider_library(name, library.get_library_path())
    if (found := listed().get(str(device))) is None:
        raise CkConvError(
            f"onnxruntime lists at most 8 GPUs of a kind, and not {device}: "
            "choose it with HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES"
        )
    return found
