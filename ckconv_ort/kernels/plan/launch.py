"""The kernels that one op launches, with grids and arguments. See docs/reference/packs.md."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Protocol

from ckconv_ort.ops.problem import Dims, DType

SIZES = ("batch", "in_d", "in_h", "in_w", "out_d", "out_h", "out_w", "pad_d", "pad_h", "pad_w")
# The most bytes that signed 32-bit offsets reach.
MAX_NARROW_BYTES = 2**31 - 1

Grid = tuple[str | int, str | int, str | int]


@dataclass(frozen=True)
class Binary:
    """A code object, and what a launch has to know of it."""

    image: bytes
    entry: str
    threads: int
    shared_bytes: int
    overlaps: bool = False  # It waits for the kernel before it by itself.


class Kernel(Protocol):
    """A hashable description of one kernel for one target."""

    family: ClassVar[str]

    def fingerprint(self) -> str:
        """Everything that the binary depends on but the compiler. It needs no tool."""

    def compiler(self) -> str:
        """The version of the compiler that is installed. Raises CkConvError if there is none."""

    def compile(self) -> Binary: ...


@dataclass(frozen=True)
class Tensor:
    """A pointer argument. An absent one is passed as null."""

    name: str
    dtype: DType
    alignment: int
    present: bool = True

    @classmethod
    def of_rows(cls, name: str, dtype: DType, channels: int, present: bool = True) -> "Tensor":
        """A piece of a split batch is aligned only as far as one row of `channels` is."""
        return cls(name, dtype, math.gcd(channels * dtype.size, 16), present)

    @classmethod
    def scratch(cls, present: bool = True) -> "Tensor":
        return cls("scratch", DType.fp32, 16, present)

    @classmethod
    def packed(cls, dtype: DType) -> "Tensor":
        return cls("packed", dtype, 16)

    def __str__(self) -> str:
        return f"{self.name}@{self.alignment}" if self.present else "null"


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Grid
    arguments: tuple[str | int, ...]
    stage: Literal["prepare", "launch", "finish"] = "launch"

    def reading(self, **copies: Tensor) -> "Launch":
        """The same, with copies in place of the tensors that they are named after."""
        arguments = (copies.get(str(each).partition("@")[0], each) for each in self.arguments)
        return replace(self, arguments=tuple(map(str, arguments)))


@dataclass(frozen=True)
class Variant:
    """One way to run an op. An op runs its first variant that admits its sizes."""

    launches: tuple[Launch, ...]
    max_rows: int | None = None
    scratch_bytes: str | None = None
    wide: bool = False  # It admits tensors of 2 GiB and more.
    conditions: tuple[str, ...] = ()  # Any others, as a manifest spells them.
    packed_bytes: int = 0
    shortcut: "Variant | None" = None  # A faster one, for the runs that meet its conditions too.

    @property
    def kernels(self) -> set[Kernel]:
        own = {launch.kernel for launch in self.launches}
        return own | self.shortcut.kernels if self.shortcut else own


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def three_axes(values: Dims) -> Dims:
    """Depth, height and width, as kernels take them."""
    return (1,) * (3 - len(values)) + values
