"""The control: how far the stock runtime moves from itself when its data moves by a little."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ckconv_ort.model import Feeds
from ckconv_ort.model.tensors import slots
from ckconv_ort.passes.analysis.nodes import standard_op
from ckconv_ort.runtime.probing import probe
from ckconv_ort.runtime.sessions import open_as_written, open_stock
from ckconv_ort.tools.verify.comparison import Channel, Value, difference, is_discrete, is_float

Jitter = Callable[[NDArray[Any]], NDArray[Any]]

_MARGIN = 2
# A channel may hold one element, and few draws could all happen to leave that in place.
_PAIRS = 8
# The stock runtime's error in these ops is absolute: its Sigmoid of -18 is 0.
_SATURATING = ("Sigmoid", "Tanh", "Erf", "Gelu")
SATURATION_ERROR = 2.0**-22


@dataclass(frozen=True)
class Bounds:
    tolerance: float
    """The relative error that needs no explaining."""
    silence: float
    """The absolute error of a nearly silent channel, in a value whose largest is 1 or more."""


class Suspect:
    """A value of ours that must be within bounds, or no further off than the control is."""

    def __init__(self, actual: Value, expected: Value, source: ir.Value, bounds: Bounds) -> None:
        self._expected = expected
        self._difference = found = difference(actual, expected)
        self._spread, self._strays = np.zeros(1), 0
        self._allowed = found.sizes * (0 if is_discrete(expected) else bounds.tolerance)
        self._doubtful = found.doubtful(bounds.tolerance)
        self._doubtful[0] = True
        if is_float(expected):
            peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            floors = np.full(len(found.counts), bounds.silence * min(1, peak))
            floors[0] = 0
            if (node := source.producer()) and standard_op(node) in _SATURATING:
                floors = np.maximum(floors, SATURATION_ERROR)
            self._allowed += floors * np.sqrt(found.counts)

    def add_control(self, control: Value) -> None:
        moved = difference(control, self._expected)
        self._spread = np.maximum(self._spread, moved.distances)
        self._strays = max(self._strays, moved.strays)

    @property
    def is_wrong_as_a_whole(self) -> bool:
        return bool(self._beyond()[0]) or self._difference.strays > _MARGIN * self._strays

    @property
    def wrong_channel(self) -> Channel | None:
        return self._difference.worst_channel(self._beyond())

    @property
    def is_wrong(self) -> bool:
        return self.is_wrong_as_a_whole or bool(self._beyond().any())

    def _beyond(self) -> NDArray[np.bool_]:
        beyond = self._difference.distances > self._allowed + _MARGIN * self._spread
        return np.asarray(beyond & self._doubtful)


def jitters(tolerance: float) -> Iterator[Jitter]:
    """Each moves every element of the arrays it is given, by up to half the tolerance.

    They come in pairs of opposite sign, so that one of the two crosses a threshold that is near.
    """
    for seed in range(_PAIRS):
        for sign in (1, -1):
            yield partial(_jitter, np.random.default_rng(seed), sign * tolerance)


def jittered(feeds: Feeds, jitter: Jitter) -> Feeds:
    return {name: jitter(array) for name, array in feeds.items()}


def control_runs(
    model: ir.Model, values: Sequence[ir.Value], feeds: Feeds, tolerance: float
) -> Iterator[list[Value]]:
    """`values` with the runtime's optimizations off, then with inputs and weights jittered."""
    yield probe(model, values, feeds, open_as_written)
    weights = [slot for slot in slots(model) if slot.tensor.dtype.is_floating_point()]
    for jitter in jitters(tolerance):
        for slot in weights:
            slot.put(ir.Tensor(jitter(slot.tensor.numpy()), name=slot.tensor.name))
        try:
            results = probe(model, values, jittered(feeds, jitter), open_stock)
        finally:
            for slot in weights:
                slot.put(slot.tensor)
        yield results


def _jitter(random: np.random.Generator, width: float, array: NDArray[Any]) -> NDArray[Any]:
    # Scalars and vectors may be sizes, scales or bounds, on which shapes depend.
    if not is_float(array) or array.ndim < 2:
        return array
    factors = 1 + width * (random.random(array.shape, np.float32) - 0.5)
    with np.errstate(over="ignore"):
        return np.asarray(array * factors, array.dtype)
