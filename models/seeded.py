"""Seeded weights whose batch normalizations are calibrated on a forward pass.

Without calibration the signal dies out or blows up with depth, and a broken kernel goes unseen.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.architecture import NORM_EPSILON, NORM_PARAMETERS, Architecture, Layer

Array = NDArray[np.float32]

_CALIBRATION_BATCH = 2
_LARGEST_CALIBRATION_IMAGE = 128
# As in a trained network, a branch adds less than the shortcut carries. At full gain a deep
# random network is chaotic, and amplifies rounding errors.
_BRANCH_GAIN = 0.25


def seeded_weights(architecture: Architecture, seed: int) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    state: dict[str, Array] = {}

    def normal(*shape: int, deviation: float = 1.0) -> Array:
        return random.standard_normal(shape, np.float32) * np.float32(deviation)

    def calibrate(layer: Layer, x: Array, gain: float = 1.0) -> Array:
        filter_ = layer.in_channels, layer.size, layer.size
        weight = normal(layer.out_channels, *filter_, deviation=np.prod(filter_) ** -0.5)
        y = np.tensordot(_windows(x, layer.size, layer.stride), weight, ((3, 4, 5), (1, 2, 3)))
        scale = (gain * random.uniform(0.75, 1.25, layer.out_channels)).astype(np.float32)
        shift = normal(layer.out_channels, deviation=0.2 * gain)
        mean, variance = y.mean((0, 1, 2)), y.var((0, 1, 2))
        state[f"{layer.conv}.weight"] = weight
        for name, array in zip(NORM_PARAMETERS, (scale, shift, mean, variance), strict=True):
            state[f"{layer.norm}.{name}"] = array
        return np.asarray((y - mean) / np.sqrt(variance + NORM_EPSILON) * scale + shift, np.float32)

    size = min(architecture.image_size, _LARGEST_CALIBRATION_IMAGE)
    x = np.maximum(calibrate(architecture.stem, normal(_CALIBRATION_BATCH, size, size, 3)), 0)
    x = _windows(x, 3, 2).max((4, 5))
    for block in architecture.blocks:
        y = x
        for layer in block.branch[:-1]:
            y = np.maximum(calibrate(layer, y), 0)
        y = calibrate(block.branch[-1], y, _BRANCH_GAIN)
        x = np.maximum(y + (calibrate(block.shortcut, x) if block.shortcut else x), 0)
    classes, features = architecture.classes, architecture.features
    state["fc.weight"] = normal(classes, features, deviation=features**-0.5)
    state["fc.bias"] = normal(classes, deviation=0.1)
    return state


def _windows(x: Array, size: int, stride: int) -> Array:
    """[N, H, W, C] as [N, output height, output width, C, size, size], padded with zeros."""
    pad = (size // 2, size // 2)
    padded = np.pad(x, ((0, 0), pad, pad, (0, 0)))
    return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
