"""What a rule returns: the nodes that it replaces, and the layouts in which it reads and writes."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import onnx_ir as ir

from ckconv_ort.ops import Dims, to_last_perm
from ckconv_ort.passes.analysis.sizes import Shape

Item = TypeVar("Item")
IMAGE_RANKS = range(3, 6)


class Layout(enum.Enum):
    """How our tensor holds an original value."""

    same = "same"
    channels_last = "channels_last"

    def perm(self, rank: int) -> Dims:
        """For each axis of our tensor, that of the original value."""
        is_moved = self is Layout.channels_last and rank > 2
        return to_last_perm(rank - 2) if is_moved else tuple(range(rank))

    def arrange(self, per_axis: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(per_axis[axis] for axis in self.perm(len(per_axis)))

    def position(self, axis: int, rank: int) -> int:
        return self.perm(rank).index(axis)


class Free(enum.Enum):
    chosen = enum.auto()  # The one layout that is chosen for the match.
    opposite = enum.auto()  # The other one, for a Transpose that swaps the two.
    as_held = enum.auto()  # An input that is as good in either.


Port = Layout | Free


def either(rank: int) -> Port:
    """The port of an op that works in both layouts."""
    return Free.chosen if rank in IMAGE_RANKS else Layout.same


def resolve(port: Port, chosen: Layout) -> Layout:
    if port is Free.opposite:
        return Layout.same if chosen is Layout.channels_last else Layout.channels_last
    return port if isinstance(port, Layout) else chosen


@dataclass(frozen=True, slots=True)
class Input:
    value: ir.Value
    port: Port
    is_main: bool = True
    """False for a weight or a broadcast operand, on whose account no node is taken."""
    in_full: bool = False
    """A product does not round it, as it does its other inputs."""


@dataclass(frozen=True, slots=True)
class Output:
    value: ir.Value
    shape: Shape
    """In ONNX's layout."""
    port: Port
    emit: Callable[[Layout], ir.Value]
    """Given the chosen layout, adds our nodes and returns the tensor that holds the value."""
    in_full: bool = False
    """A product does not round it, as it does its other outputs."""


@dataclass(frozen=True, eq=False, slots=True)
class Match:
    """Nodes to replace, in order. Only `outputs`, of the last one, are read from outside."""

    nodes: Sequence[ir.Node]
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    is_product: bool = False
    """Whether it computes in the type that the user chose, whatever type its input has."""
    note: str | None = None
    faster_layout: Layout | None = None
    """The layout to choose where that converts no more."""
    multiply_adds: int = 0
    """Those of a product, for likely sizes."""
    absorbed: Sequence[ir.Node] = ()
    """Further nodes, whose inputs it reads in place of their results."""

    @classmethod
    def unary(
        cls,
        nodes: Sequence[ir.Node],
        x: ir.Value,
        shape: Shape,
        port: Port,
        emit: Callable[[Layout], ir.Value],
    ) -> Self:
        """It reads and writes in one layout, and `emit` is given that."""
        y = Output(nodes[-1].outputs[0], shape, port, lambda chosen: emit(resolve(port, chosen)))
        return cls(nodes, [Input(x, port)], [y])
