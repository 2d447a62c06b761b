"""Binds the caller's own tensors to a session, where they lie."""

from collections.abc import Mapping

import onnx
import onnxruntime as ort

from ckconv_ort.errors import CkConvError
from ckconv_ort.runtime import providers
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import Device
from ckconv_ort.runtime.dlpack import View, view_of


def bind(session: ort.InferenceSession, tensors: Mapping[str, object]) -> ort.IOBinding:
    """A binding for `session.run_with_iobinding` that reads and writes `tensors` in place.

    They are inputs and outputs by name: contiguous tensors with `__dlpack__`, such as PyTorch's,
    on the host or on the session's GPU. The binding keeps them alive.
    """
    options = session.get_session_options()
    device = resolve_device(providers.config_entry(options, providers.DEVICE_ENTRY) or "cpu")
    inputs = [each.name for each in session.get_inputs() + session.get_overridable_initializers()]
    outputs = [each.name for each in session.get_outputs()]
    binding = session.io_binding()
    binding.ckconv_views = []
    for name, tensor in tensors.items():
        if name not in inputs + outputs:
            raise CkConvError(f"the model has no {name!r}, only {', '.join(inputs + outputs)}")
        view = view_of(tensor, name)
        # The public methods cannot name a vendor, which the plugin's GPUs need.
        inner = binding._iobinding
        attach = inner.bind_input if name in inputs else inner.bind_output
        place = _place(view, device, name)._get_c_device()
        try:
            attach(name, place, _spelled(view.element_type), view.shape, view.address)
        except (RuntimeError, TypeError) as error:
            raise CkConvError(f"cannot bind {name!r}: {' '.join(str(error).split())}") from error
        binding.ckconv_views.append(view)
    return binding


def _place(view: View, device: Device, name: str) -> ort.OrtDevice:
    if view.kind == "cpu":
        return ort.OrtDevice.make("cpu", 0)
    if (view.kind, view.index) != ("hip" if device.kind == "sim" else device.kind, device.index):
        raise CkConvError(
            f"cannot bind {name!r}: it is on {view.kind}:{view.index}, and the session on {device}"
        )
    if providers.uses_rocm_provider(device):
        return ort.OrtDevice.make("cuda", device.index)  # That build spells AMD's GPUs so.
    return ort.OrtDevice.make("gpu", device.index, device.vendor_id)


def _spelled(element_type: int) -> object:
    """Runtime 1.19 takes NumPy's types alone, and NumPy has no bf16."""
    if element_type == onnx.TensorProto.BFLOAT16:
        return element_type
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).type
