"""Finds the first layer at which an optimized model leaves its original."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ckconv_ort import accuracy
from ckconv_ort.commands.probing import Opener, in_source_layout, probe, source_name, take_branches
from ckconv_ort.model_inputs import Feeds
from ckconv_ort.passes.nodes import label, standard_op


@dataclass(frozen=True)
class Layer:
    name: str
    op_type: str
    source: str
    """The original's value that it computes."""
    error: float


def compare_layers(
    original: ir.Model, optimized: ir.Model, feeds: Feeds, stock: Opener, ours: Opener
) -> list[Layer]:
    """Each node with a counterpart in the original, in order. Both models lose their Ifs."""
    take_branches(original, feeds, stock)
    take_branches(optimized, feeds, ours)
    noise = _noise(original.graph)
    computed = {v.name: v for node in original.graph for v in node.outputs if v not in noise}
    pairs = [
        (node, value, computed[source])
        for node in optimized.graph
        for value in node.outputs
        if node.inputs and (source := source_name(value)) and source in computed
    ]
    actual = probe(optimized, [value for _, value, _ in pairs], feeds, ours)
    expected = probe(original, [source for _, _, source in pairs], feeds, stock)
    return [
        Layer(
            label(node),
            node.op_type,
            str(source.name),
            relative_error(in_source_layout(value, data), reference),
        )
        for (node, value, source), data, reference in zip(pairs, actual, expected, strict=True)
    ]


def _noise(graph: ir.Graph) -> set[ir.Value]:
    """Random numbers that have not met other data yet. A model may scale them to zero."""
    noise: set[ir.Value] = set()
    for node in graph:
        data = {v for v in node.inputs if v and ir.convenience.get_const_tensor(v) is None}
        if standard_op(node).startswith("Random") or (data and data <= noise):
            noise.update(node.outputs)
    return noise


def relative_error(actual: Any, expected: Any) -> float:  # noqa: ANN401
    """Relative L2 error; infinite if the shapes, or the places of NaN and inf, differ.

    A sequence counts as its worst member.
    """
    if isinstance(actual, list) and isinstance(expected, list):
        errors = map(relative_error, actual, expected)
        return max(errors, default=0.0) if len(actual) == len(expected) else math.inf
    if not isinstance(expected, np.ndarray) or expected.dtype.kind in "OSU":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    if actual.shape != expected.shape:
        return math.inf
    return accuracy.relative_error(actual, expected)
