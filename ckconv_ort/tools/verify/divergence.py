"""Finds the first layer at which an optimized model leaves its original.

Each layer of the original is given the inputs that ours had. So rounding that the model amplifies
on the way neither accuses a later layer nor hides a fault in it.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.model import Feeds
from ckconv_ort.ops import DOMAIN, FP8S
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, is_convolution, label
from ckconv_ort.passes.rewriting.rewriter import LAYOUT_KEY, key_for
from ckconv_ort.runtime.probing import Opener, probe, probing, source_name, take_branches
from ckconv_ort.runtime.sessions import open_as_written
from ckconv_ort.tools.verify.comparison import Channel, Value, is_blank, relative_error
from ckconv_ort.tools.verify.sensitivity import Bounds, Suspect, jittered, jitters
from ckconv_ort.tools.verify.steps import (
    FP8_ARRAYS,
    is_quantized,
    is_within_a_step,
    reference_for,
    signed_like,
)


@dataclass(frozen=True)
class Layer:
    name: str
    op_type: str
    source: str
    """The original's value that it computes."""
    error: float
    channel: Channel | None = None
    """The worst one, where the error of the whole hides it."""


@dataclass(frozen=True)
class LayerCheck:
    count: int
    fault: Layer | None
    """The first that is wrong for the inputs that it had."""
    drift: Layer | None
    """The first of ours at which the errors so far add up to more than the tolerance."""
    blank: list[str]
    """Our convolutions whose results are empty or constant."""


class _Pair(NamedTuple):
    node: ir.Node
    source: ir.Value
    actual: Value

    def layer(self, expected: Value, channel: Channel | None = None) -> Layer:
        error = relative_error(_as_floats(self.actual), _as_floats(expected))
        return Layer(label(self.node), self.node.op_type, str(self.source.name), error, channel)


def check_layers(
    original: ir.Model, optimized: ir.Model, feeds: Feeds, ours: Opener, bounds: Bounds
) -> LayerCheck:
    """Checks each node that has a counterpart in the original. Both models lose their Ifs."""
    take_branches(original, feeds, stock := reference_for(original))
    take_branches(optimized, feeds, ours)
    pairs = _pairs(original, optimized, feeds, ours)
    expected = probe(original, [pair.source for pair in pairs], feeds, stock)
    pairs = [
        pair._replace(actual=signed_like(pair.actual, reference))
        for pair, reference in zip(pairs, expected, strict=True)
    ]
    layers = [pair.layer(reference) for pair, reference in zip(pairs, expected, strict=True)]
    far = [(p.node, x) for p, x in zip(pairs, layers, strict=True) if x.error > bounds.tolerance]
    given = {
        pair.source: pair.actual.astype(reference.dtype, order="C", copy=False)
        for pair, reference in zip(pairs, expected, strict=True)
        if isinstance(reference, np.ndarray) and _can_be_fed(reference.dtype)
    }
    del expected
    try:
        with _fed_from_outside(original, given) as inner_feeds:
            fault = _first_fault(original, pairs, feeds | inner_feeds, bounds)
    except CkConvError:
        # The original cannot go on from a value of the wrong shape.
        fault = next((layer for layer in layers if math.isinf(layer.error)), None)
        if fault is None:
            raise
    return LayerCheck(
        count=len({pair.node for pair in pairs}),
        fault=fault,
        drift=next((layer for node, layer in far if node.domain == DOMAIN), None),
        blank=[label(p.node) for p in pairs if is_convolution(p.node) and is_blank(p.actual)],
    )


def _can_be_fed(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype in FP8_ARRAYS


def _pairs(original: ir.Model, optimized: ir.Model, feeds: Feeds, ours: Opener) -> list[_Pair]:
    computed = {value.name: value for node in original.graph for value in node.outputs}
    shared = [
        (node, value, computed[source])
        for node in optimized.graph
        for value in node.outputs
        if (node.inputs or value.is_graph_output())
        and (source := source_name(value))
        and source in computed
    ]
    facts = Facts(original)
    for _, value, counterpart in shared:  # A probe has to know of fp8.
        if (dtype := facts.dtype(counterpart)) and dtype in map(ir.DataType, FP8S):
            value.dtype = counterpart.dtype = dtype
    actual = probe(optimized, [value for _, value, _ in shared], feeds, ours)
    return [
        _Pair(node, source, _in_source_layout(node, value, data))
        for (node, value, source), data in zip(shared, actual, strict=True)
    ]


def _in_source_layout(node: ir.Node, value: ir.Value, data: Value) -> Value:
    is_moved = node.metadata_props.get(key_for(value, LAYOUT_KEY)) == "channels_last"
    return np.moveaxis(data, -1, 1) if is_moved and data.ndim > 2 else data


@contextmanager
def _fed_from_outside(model: ir.Model, given: dict[ir.Value, Value]) -> Iterator[Feeds]:
    """The readers of these values read new inputs instead, and this gives the feeds for those."""
    names, inputs = Names(model), list(model.graph.inputs)
    feeds: Feeds = {}
    fed: dict[ir.Value, ir.Value] = {}
    casts: list[ir.Node] = []
    for value, data in ((v, data) for v, data in given.items() if v.uses()):
        is_fp8, name = data.dtype in FP8_ARRAYS, names.fresh("given")
        feeds[name] = data.astype(np.float32) if is_fp8 else data
        fed[value] = ir.val(name, ir.DataType.from_numpy(feeds[name].dtype))
        model.graph.inputs.append(fed[value])
        if is_fp8:  # The runtime takes no such array.
            casts.append(ir.node("Cast", [fed[value]], {"to": ir.DataType.from_numpy(data.dtype)}))
            fed[value], casts[-1].outputs[0].name = casts[-1].outputs[0], names.fresh("given")
    if casts:
        model.graph.insert_before(model.graph[0], casts)
    uses = [(use, value) for value in fed for use in value.uses()]
    for use, value in uses:
        use.node.replace_input_with(use.idx, fed[value])
    try:
        yield feeds
    finally:
        for use, value in uses:
            use.node.replace_input_with(use.idx, value)
        model.graph.remove(casts, safe=True)
        model.graph.inputs[:] = inputs


def _first_fault(
    original: ir.Model, pairs: Sequence[_Pair], feeds: Feeds, bounds: Bounds
) -> Layer | None:
    with probing(original, [pair.source for pair in pairs], reference_for(original)) as run:
        expected = run(feeds)
        stepped = _within_a_step(original, pairs, feeds, expected, bounds)
        judged = (
            (index, Suspect(_as_floats(pair.actual), _as_floats(reference), pair.source, bounds))
            for index, (pair, reference) in enumerate(zip(pairs, expected, strict=True))
            if index not in stepped
        )
        suspects = {index: suspect for index, suspect in judged if suspect.is_wrong}
        for jitter in jitters(bounds.tolerance):
            if not suspects:
                break
            control = run(jittered(feeds, jitter))
            for index, suspect in suspects.items():
                suspect.add_control(_as_floats(control[index]))
            suspects = {index: suspect for index, suspect in suspects.items() if suspect.is_wrong}
    if not suspects:
        return None
    index, first = next(iter(suspects.items()))
    channel = None if first.is_wrong_as_a_whole else first.wrong_channel
    return pairs[index].layer(expected[index], channel)


def _within_a_step(
    original: ir.Model, pairs: Sequence[_Pair], feeds: Feeds, expected: list[Value], bounds: Bounds
) -> set[int]:
    """The places of the quantized layers that match the runtime, with or without its fusions.

    Its integer kernels saturate on some processors.
    """
    stepped = {pair.source for pair in pairs if is_quantized(pair.node)}
    # A change of layout gives the same value again.
    quantized = {index for index, pair in enumerate(pairs) if pair.source in stepped}
    if not quantized:
        return set()
    facts, sources = Facts(original), [pair.source for pair in pairs]

    def matching(references: list[Value]) -> set[int]:
        return {
            i
            for i in quantized
            if is_within_a_step(pairs[i].actual, references[i], sources[i], facts, bounds.tolerance)
        }

    if (found := matching(expected)) == quantized:
        return found
    return found | matching(probe(original, sources, feeds, open_as_written))


def _as_floats(value: Value) -> Value:
    return value.astype(np.float32) if getattr(value, "dtype", None) in FP8_ARRAYS else value
