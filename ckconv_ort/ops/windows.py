"""The sliding window of convolutions and pools. csrc/core/problem.h is its C++ twin."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, TypeVar, get_args

from ckconv_ort.ops.declaration import LARGEST, Attribute, Dims, require

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER"]

# Only the fallback functions read these.
PERMUTATIONS = tuple(
    Attribute(name, bounds=(0, 4), length=(3, 5), in_signature=False)
    for name in ("to_first", "to_last")
)
WINDOW = (
    *(Attribute(name, length=(1, 3)) for name in ("kernel_shape", "strides", "dilations")),
    Attribute("pads", bounds=(0, LARGEST), length=(2, 6), optional=True),
    Attribute("auto_pad", str, choices=get_args(AutoPad), optional=True),
    *PERMUTATIONS,
)


class Arithmetic(Protocol):
    """All that a window asks of a size. So the passes apply its rules to dynamic sizes too."""

    def __add__(self, number: int, /) -> Self: ...
    def __mul__(self, number: int, /) -> Self: ...
    def __floordiv__(self, number: int, /) -> Self: ...


AnySize = TypeVar("AnySize", bound=Arithmetic)


def split_pads(total: int, auto_pad: str) -> tuple[int, int]:
    """Half before and half after. An odd element goes before, unless it is SAME_UPPER."""
    begin = (max(total, 0) + (auto_pad != "SAME_UPPER")) // 2
    return begin, max(total, 0) - begin


def to_last_perm(rank: int) -> Dims:
    """The permutation that moves the channels behind `rank` spatial axes."""
    return (0, *range(2, rank + 2), 1)


def to_first_perm(rank: int) -> Dims:
    return (0, rank + 1, *range(1, rank + 1))


def permutations(rank: int) -> dict[str, object]:
    return {"to_first": to_first_perm(rank), "to_last": to_last_perm(rank)}


@dataclass(frozen=True)
class Window:
    """A sliding window. Rank 0 is a matrix product. The pads are zero under an `auto_pad`."""

    filter: Dims = ()
    strides: Dims = ()
    dilations: Dims = ()
    pads_begin: Dims = ()
    pads_end: Dims = ()
    auto_pad: AutoPad = "NOTSET"

    @property
    def rank(self) -> int:
        return len(self.filter)

    @property
    def taps(self) -> int:
        return math.prod(self.filter)

    def span(self, axis: int) -> int:
        """How many input elements the dilated filter reaches across."""
        return (self.filter[axis] - 1) * self.dilations[axis] + 1

    def pads(self, axis: int, size: int) -> tuple[int, int]:
        """The padding before and after an axis of `size` elements."""
        if self.auto_pad == "NOTSET":
            return self.pads_begin[axis], self.pads_end[axis]
        last_start = (size - 1) // self.strides[axis] * self.strides[axis]
        return split_pads(last_start + self.span(axis) - size, self.auto_pad)

    def output_size(self, axis: int, size: AnySize) -> AnySize:
        pads = self.pads_begin[axis] + self.pads_end[axis]
        unpadded_span = self.span(axis) - pads if self.auto_pad == "NOTSET" else 1
        return (size + (self.strides[axis] - unpadded_span)) // self.strides[axis]

    def output_image(self, image: tuple[AnySize, ...]) -> tuple[AnySize, ...]:
        return tuple(self.output_size(axis, size) for axis, size in enumerate(image))

    def to_attributes(self) -> dict[str, object]:
        is_stated = self.auto_pad == "NOTSET"
        return permutations(self.rank) | {
            "kernel_shape": self.filter,
            "strides": self.strides,
            "dilations": self.dilations,
            "pads": self.pads_begin + self.pads_end if is_stated else None,
            "auto_pad": None if is_stated else self.auto_pad,
        }

    @classmethod
    def from_attributes(cls, values: dict[str, Any]) -> "Window":
        filter_, strides, dilations = values["kernel_shape"], values["strides"], values["dilations"]
        rank, auto_pad = len(filter_), values.get("auto_pad", "NOTSET")
        pads = values["pads"] if auto_pad == "NOTSET" else (0, 0) * rank
        require(len(strides) == len(dilations) == rank, "strides and dilations for each axis")
        require(len(pads) == 2 * rank, "two pads for each axis")
        window = cls(filter_, strides, dilations, pads[:rank], pads[rank:], auto_pad)
        require(math.prod(map(window.span, range(rank))) <= LARGEST, "a span below 2^31 elements")
        return window
