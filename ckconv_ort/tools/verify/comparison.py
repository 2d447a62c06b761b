"""Compares two values of a model, whole and channel by channel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckconv_ort.dispatch import accuracy

Value = Any
"""What a session returns: an array, a sequence, a map or None."""

# In a smaller channel, a sum that happens to be near zero is common.
_FEW_ELEMENTS = 16
_FEW_ELEMENTS_TOLERANCE = 0.1


@dataclass(frozen=True)
class Channel:
    axis: int
    index: int
    error: float


@dataclass(frozen=True)
class Difference:
    """L2 norms: the first is over the whole value, and then comes one for each channel.

    A model does not say which axis holds its channels, so each index of each axis counts as one.
    """

    distances: NDArray[np.float64]
    sizes: NDArray[np.float64]
    """The norms of the reference."""
    counts: NDArray[np.int64]
    places: NDArray[np.int64]
    """The axis and the index of each channel."""
    strays: int = 0
    """The elements, left out of the norms, where the two disagree about a NaN or an infinity."""

    @property
    def errors(self) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            return np.where(self.distances == 0, 0.0, self.distances / self.sizes)

    def worst_channel(self, among: NDArray[np.bool_]) -> Channel | None:
        errors = np.where(among, self.errors, 0)[1:]
        if not errors.any():
            return None
        axis, index = self.places[errors.argmax()]
        return Channel(int(axis), int(index), float(errors.max()))

    def doubtful(self, tolerance: float) -> NDArray[np.bool_]:
        """The norms that are too far off to pass without a look at the layers."""
        lenient = max(tolerance, _FEW_ELEMENTS_TOLERANCE)
        return np.asarray(self.errors > np.where(self.counts < _FEW_ELEMENTS, lenient, tolerance))


def difference(actual: Value, expected: Value) -> Difference:
    if not (is_float(expected) and is_float(actual) and actual.shape == expected.shape):
        error = np.array([relative_error(actual, expected)])
        return Difference(error, np.ones(1), np.ones(1, np.int64), np.empty((0, 2), np.int64))
    with np.errstate(all="ignore"):
        gap, reference = (np.array(array, np.float64, ndmin=1) for array in (actual, expected))
        special = ~(np.isfinite(gap) & np.isfinite(reference))
        ours, theirs = gap[special], reference[special].astype(actual.dtype).astype(np.float64)
        strays = np.count_nonzero((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs)))
        gap[special] = reference[special] = 0
        gap -= reference
    channels = [(axis, gap.shape[axis]) for axis in _channel_axes(gap)]
    counts = np.concatenate([[gap.size], *(np.full(n, gap.size // n) for _, n in channels)])
    places = [np.column_stack([np.full(n, axis), np.arange(n)]) for axis, n in channels]
    all_places = np.concatenate([np.empty((0, 2), np.int64), *places])
    return Difference(_norms(gap), _norms(reference), counts, all_places, int(strays))


def relative_error(actual: Value, expected: Value) -> float:
    """Relative L2 error; infinite if the shapes, or the places of NaN and inf, differ.

    Of integers, booleans and text, it is the share of the elements that differ. A sequence counts
    as its worst member.
    """
    if isinstance(actual, list) and isinstance(expected, list):
        errors = map(relative_error, actual, expected)
        return max(errors, default=0.0) if len(actual) == len(expected) else math.inf
    if isinstance(actual, dict) and isinstance(expected, dict) and actual.keys() == expected.keys():
        return relative_error(*(np.array([m[key] for key in expected]) for m in (actual, expected)))
    if not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
        return 0.0 if actual is expected else math.inf
    if actual.shape != expected.shape:
        return math.inf
    if is_discrete(expected):
        return np.count_nonzero(actual != expected) / max(expected.size, 1)
    return accuracy.relative_error(actual, expected)


def is_discrete(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuOSU"


def is_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and not is_discrete(value)


def has_no_number(value: Value) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(has_no_number, value))
    return is_float(value) and value.size > 0 and not np.isfinite(value).any()


def is_blank(value: Value) -> bool:
    """Whether it is empty or constant, so that a wrong model could well give the same."""
    if isinstance(value, list):
        return all(map(is_blank, value))
    if not isinstance(value, np.ndarray):
        return not value
    known = value[np.isfinite(value)] if is_float(value) else value.reshape(-1)
    if known.size == 1:  # A lone class is an answer, and a lone 0 or 1 a saturated score.
        return is_float(value) and known[0] in (0, 1)
    return bool((known == known[:1]).all())


def may_hide_a_fault(value: Value) -> bool:
    """Whether it is blank in part, or is anything other than an array of finite floats."""
    if not is_float(value) or is_blank(value) or not np.isfinite(value).all():
        return True
    for axis in _channel_axes(value):
        others = _other_axes(value, axis)
        is_large = value.size >= _FEW_ELEMENTS * value.shape[axis]
        if is_large and (value.min(others) == value.max(others)).any():
            return True
    return False


def _channel_axes(array: NDArray[Any]) -> list[int]:
    return [axis for axis, size in enumerate(array.shape) if size > 1]


def _other_axes(array: NDArray[Any], axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(array.ndim) if other != axis)


def _norms(array: NDArray[np.float64]) -> NDArray[np.float64]:
    squares = np.square(array)
    channels = (squares.sum(_other_axes(array, axis)) for axis in _channel_axes(array))
    return np.asarray(np.sqrt(np.hstack([squares.sum(), *channels])))
