"""What a compiled kernel takes of a GPU, read from its code object with no tool."""

import io
import struct
from dataclasses import dataclass
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.launch import Binary, Kernel

_NT_AMDGPU_METADATA = 32
_EIFMT_SIZED = 4
_EIATTR_FRAME_SIZE, _EIATTR_REGCOUNT = 0x11, 0x2F
# The opcodes of MFMA and of WMMA, with the nine bits of their encoding.
_MATRIX_OPCODES = {0xD3AD, 0xD3AE, *range(0xD3B4, 0xD400), *range(0xCC40, 0xCC50)}
# No modifiers, and A and B in vector registers: a part of another instruction does not pass.
# The two bits that mark integer factors as signed may be set.
_CHECKED_BITS, _PLAIN_PRODUCT = 0x8002_0100_0000_3F00, 0x0002_0100_0000_0000


@dataclass(frozen=True)
class Resources:
    registers: int  # Vector registers of a thread. On AMD they include the accumulators.
    shared_bytes: int  # A workgroup's LDS or shared memory, static and dynamic.
    spilled_bytes: int  # What a thread keeps in memory for want of registers.
    threads: int


def resources(binary: Binary) -> Resources:
    try:
        elf = ELFFile(io.BytesIO(binary.image))
        sections = {section.name: section for section in elf.iter_sections()}
        return {"EM_AMDGPU": _of_hsaco, "EM_CUDA": _of_cubin}[elf["e_machine"]](binary, sections)
    except (ELFError, struct.error, LookupError, ValueError) as error:
        raise CkConvError(f"cannot read the code object of {binary.entry}: {error!r}") from None


def matrix_instructions(image: bytes) -> int:
    """How many MFMA and WMMA instructions an AMD code object has."""
    text = {each.name: each for each in ELFFile(io.BytesIO(image)).iter_sections()}[".text"].data()
    words = (int.from_bytes(text[at : at + 8], "little") for at in range(0, len(text), 4))
    plain = (word for word in words if word & _CHECKED_BITS == _PLAIN_PRODUCT)
    return sum(word >> 16 & 0xFFFF in _MATRIX_OPCODES for word in plain)


def require_matrix_instructions(image: bytes, kernel: Kernel) -> None:
    """Where it knows of none, CK Tile silently leaves the product out, and Triton is slow."""
    if not matrix_instructions(image):
        raise CkConvError(f"{kernel} compiled to code without a matrix instruction")


def _of_hsaco(binary: Binary, sections: dict[str, Any]) -> Resources:
    notes = {note["n_type"]: note["n_desc"] for note in sections[".note"].iter_notes()}
    kernels = msgpack.unpackb(notes[_NT_AMDGPU_METADATA])["amdhsa.kernels"]
    kernel = {each[".name"]: each for each in kernels}[binary.entry]
    shared = kernel[".group_segment_fixed_size"] + binary.shared_bytes
    spilled = kernel[".private_segment_fixed_size"]
    return Resources(kernel[".vgpr_count"], shared, spilled, binary.threads)


def _of_cubin(binary: Binary, sections: dict[str, Any]) -> Resources:
    # Each of these is a function's symbol, then its value. Helpers that were not inlined have some.
    values: dict[int, list[int]] = {_EIATTR_REGCOUNT: [], _EIATTR_FRAME_SIZE: []}
    records = io.BytesIO(sections[".nv.info"].data())  # A format of NVIDIA's own.
    while header := records.read(4):
        form, attribute, size = struct.unpack("<BBH", header)
        content = records.read(size if form == _EIFMT_SIZED else 0)
        if attribute in values:
            values[attribute].append(struct.unpack("<II", content)[1])
    static = sections.get(f".nv.shared.{binary.entry}", {"sh_size": 0})
    shared = static["sh_size"] + binary.shared_bytes
    spilled = sum(values[_EIATTR_FRAME_SIZE])
    return Resources(max(values[_EIATTR_REGCOUNT]), shared, spilled, binary.threads)
