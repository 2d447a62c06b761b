"""Small networks whose gradient graphs hold, between them, each op that we lower."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Network:
    """`body` turns `a`, a convolution's [N, 4, 8, 8], into `r`, which has 4 channels too."""

    body: str
    holds: str
    opset: int = 17
    shapes: dict = field(default_factory=dict)

    @property
    def text(self):
        # With a dynamic batch, the training build's AveragePoolGrad divides by zero.
        batch = 5 if "AveragePool <" in self.body else "N"
        return f"""<ir_version: 8, opset_import: ["": {self.opset}]>
            net (float[{batch}, 3, 8, 8] x) => (float[{batch}, 4] y) {{
                a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
                {self.body}
                strided = Conv <group = 2, strides = [2, 1]> (r, v)
                pooled = GlobalAveragePool (strided)
                y = Flatten (pooled)
            }}"""

    @property
    def weights(self):
        random = np.random.default_rng(0)
        shapes = {"w": (4, 3, 3, 3), "b": (4,), "v": (4, 2, 2, 2)} | self.shapes
        return {name: random.normal(0, 0.4, s).astype(np.float32) for name, s in shapes.items()}


def integers(**lists):
    return " ".join(f"{name} = Constant <value_ints = {v}> ()" for name, v in lists.items())


def average_pool(attributes):
    return Network(f"r = AveragePool <kernel_shape = [3, 2], {attributes}> (a)", "AveragePoolGrad")


STATISTICS = dict.fromkeys(("gain", "shift", "mean", "variance"), (4,))
OVERLAPPING = "r = MaxPool <kernel_shape = [3, 3], strides = [2, 1], pads = [1, 1, 1, 1]> (a)"

# A norm is multiplied by its input, or the gradient of the bias before it would be rounding noise.
NETWORKS = {
    "relu": Network("r = Relu (a)", "ReluGrad"),
    "leaky_relu": Network("r = LeakyRelu <alpha = 0.2> (a)", "LeakyReluGrad"),
    "sigmoid": Network("r = Sigmoid (a)", "SigmoidGrad"),
    "tanh": Network("r = Tanh (a)", "TanhGrad"),
    "silu": Network(
        "s = Sigmoid (a)  m = Mul (a, s)  r = AveragePool <kernel_shape = [2, 2]> (m)",
        "QuickGeluGrad",
    ),
    "gelu": Network("r = Gelu (a)", "GeluGrad", 20),
    "softmax": Network("r = Softmax <axis = 1> (a)", "SoftmaxGrad_13"),
    "log_softmax": Network("n = LogSoftmax (a)  r = Mul (n, a)", "LogSoftmaxGrad_13"),
    "dropout": Network(
        """ratio = Constant <value = float {0.25}> ()  on = Constant <value = bool {1}> ()
        r, mask = Dropout <seed = 1> (a, ratio, on)""",
        "DropoutGrad",
    ),
    "max_pool": Network(OVERLAPPING, "MaxPoolGrad"),
    "max_pool_13": Network(OVERLAPPING, "MaxPoolGrad", 13),
    "average_pool": average_pool("strides = [2, 2]"),
    "padded_average_pool": average_pool("pads = [1, 1, 1, 0]"),
    "counting_average_pool": average_pool("pads = [1, 1, 1, 0], count_include_pad = 1"),
    "ceiling_average_pool": average_pool("strides = [2, 2], ceil_mode = 1"),
    **{
        f"batch_norm_{opset}": Network(
            """n, m2, v2 = BatchNormalization <training_mode = 1, epsilon = 0.01>
                (a, gain, shift, mean, variance)
            r = Mul (n, a)""",
            "BatchNormalizationGrad",
            opset,
            STATISTICS,
        )
        for opset in (14, 18)
    },
    "batch_norm_13": Network(
        """n, m2, v2, m3, v3 = BatchNormalization (a, gain, shift, mean, variance)
        r = Mul (n, a)""",
        "BatchNormalizationGrad",
        13,
        STATISTICS,
    ),
    "layer_norm": Network(
        "n, m, s = LayerNormalization (a, gain, shift)  r = Mul (n, a)",
        "LayerNormalizationGrad",
        shapes={"gain": (8,), "shift": (8,)},
    ),
    "concat": Network(
        "t = Tanh (a)  r = Concat <axis = -1> (a, t)", "ConcatTraining SplitTraining"
    ),
    "divide": Network("e = Exp (c)  r = Div (a, e)", "DivGrad", shapes={"c": (4, 1, 8)}),
    "slice": Network(
        integers(start=[1], end=[-1], axis=[3], step=[2])
        + " r = Slice (a, start, end, axis, step)",
        "SliceGrad",
    ),
    "gather": Network(integers(rows=[1, 5, 1]) + " r = Gather <axis = 2> (a, rows)", "GatherGrad"),
    "unknown_broadcast": Network(
        """g = GlobalAveragePool (a)  sizes = Shape (g)  same = Abs (sizes)  s = Reshape (g, same)
        m = Mul (a, s)  r = Mul (m, c)""",
        "BroadcastGradientArgs ReduceSumTraining",
        12,
        {"c": (8, 1)},
    ),
}
