"""What a compiled kernel takes of a GPU, read from its code object with no tool."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import msgpack

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.launch import Binary

_EM_CUDA, _EM_AMDGPU = 190, 224
_NT_AMDGPU_METADATA = 32
_EIFMT_SIZED = 4
_EIATTR_FRAME_SIZE, _EIATTR_REGCOUNT = 0x11, 0x2F


@dataclass(frozen=True)
class Resources:
    registers: int  # Vector registers of a thread. On AMD they include the accumulators.
    shared_bytes: int  # A workgroup's LDS or shared memory, static and dynamic.
    spilled_bytes: int  # What a thread keeps in memory for want of registers.
    threads: int


def resources(binary: Binary) -> Resources:
    try:
        (machine,) = struct.unpack_from("<H", binary.image, 18)
        return {_EM_AMDGPU: _of_hsaco, _EM_CUDA: _of_cubin}[machine](binary)
    except (struct.error, LookupError, ValueError) as error:
        raise CkConvError(f"cannot read the code object of {binary.entry}: {error!r}") from None


def _of_hsaco(binary: Binary) -> Resources:
    notes = dict(_notes(binary.image[_sections(binary.image)[".note"]]))
    kernels = msgpack.unpackb(notes[_NT_AMDGPU_METADATA])["amdhsa.kernels"]
    kernel = {each[".name"]: each for each in kernels}[binary.entry]
    shared = kernel[".group_segment_fixed_size"] + binary.shared_bytes
    spilled = kernel[".private_segment_fixed_size"]
    return Resources(kernel[".vgpr_count"], shared, spilled, binary.threads)


def _of_cubin(binary: Binary) -> Resources:
    sections = _sections(binary.image)
    # Each of these is a function's symbol, then its value. Helpers that were not inlined have some.
    values: dict[int, list[int]] = {_EIATTR_REGCOUNT: [], _EIATTR_FRAME_SIZE: []}
    for attribute, content in _attributes(binary.image[sections[".nv.info"]]):
        if attribute in values:
            values[attribute].append(struct.unpack("<II", content)[1])
    static = sections.get(f".nv.shared.{binary.entry}", slice(0, 0))
    shared = static.stop - static.start + binary.shared_bytes
    spilled = sum(values[_EIATTR_FRAME_SIZE])
    return Resources(max(values[_EIATTR_REGCOUNT]), shared, spilled, binary.threads)


def _sections(image: bytes) -> dict[str, slice]:
    """Where each section of a 64-bit ELF file lies."""
    (table,) = struct.unpack_from("<Q", image, 40)
    pitch, count, of_names = struct.unpack_from("<HHH", image, 58)
    headers = [struct.unpack_from("<I20xQQ", image, table + i * pitch) for i in range(count)]
    names = headers[of_names][1]
    return {
        image[names + name : image.index(0, names + name)].decode(): slice(start, start + size)
        for name, start, size in headers
    }


def _notes(section: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(section):
        name_size, size, kind = struct.unpack_from("<III", section, position)
        start = position + 12 + name_size + -name_size % 4
        yield kind, section[start : start + size]
        position = start + size + -size % 4


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(section):
        form, attribute, size = struct.unpack_from("<BBH", section, position)
        position += 4
        if form == _EIFMT_SIZED:
            yield attribute, section[position : position + size]
            position += size
