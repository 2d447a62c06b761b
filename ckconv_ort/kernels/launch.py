"""What a pack says of one op: the kernels to launch, with grids and arguments (docs/packs.md)."""

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

from ckconv_ort.problem import Dims, DType

SIZES = ("batch", "in_d", "in_h", "in_w", "out_d", "out_h", "out_w", "pad_d", "pad_h", "pad_w")


@dataclass(frozen=True)
class Binary:
    """A code object, and what a launch has to know of it."""

    image: bytes
    entry: str
    threads: int
    shared_bytes: int


class Kernel(Protocol):
    """A hashable description of one kernel for one target."""

    family: ClassVar[str]

    def fingerprint(self) -> str:
        """Everything that the binary depends on: source, flags and compiler."""

    def compile(self) -> Binary: ...


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[str | int, str | int, str | int]
    arguments: tuple[str | int, ...]


@dataclass(frozen=True)
class Variant:
    """One way to run an op. An op runs its first variant that admits the rows of its result."""

    launches: tuple[Launch, ...]
    max_rows: int | None = None


def vector_length(dtype: DType, channels: int) -> int:
    """The most elements, up to 16 bytes, that every run of `channels` can be read by."""
    return math.gcd(channels, 16 // dtype.size)


def three_axes(values: Dims) -> Dims:
    """Depth, height and width, as kernels take them."""
    return (1,) * (3 - len(values)) + values
