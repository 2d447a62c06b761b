"""Tensors and streams that another library, such as PyTorch, would have made on a GPU."""

import ctypes

import numpy as np
import onnxruntime as ort
from runtime.nodes import quiet_options
from sim import hip

from ckconv_ort.runtime.dlpack import Header

DLPACK_CUDA, DLPACK_ROCM = 2, 10
NON_BLOCKING = 1


class Tensor:
    """Exports the shape and type of `like`, at an address on a GPU."""

    def __init__(self, like, address, device_type, index=0):
        self.like, self.place = like, (address, device_type, index)

    def __dlpack__(self):
        capsule = self.like.__dlpack__()
        header = Header.of(capsule)
        header.data, header.device_type, header.device_id = self.place
        return capsule


class Simulated(Tensor):
    """In memory straight from the simulator's hipMalloc, which is poisoned."""

    def __init__(self, shape, index=0):
        hip.call("hipSetDevice", index)
        self.memory = hip.DeviceArray(shape, np.float32)
        hip.call("hipSetDevice", 0)
        super().__init__(self.memory.host, self.memory.pointer.value, DLPACK_ROCM, index)

    def queue_write(self, array, stream=None):
        memory = self.memory
        hip.call("hipMemcpyHtoDAsync", memory.pointer, hip.host_pointer(array), memory.size, stream)
        return self

    def read(self):
        return self.memory.read()


def simulated_stream():
    """One that waits for no other. The simulator runs its work only when something waits for it."""
    hip.call("hipSetDevice", 0)
    return hip.create("hipStreamCreateWithFlags", NON_BLOCKING)


def options_for(stream):
    options = quiet_options()
    handle = (stream.value or 0) if isinstance(stream, ctypes.c_void_p) else stream
    options.add_session_config_entry("ckconv.stream", str(handle))
    return options


def no_wait():
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options
