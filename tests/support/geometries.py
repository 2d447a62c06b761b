"""Seeded nodes of the four convolution ops, with their results in float64 NumPy.

A convolution links pixel `o` of the small image with `o * stride + tap * dilation - begin` of the
large one. Every direction is a sum over those links, and no code of the product takes part.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

SIDES = ("SAME_UPPER", "SAME_LOWER")


@dataclass
class Case:
    attributes: dict
    small: np.ndarray
    large: np.ndarray
    w: np.ndarray
    begins: list
    transposed: bool

    def sums(self):
        """What large and w give, what small and w give, and what small and large give."""
        groups, strides, dilations = (self.attributes[a] for a in ("group", "strides", "dilations"))
        small, large = (
            a.reshape(len(a), groups, a.shape[1] // groups, *a.shape[2:]).astype(np.float64)
            for a in (self.small, self.large)
        )
        w = self.w.reshape(groups, -1, *self.w.shape[1:]).astype(np.float64)
        down, up, dw = map(np.zeros_like, (small, large, w))
        for pixel in np.ndindex(small.shape[3:]):
            for tap in np.ndindex(w.shape[3:]):
                far = np.multiply(pixel, strides) + np.multiply(tap, dilations) - self.begins
                if (far >= 0).all() and (far < large.shape[3:]).all():
                    down[..., *pixel] += np.einsum("ngc,gkc->ngk", large[..., *far], w[..., *tap])
                    up[..., *far] += np.einsum("ngk,gkc->ngc", small[..., *pixel], w[..., *tap])
                    dw[..., *tap] += np.einsum("ngk,ngc->gkc", small[..., *pixel], large[..., *far])
        return (
            down.reshape(self.small.shape),
            up.reshape(self.large.shape),
            dw.reshape(self.w.shape),
        )

    def gradient(self, dynamic, wanted=("dX", "dW", "dB"), constant_weight=False):
        """The model, its inputs, and its outputs."""
        down, up, dw = self.sums()
        x, dy, dx = (
            (self.small, self.large, down) if self.transposed else (self.large, self.small, up)
        )
        results = {"dX": dx, "dW": dw, "dB": dy.sum((0, *range(2, dy.ndim)), np.float64)}
        op_type = "ConvTransposeGrad" if self.transposed else "ConvGrad"
        outputs = [name if name in wanted else "" for name in results]
        feed = {"dY": dy, "X": x, "W": self.w}
        node = helper.make_node(op_type, feed, outputs, domain="com.microsoft", **self.attributes)
        return _model(
            node, feed, {name: results[name] for name in wanted}, dynamic, constant_weight
        )

    def conv_transpose(self, dynamic, constant_weight=False):
        bias = np.linspace(-1, 1, self.large.shape[1]).astype(self.w.dtype)
        y = self.sums()[1] + bias.astype(np.float64).reshape(-1, *[1] * len(self.begins))
        feed = {"X": self.small, "W": self.w, "B": bias}
        node = helper.make_node("ConvTranspose", feed, ["Y"], **self.attributes)
        return _model(node, feed, {"Y": y}, dynamic, constant_weight)


def _model(node, feed, results, dynamic, constant_weight):
    def declare(name, array):
        shape = list(array.shape)
        if dynamic and name in ("X", "Y", "dX", "dY"):
            shape = [None, shape[1], *[None] * (len(shape) - 2)]
        return helper.make_tensor_value_info(name, dtype, shape)

    dtype = helper.np_dtype_to_tensor_dtype(feed["W"].dtype)
    constants = [onnx.numpy_helper.from_array(feed.pop("W"), "W")] if constant_weight else []
    inputs, outputs = ([declare(*item) for item in side.items()] for side in (feed, results))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "case", inputs, outputs, constants)
    return (
        helper.make_model(graph, opset_imports=opsets, ir_version=8),
        feed,
        list(results.values()),
    )


def random_case(seed, transposed, rank=None, batch=None, dtype=np.float32):
    random = np.random.default_rng(seed)
    rank = rank or 1 + seed % 3
    while True:
        filter_, strides, dilations = (random.integers(1, top, rank) for top in (4, 4, 3))
        attributes = {"strides": strides.tolist(), "dilations": dilations.tolist()}
        image, spans = random.integers(1, 9 - rank, rank), (filter_ - 1) * dilations + 1
        size = _transposed_sizes if transposed else _forward_sizes
        other, begins = size(random, attributes, image, strides, spans)
        if other.min() > 0:
            break
    small, large = (image, other) if transposed else (other, image)
    groups, k, c, n = random.integers(1, 4, 4).tolist()
    attributes |= {"group": groups} | ({"kernel_shape": filter_.tolist()} if seed % 2 else {})
    n = n if batch is None else batch
    shapes = (n, groups * k, *small), (n, groups * c, *large), (groups * k, c, *filter_)
    # A lone bias gradient may all but cancel. On this grid its sum is exact in fp32 all the same.
    arrays = (np.round(4096 * random.standard_normal(shape)) / 4096 for shape in shapes)
    arrays = (array.astype(dtype) for array in arrays)
    return Case(attributes, *arrays, begins, transposed)


def _begins(total, side):
    total = np.maximum(total, 0)
    return total // 2 if side == "SAME_UPPER" else total - total // 2


def _pads(random, attributes, rank):
    if random.random() < 0.2:
        attributes["auto_pad"] = "VALID"
        return np.zeros((2, rank), int)
    pads = random.integers(0, 4, (2, rank))
    attributes["pads"] = pads.ravel().tolist()
    return pads


def _forward_sizes(random, attributes, image, strides, spans):
    # Runtimes disagree on SAME with a stride further past the window.
    if random.random() < 0.5 and (strides - spans < 2).all():
        side = attributes["auto_pad"] = SIDES[random.integers(2)]
        result = np.array([math.ceil(size) for size in image / strides])
        return result, _begins((result - 1) * strides + spans - image, side)
    begins, ends = _pads(random, attributes, len(image))
    return (image + begins + ends - spans) // strides + 1, begins


def _transposed_sizes(random, attributes, image, strides, spans):
    extra = random.integers(0, 4, len(image)) * random.integers(2)
    attributes["output_padding"] = extra.tolist()
    whole, kind = (image - 1) * strides + spans + extra, random.integers(3)
    if kind == 0:
        side = attributes["auto_pad"] = (*SIDES, "NOTSET")[random.integers(3)]
        result = whole + random.integers(-4, 4, len(image))
        attributes["output_shape"] = result.tolist()
        return result, _begins(whole - result, side)
    if kind == 1 and (whole >= image * strides).all():
        side = attributes["auto_pad"] = SIDES[random.integers(2)]
        return image * strides, _begins(whole - image * strides, side)
    begins, ends = _pads(random, attributes, len(image))
    return whole - begins - ends, begins
