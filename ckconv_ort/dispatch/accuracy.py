"""How far a result is from its reference."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

# This many elements stay in a core's cache while they are compared.
_BLOCK = 1 << 17


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """In the L2 norm. It is infinite if a NaN or an infinity is not where `expected` has one."""
    blocks = (np.split(a.reshape(-1), range(_BLOCK, a.size, _BLOCK)) for a in (actual, expected))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        difference, size = map(sum, zip(*pool.map(_squares, *blocks), strict=True))
    if difference == 0:
        return 0.0
    return math.sqrt(difference / size) if size and math.isfinite(difference) else math.inf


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
