"""The network, the first weights and the batches of the training example."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Batch = tuple[Array, Array]

LEARNING_RATE = 1.0
FROZEN = ("mean", "variance")
NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
cnn (float[N, 3, 16, 16] images) => (float[N, 4] scores) {
    stem = Conv <pads = [1, 1, 1, 1]> (images, stem_w)
    normal, new_mean, new_variance =
        BatchNormalization <training_mode = 1> (stem, gain, shift, mean, variance)
    active = Relu (normal)
    small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
    depthwise = Conv <group = 8, pads = [1, 1, 1, 1]> (small, depthwise_w, depthwise_b)
    mixed = Relu (depthwise)
    up = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (mixed, up_w, up_b)
    large = Relu (up)
    pooled = GlobalAveragePool (large)
    features = Flatten (pooled)
    scores = Gemm <transB = 1> (features, head_w, head_b)
}
"""


def parameters() -> dict[str, Array]:
    random = np.random.default_rng(0)
    shapes = {
        "stem_w": (8, 3, 3, 3),
        "shift": (8,),
        "depthwise_w": (8, 1, 3, 3),
        "depthwise_b": (8,),
        "up_w": (8, 12, 4, 4),
        "up_b": (12,),
        "head_w": (4, 12),
        "head_b": (4,),
    }
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    weights |= {"gain": np.ones(8), "mean": np.zeros(8), "variance": np.ones(8)}
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def batches() -> list[Batch]:
    """Ten batches of noisy images, in which the class decides the colour."""
    random = np.random.default_rng(1)
    colours = random.standard_normal((4, 3, 1, 1))
    return [
        ((colours[labels] + random.normal(0, 0.5, (16, 3, 16, 16))).astype(np.float32), labels)
        for labels in random.integers(0, 4, (10, 16))
    ]
