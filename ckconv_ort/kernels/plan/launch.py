"""The kernels that one op launches, with grids and arguments. See docs/reference/packs.md."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import ClassVar, Literal, Protocol

from ckconv_ort.kernels.plan.sizes import Condition, Grid, Size
from ckconv_ort.ops import Dims, DType

# The most bytes that signed 32-bit offsets reach.
MAX_NARROW_BYTES = 2**31 - 1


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

    family: ClassVar[str]  # Its library, as a manifest names it.
    serves_many_layers: ClassVar[bool]  # It takes channels as arguments, and is slow to compile.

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


NULL = Tensor.scratch(present=False)


@dataclass(frozen=True)
class Integer:
    """A size as an argument."""

    size: Size
    bits: Literal[32, 64] = 32

    def __str__(self) -> str:
        return f"i64:{self.size}" if self.bits == 64 else str(self.size)


class Scalar(StrEnum):
    """An argument that the library provides, and that is no size."""

    piece = auto()  # How many pieces of the batch have run, as an integer.
    clamp_min = auto()
    clamp_max = auto()


CLAMP = Scalar.clamp_min, Scalar.clamp_max
LaunchArgument = Tensor | Integer | Scalar | int


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: Grid
    arguments: tuple[LaunchArgument, ...]
    stage: Literal["prepare", "launch", "finish"] = "launch"

    def reading(self, **copies: Tensor) -> "Launch":
        """The same, with copies in place of the tensors that they are named after."""
        arguments = (copies.get(a.name, a) if isinstance(a, Tensor) else a for a in self.arguments)
        return replace(self, arguments=tuple(arguments))


@dataclass(frozen=True)
class Variant:
    """One way to run an op. An op runs its first variant that admits its sizes."""

    launches: tuple[Launch, ...]
    max_rows: int | None = None
    scratch_bytes: Size | None = None
    wide: bool = False  # It admits tensors of 2 GiB and more.
    conditions: tuple[Condition, ...] = ()  # Any others.
    packed_bytes: int = 0
    shortcut: "Variant | None" = None  # A faster one, for the runs that meet its conditions too.

    @property
    def kernels(self) -> set[Kernel]:
        own = {launch.kernel for launch in self.launches}
        return own | self.shortcut.kernels if self.shortcut else own


def three_axes(values: Dims) -> Dims:
    """Depth, height and width, as kernels take them."""
    return (1,) * (3 - len(values)) + values
