"""Follows a dense tensor through reshapes, transposes and slices that need move no element.

What strides cannot express is a `Refusal`.
"""

import functools
from dataclasses import dataclass

from ckconv_ort.ops import Dims
from ckconv_ort.ops.matrices import View
from ckconv_ort.passes.analysis.nodes import Refusal
from ckconv_ort.passes.analysis.sizes import Shape, Size, factored, stamped

_NEEDS_A_COPY = "strides cannot express it"


@dataclass(frozen=True, eq=False)
class _Part:
    """An axis in memory, of whose `size` only `length` from `start` on are in view."""

    size: Size
    length: Size
    start: int = 0


class Strided:
    """Each of its axes is a list of parts, the outermost first. One of length 1 is in no list."""

    def __init__(self, shape: Shape) -> None:
        self._axes = [[] if size == 1 else [_Part(size, size)] for size in shape]
        self._memory = [part for axis in self._axes for part in axis]

    @property
    def lengths(self) -> list[Shape]:
        """Those of each axis's parts."""
        return [tuple(part.length for part in axis) or (1,) for axis in self._axes]

    def transpose(self, perm: Dims) -> None:
        self._axes = [self._axes[axis] for axis in perm]

    def cut(self, axis: int, start: int, length: int) -> None:
        part = functools.reduce(self._merge, self._axes[axis])
        if not isinstance(part.size, int):
            raise Refusal(_NEEDS_A_COPY)
        self._memory[self._memory.index(part)] = kept = _Part(part.size, length, part.start + start)
        self._axes[axis] = [] if length == 1 else [kept]

    def reshape(self, shape: Shape) -> None:
        pending = [part for axis in self._axes for part in axis]
        self._axes = [[] for _ in shape]
        for axis, size in zip(self._axes, shape, strict=True):
            missing: Size = size
            while missing != 1:
                if not pending:
                    raise Refusal(_NEEDS_A_COPY)
                if (rest := _quotient(missing, pending[0].length)) is None:
                    pending[:1] = self._split(pending[0], missing)
                axis.append(pending.pop(0))
                missing = rest or 1
        if pending:
            raise Refusal(_NEEDS_A_COPY)

    def finish(self) -> tuple[Shape, View]:
        """A shape for the dense tensor, with one axis for each of ours, and our view of that."""
        self._axes = [axis and [functools.reduce(self._merge, axis)] for axis in self._axes]
        while hidden := [at for at, part in enumerate(self._memory) if part.length == 1]:
            if hidden[0] + 1 == len(self._memory):
                raise Refusal(_NEEDS_A_COPY)
            outer, inner = self._memory[hidden[0] : hidden[0] + 2]
            merged = self._merge(outer, inner)
            self._axes = [[merged] if axis == [inner] else axis for axis in self._axes]
        # An axis of size 1 keeps its place.
        in_order = iter(self._memory)
        stored = [next(in_order) if axis else _Part(1, 1) for axis in self._axes]
        perm = tuple(stored.index(axis[0]) if axis else at for at, axis in enumerate(self._axes))
        shape, lengths = tuple(p.size for p in stored), tuple(p.length for p in stored)
        return shape, View(stamped(shape), tuple(p.start for p in stored), stamped(lengths), perm)

    def _merge(self, outer: _Part, inner: _Part) -> _Part:
        at, size = self._memory.index(outer), _product(outer.size, inner.size)
        if self._memory[at + 1 : at + 2] != [inner]:
            raise Refusal(_NEEDS_A_COPY)
        if (outer.length, inner.length) == (outer.size, inner.size):
            merged = _Part(size, size)
        elif not (isinstance(size, int) and isinstance(inner.size, int)):
            raise Refusal(_NEEDS_A_COPY)
        elif outer.length == 1 or inner.length == inner.size:
            start = outer.start * inner.size + inner.start
            merged = _Part(size, _product(outer.length, inner.length), start)
        else:
            raise Refusal(_NEEDS_A_COPY)
        self._memory[at : at + 2] = [merged]
        return merged

    def _split(self, part: _Part, outer: Size) -> list[_Part]:
        inner = _quotient(part.length, outer)
        size = inner and _quotient(part.size, inner)
        if not inner or not size:
            raise Refusal(_NEEDS_A_COPY)
        start, misfit = divmod(part.start, inner) if isinstance(inner, int) else (0, 0)
        if misfit:
            raise Refusal(_NEEDS_A_COPY)
        at = self._memory.index(part)
        self._memory[at : at + 1] = parts = [_Part(size, outer, start), _Part(inner, inner)]
        return parts


def _product(a: Size, b: Size) -> Size:
    (first, m), (second, n) = factored(a), factored(b)
    if first and second:
        raise Refusal(_NEEDS_A_COPY)
    return (first or second or 1) * (m * n)


def _quotient(a: Size, b: Size) -> Size | None:
    """None unless b is certain to divide a."""
    (first, m), (second, n) = factored(a), factored(b)
    if not m or not n or m % n or second not in (None, first):
        return None
    return first * (m // n) if first and not second else m // n
