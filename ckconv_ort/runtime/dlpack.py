"""Reads where a tensor of PyTorch, CuPy, NumPy or another library lies, through DLPack."""

import ctypes
import math
from dataclasses import dataclass

from onnx import TensorProto

from ckconv_ort.base.errors import CkConvError

# DLDeviceType. Pinned memory (3 and 11) is the host's.
_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "hip", 11: "cpu"}
# By DLDataTypeCode and bits.
_ELEMENT_TYPES = {
    **{(0, bits): getattr(TensorProto, f"INT{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): getattr(TensorProto, f"UINT{bits}") for bits in (8, 16, 32, 64)},
    (2, 16): TensorProto.FLOAT16,
    (2, 32): TensorProto.FLOAT,
    (2, 64): TensorProto.DOUBLE,
    (4, 16): TensorProto.BFLOAT16,
    (6, 8): TensorProto.BOOL,
}

# A prototype of our own leaves alone the types that others have set on ctypes.pythonapi.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Header(ctypes.Structure):
    """DLTensor, with its device and its type spelled out."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @classmethod
    def of(cls, capsule: object) -> "Header":
        return cls.from_address(_capsule_pointer(capsule, b"dltensor"))


@dataclass(frozen=True)
class View:
    address: int
    shape: tuple[int, ...]
    element_type: int
    kind: str
    index: int
    end: int  # The address after its last element.
    owner: object  # The memory lasts as long as this.


def view_of(tensor: object, name: str) -> View:
    """Raises a CkConvError that names the tensor, unless it is dense and in row-major order."""
    export = getattr(tensor, "__dlpack__", None)
    if export is None:
        raise CkConvError(f"cannot bind {name!r}: a {type(tensor).__name__} has no __dlpack__")
    try:
        capsule = export()
    except (BufferError, RuntimeError, TypeError) as error:
        raise CkConvError(f"cannot bind {name!r}: {error}") from error
    header = Header.of(capsule)
    if header.device_type not in _KINDS:
        raise CkConvError(
            f"cannot bind {name!r}: it is on a device of DLPack type {header.device_type}"
        )
    element_type = _ELEMENT_TYPES.get((header.code, header.bits)) if header.lanes == 1 else None
    if element_type is None:
        raise CkConvError(f"cannot bind {name!r}: its elements are no floats, integers or booleans")
    shape = tuple(header.shape[: header.ndim])
    if header.strides and not _is_dense(shape, header.strides[: header.ndim]):
        raise CkConvError(f"cannot bind {name!r}: it is not contiguous in row-major order")
    address = header.data + header.byte_offset
    end = address + math.prod(shape) * header.bits // 8
    kind = _KINDS[header.device_type]
    return View(address, shape, element_type, kind, header.device_id, end, capsule)


def _is_dense(shape: tuple[int, ...], strides: list[int]) -> bool:
    step = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True
