"""Rounds weights to a type, and refuses those that it cannot hold."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import DType
from ckconv_ort.passes.analysis.facts import Array
from ckconv_ort.passes.analysis.nodes import Refusal

# A scale leaves a channel's largest weight this far above the subnormals, for the smaller ones.
_HEADROOM = 16


class Channels:
    """Weights as [A, B, C, D], where each pair of A and C is an output channel with its `scale`."""

    def __init__(self, data: Array, scale: Array | None, dtype: DType) -> None:
        self._data, self._dtype, self._limits = data, dtype, ir.DataType(dtype)
        with np.errstate(invalid="ignore"):
            peaks = np.maximum(data.max((1, 3)), -data.min((1, 3))).astype(np.float64)
            self._scale = np.ones_like(peaks) if scale is None else scale.reshape(peaks.shape)
            self._peaks = peaks * np.abs(self._scale)

    def refuse_overflow(self) -> None:
        for a, c in np.argwhere(~(self._peaks <= float(self._limits.max))):
            round_once(self._channel(a, c), self._dtype, "weight")

    def refuse_shrinking(self) -> None:
        is_small = (self._peaks > 0) & (self._peaks < _HEADROOM * float(self._limits.tiny))
        if (is_small & (np.abs(self._scale) < 1)).any():
            raise Refusal(f"scaled, its weights come close to underflow in {self._dtype.name}")

    def refuse_vanishing(self, spare_share: float) -> None:
        """Training leaves some channels dead. Those pass, up to a share of all."""
        tiny, epsilon = float(self._limits.tiny), float(self._limits.eps)
        lost = []
        # Beside a normal weight, a subnormal one loses no more than that one's rounding does.
        for a, c in np.argwhere((self._peaks > 0) & (self._peaks < tiny)):
            exact = self._channel(a, c)
            error = round_once(exact, self._dtype, "weight").astype(np.float64) - exact
            if np.linalg.norm(error) > epsilon * np.linalg.norm(exact):
                lost.append(self._peaks[a, c])
        # Of the smallest weights, even the largest input makes less than the type can hold.
        missed = sum(peak * float(self._limits.max) >= tiny * epsilon for peak in lost)
        if 2 * len(lost) >= self._peaks.size or missed > spare_share * self._peaks.size:
            raise Refusal(
                f"a channel's weights, of up to {max(lost):g}, vanish in {self._dtype.name}"
            )

    def _channel(self, a: int, c: int) -> Array:
        exact: Array = self._data[a, :, c].astype(np.float64).ravel() * self._scale[a, c]
        return exact


def round_once(exact: Array, dtype: DType, role: str) -> Array:
    with np.errstate(over="ignore"):
        source = _round_to_odd(exact) if dtype is DType.bf16 else exact
        rounded = source.astype(ir.DataType(dtype).numpy())
    infinite = np.isinf(rounded)
    if infinite.any() and (lost := exact[infinite & np.isfinite(exact)]).size:
        raise Refusal(f"a {role} of {lost[0]:g} overflows {dtype.name}")
    return rounded


def _round_to_odd(exact: Array) -> Array:
    """The way to bf16 leads through fp32. An odd last bit there keeps a near tie from tying."""
    nearest = exact.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact))
    odd: Array = toward_zero | (nearest != exact)
    return odd.view(np.float32)
