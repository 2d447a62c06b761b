"""How far a result is from its reference."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

# This many elements stay in a core's cache while they are compared.
_BLOCK = 1 << 17
_Figure = TypeVar("_Figure")


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """In the L2 norm. It is infinite if a NaN or an infinity is not where `expected` has one."""
    difference, size = map(sum, zip(*_by_blocks(_squares, actual, expected), strict=True))
    if difference == 0:
        return 0.0
    return math.sqrt(difference / size) if size and math.isfinite(difference) else math.inf


def steps_off(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The most, between integers or 8-bit floats of one type. A stray NaN is infinitely many."""
    return max(_by_blocks(_most_steps, actual, expected))


def nearest(actual: NDArray[Any], references: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Each element from the reference that is nearest to `actual` there."""
    best, *others = references
    with np.errstate(all="ignore"):
        wide = actual.astype(np.float32)
        for other in others:
            is_nearer = abs(other.astype(np.float32) - wide) < abs(best.astype(np.float32) - wide)
            best = np.where(is_nearer, other, best)
    return best


def spelled(error: float, in_steps: bool) -> str:
    return f"{error:.0f} step{'s' * (error != 1)}" if in_steps else f"{error:.1e}"


def _by_blocks(compare: Callable[..., _Figure], *arrays: NDArray[Any]) -> Iterator[_Figure]:
    blocks = (np.split(a.reshape(-1), range(_BLOCK, a.size, _BLOCK)) for a in arrays)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return pool.map(compare, *blocks)


def _most_steps(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if actual.dtype.kind not in "iu" and (np.isnan(actual) != np.isnan(expected)).any():
        return math.inf
    return float(abs(_levels(actual) - _levels(expected)).max(initial=0))


def _levels(values: NDArray[Any]) -> NDArray[np.int64]:
    """The place of each among its type's numbers. An 8-bit float is a sign and that place."""
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    bits = np.where(np.isnan(values), 0, values.view(np.uint8)).astype(np.int64)
    return np.where(bits < 128, bits, 128 - bits)


def _squares(actual: NDArray[Any], expected: NDArray[Any]) -> tuple[float, float]:
    """The sums of the squares of the difference, and of `expected`."""
    with np.errstate(all="ignore"):
        wide = expected.astype(np.float64)
        difference = actual.astype(np.float64)
        difference -= wide
        if not math.isfinite(total := _sum_of_squares(difference)):
            rounded = expected.astype(actual.dtype)
            alike = np.isinf(rounded) & (actual == rounded) | np.isnan(rounded) & np.isnan(actual)
            total, wide = _sum_of_squares(difference[~alike]), wide[~alike]
        return total, _sum_of_squares(wide)


def _sum_of_squares(values: NDArray[Any]) -> float:
    # np.dot would start BLAS threads inside ours.
    return float(np.einsum("i,i->", values, values))
