"""The model from which version 1 wrote every-op-v1.onnxtxt, and its standard twin."""

import numpy as np

from support.graphs import noise, parse

_FORWARD = """
    c = Conv <pads=[1,1,1,1]> (x, w, b)  r = Relu(c)
    d = Conv <auto_pad="SAME_UPPER"> (r, w, b)  a = Add(d, r)
    p = MaxPool <kernel_shape=[2,2], strides=[2,2]> (a)
    t = ConvTranspose <strides=[2,2]> (p, v)  s = Sigmoid(t)  u = Mul(s, t)
    q = AveragePool <kernel_shape=[2,2], strides=[2,2]> (u)
    k = ConvTranspose <strides=[2,2]> (q, v, b)  e = Add(k, u)
    n = InstanceNormalization(e, b, b)
    joined = Concat <axis=1> (n, a)
    cut = Slice(joined, starts, ends, axes, steps)
    padded = Pad <mode="reflect"> (cut, pads)
    grown = Resize <mode="linear"> (padded, "", scales)
    sized = Resize(a, "", "", sizes)
    mixed = Mul(grown, sized)
    g = GlobalAveragePool(mixed)  f = Flatten(g)  scores = Gemm(f, m, b)
    rows = Reshape(mixed, row_shape)
    turned = Transpose <perm=[2,0,1]> (rows)
    normal = LayerNormalization(turned, b, b)
    exact = Reshape <allowzero=1> (normal, exact_shape)
    means = ReduceMean <axes=[1]> (exact)
    free = Reshape <allowzero=1> (normal, free_shape)
"""
_GRADIENTS = "dx, dw, db = com.microsoft.ConvGrad <kernel_shape=[2,2], strides=[2,2]> (dy, x, v)"
_INPUTS = "(float[1,2,6,6] x, float[1,2,3,3] dy, int64[3] free_shape)"
_OUTPUTS = "float[1,2] scores, float[6,1,2] means, float[i,j,k] free"
_GRADIENT_OUTPUTS = "float[1,2,6,6] dx, float[2,2,2,2] dw, float[2] db"

FEED = {"x": noise(1, 2, 6, 6), "dy": noise(1, 2, 3, 3), "free_shape": np.array([4, 10, 6])}


def ramp(*shape):
    return (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 - 3) / 4


def original(gradients):
    """The stock runtime has no ConvGrad."""
    lists = {"starts": [1, 0], "ends": [3, 6], "axes": [1, 2], "steps": [1, 2]}
    lists |= {"pads": [0, 0, 1, 0] * 2, "sizes": [1, 2, 10, 12]}
    lists |= {"row_shape": [1, 2, 120], "exact_shape": [6, 20, 2]}
    weights = {"w": ramp(2, 2, 3, 3), "b": ramp(2), "v": ramp(2, 2, 2, 2), "m": ramp(2, 2)}
    weights |= {name: np.array(values, np.int64) for name, values in lists.items()}
    outputs = f"{_OUTPUTS}, {_GRADIENT_OUTPUTS}" if gradients else _OUTPUTS
    text = f"{_INPUTS} => ({outputs}) {{ {_FORWARD} {_GRADIENTS * gradients} }}"
    return parse(text, scales=[1, 1, 2, 2], **weights)


def gradients():
    """Those of a 2x2 convolution whose windows do not overlap."""
    dy, patches = FEED["dy"], FEED["x"].reshape(1, 2, 3, 2, 3, 2)
    dx = np.einsum("nkhw,kcrs->nchrws", dy, ramp(2, 2, 2, 2)).reshape(1, 2, 6, 6)
    return [dx, np.einsum("nkhw,nchrws->kcrs", dy, patches), dy.sum((0, 2, 3))]
