"""A seed's graph, with its feeds and their right outputs."""

import functools
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper
from properties.growing import GrowingGraph, Value, all_graphs, with_constants
from properties.steps import FP32_ALWAYS, STEPS

# The model's type, the `dtype` that it is optimized with, and the tolerance.
MODES = [
    (np.float32, None, 1e-4),
    (np.float32, None, 1e-4),
    (np.float32, "fp16", 1e-2),
    (np.float16, None, 1e-2),
]
# Half of the steps, as in real networks.
_COMMON = ("Conv", "Conv", "Conv", "Add", "Mul", "BatchNormalization", "Relu", "If", "Loop")
_STEP_COUNT = 12
_NEED_THE_NEWEST_OPSET = ("Attention", "RMSNormalization", "Swish")


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    runnable: onnx.ModelProto  # With standard nodes for the gradient nodes.
    dtype: str | None
    tolerance: float
    feeds: list
    expected: list


@functools.cache
def case_of(seed):
    stored, dtype, tolerance = MODES[seed % len(MODES)]
    random, in_fp16 = np.random.default_rng(seed), stored is np.float16
    opset = int(random.choice([13, 17, 18, 19, 21, 22, 24]))
    # Each step has its seeds, which try it first, so that few graphs have them all.
    first = sorted(STEPS)[seed % len(STEPS)]
    opset = 24 if first in _NEED_THE_NEWEST_OPSET else opset
    g = GrowingGraph(random, opset, in_fp16 or dtype == "fp16", tolerance / 8, in_fp16)
    x, declared = _input(g)
    y = x
    for number in range(8 * _STEP_COUNT):
        name = g.pick(g.pick(*_COMMON), g.pick(*STEPS)) if number else "Conv"
        name = first if 0 < number < 5 and len(g.values) < 3 else name
        y = g.attempt(STEPS[name], g.pick(y, y, y, g.pick(*g.values))) or y
        if len(g.values) > _STEP_COUNT:
            break
    read = {name for graph in _graphs(g) for node in graph.node for name in node.input}
    outputs = [v for v in g.values[1:] if v.name not in read or g.pick(0, 0, 0, 0, 1)]
    if in_fp16:
        outputs = [value for value in outputs if 1e-3 < value.magnitude < 6e4] or [x]
    inputs = [declared, helper.make_tensor_value_info("yes", TensorProto.BOOL, [])]
    results = [
        helper.make_tensor_value_info(value.name, TensorProto.FLOAT, [None] * value.rank)
        for value in outputs
    ]
    constants = {
        name: array.astype(stored)
        if array.dtype == np.float32 and FP32_ALWAYS not in name
        else array
        for name, array in g.constants.items()
    }
    runnable, model = (
        with_constants(g.model(g.nodes, inputs, results), constants) for _ in range(2)
    )
    for graph in all_graphs(model.graph):
        for node in graph.node:
            node.CopyFrom(g.stand_ins.get(node.output[0], node))
    for each in (model, runnable) if in_fp16 else ():
        _declare_fp16(each)
    feeds = [{"x": array.astype(stored), "yes": np.array(True)} for array in x.arrays]
    expected = [[value.arrays[feed] for value in outputs] for feed in range(len(feeds))]
    return Case(model, runnable, dtype, tolerance, feeds, expected)


def _graphs(g):
    return all_graphs(helper.make_graph(g.nodes, "so far", [], []))


def _input(g):
    """Its batch and its image may be dynamic, and then may be empty or tiny."""
    axes, channels = g.pick(1, 2, 2, 2, 3), g.pick(1, 3, 4, 8)
    free_batch, free_image = g.pick(0, 1, 1), g.pick(0, 1)
    shapes = [(2, channels, *(g.number(4, 9) for _ in range(axes)))]
    for batch, least, most in ((3, 3, 11), (g.pick(0, 1), 1, g.pick(2, 6))):
        image = [g.number(least, most) for _ in range(axes)] if free_image else shapes[0][2:]
        shapes.append((batch if free_batch else 2, channels, *image))
    scale = min(g.extreme(), 1e3 if g.narrow else np.inf)
    arrays = [g.noise(*shape, scale=max(scale, 1e-3 * g.narrow)) for shape in shapes]
    g.feed_count = len(arrays)
    g.values.append(x := Value("x", arrays, arrays))
    dims = ["n" if free_batch else 2, channels, *("dhw"[:axes] if free_image else shapes[0][2:])]
    return x, helper.make_tensor_value_info("x", TensorProto.FLOAT, dims)


def _declare_fp16(model):
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                value.type.tensor_type.elem_type = TensorProto.FLOAT16
