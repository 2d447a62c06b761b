"""Times each of our nodes beside the nodes of the original that it stands for."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray
from onnx_ir.passes.common import InlinePass

from ckconv_ort.model import Feeds, save_model
from ckconv_ort.ops import DOMAIN, OPS, base_name
from ckconv_ort.passes.analysis.nodes import label
from ckconv_ort.runtime import probing
from ckconv_ort.runtime.probing import profile_nodes, scratch_file, source_name
from ckconv_ort.runtime.sessions import timing_options
from ckconv_ort.tools.bench.timing import time_alternately

_PROFILED_RUNS = 7
_TURN_SECONDS = 0.002
# The runtime names a node in its blocked layout, and a quantizer that it moves, after a value.
_VALUE_SUFFIX = re.compile(r"((_bn|_mul|_pre_q)?_nchwc|_d?q)(_token_\d+)?$")
_TOKEN_SUFFIX = re.compile(r"_token_\d+$")
_LAYER_KEY = "ckconv.layer"

Group = Sequence[ir.Node]


@dataclass(frozen=True)
class Side:
    """One of the two models, and how to run it."""

    model: ir.Model
    open: Callable[[Path, ort.SessionOptions], ort.InferenceSession]
    to_device: Callable[[NDArray[Any]], ort.OrtValue] | None  # None on the CPU.
    feeds: Feeds
    threads: int

    def session(self, path: Path) -> ort.InferenceSession:
        return self.open(path, timing_options(self.threads))


@dataclass(frozen=True)
class LayerTime:
    name: str
    op_type: str
    stock_ms: float | None
    ckconv_ms: float


def time_layers(stock: Side | None, ours: Side) -> list[LayerTime]:
    """A row for each of our nodes, then one for all the others. It changes both models."""
    for side in filter(None, (stock, ours)):
        probing.take_branches(side.model, side.feeds, side.session)
        probing.name_nodes(side.model)  # The profiler knows a node by its name.
    layers = [node for node in ours.model.graph if node.domain == DOMAIN]
    stock_ms: Sequence[float | None] = [None] * (len(layers) + 1)
    if stock is not None:
        originals = dict(_originals(stock.model, ours.model))
        stock_ms = _times(stock, [originals[node] for node in layers])
    parts = _inlined(ours.model, layers) if ours.to_device is None else [[node] for node in layers]
    *ours_ms, ours_rest = _times(ours, parts)
    rows = [
        LayerTime(label(node), node.op_type, theirs, mine or 0.0)
        for node, theirs, mine in zip(layers, stock_ms, ours_ms, strict=False)
    ]
    return [*rows, LayerTime("all other nodes", "", stock_ms[-1], ours_rest or 0.0)]


def _inlined(model: ir.Model, layers: Group) -> list[Group]:
    """The nodes that run each layer on the CPU.

    The runtime would inline an op that has no kernel there, and lose whose the parts are.
    """

    def lacks_a_kernel(function: ir.Function) -> bool:
        op = OPS.get(base_name(function.name)) if function.domain == DOMAIN else None
        return op is not None and not op.has_cpu_kernel

    for number, layer in enumerate(layers):
        layer.metadata_props[_LAYER_KEY] = str(number)  # Its parts inherit this.
    InlinePass(lacks_a_kernel)(model)
    parts = defaultdict(list)
    for node in model.graph:
        parts[node.metadata_props.get(_LAYER_KEY)].append(node)
    return [parts[str(number)] for number in range(len(layers))]


def _originals(original: ir.Model, optimized: ir.Model) -> Iterator[tuple[ir.Node, Group]]:
    """For each of our nodes, those of the original that lead to its value from earlier ones."""
    places = {node: place for place, node in enumerate(original.graph)}
    sources = _sources(original, optimized)
    kept, claimed = set(sources.values()), set[ir.Node]()
    for layer in (node for node in optimized.graph if node.domain == DOMAIN):
        group, pending = [], [sources.get(layer.outputs[0])]
        while pending:
            node = value.producer() if (value := pending.pop()) is not None else None
            if node is not None and node not in claimed:
                claimed.add(node)
                group.append(node)
                pending += [each for each in node.inputs if each not in kept]
        yield layer, sorted(group, key=places.__getitem__)


def _sources(original: ir.Model, optimized: ir.Model) -> dict[ir.Value, ir.Value]:
    """The value of the original that each of the optimized model's stands for.

    One that is not the same, as uint8 in place of int8, is named after the original's node.
    """
    by_name = {value.name: value for node in original.graph for value in node.outputs}
    names = {value: source_name(value) for node in optimized.graph for value in node.outputs}
    same = {value: by_name[name] for value, name in names.items() if name in by_name}
    matched = {value.producer() for value in same.values()}
    others = {label(node): node.outputs[0] for node in original.graph if node not in matched}
    stems = {value: str(name).rsplit(".", 2)[0] for value, name in names.items()}
    return {value: others[stem] for value, stem in stems.items() if stem in others} | same


def _times(side: Side, groups: Sequence[Group]) -> list[float | None]:
    """Each group's milliseconds, None for an empty one; then those of the host's other nodes."""
    profile = _profile(side)
    times: list[float | None] = [
        sum(profile.pop(node, 0.0) for node in group) if group else None for group in groups
    ]
    if side.to_device is not None:
        times = list(_time_alone(side, groups))
    return [*times, sum(profile.values())]


def _profile(side: Side) -> dict[ir.Node | None, float]:
    """The host's milliseconds by node. None has those of the nodes that the runtime added."""
    options = timing_options(side.threads)
    microseconds = defaultdict(list)
    for name, event in profile_nodes(side.model, side.open, options, side.feeds, _PROFILED_RUNS):
        microseconds[name].append(event["dur"])
    graph = side.model.graph
    by_name = {node.name: node for node in graph}
    by_value = {value.name: node for node in graph for value in node.outputs}
    # A Loop's own time holds that of its body.
    nested = {node.name for node in graph.all_nodes()} - by_name.keys()
    times: dict[ir.Node | None, float] = defaultdict(float)
    for name, samples in microseconds.items():
        if name not in nested:
            node = _fused_from(name, by_name) or by_value.get(_VALUE_SUFFIX.sub("", name))
            times[node] += statistics.median(samples) / 1e3
    return times


def _fused_from(name: str, nodes: dict[str | None, ir.Node]) -> ir.Node | None:
    """A node that the runtime fuses keeps the name of one part, with or without an addition."""
    name = name if name in nodes else _TOKEN_SUFFIX.sub("", name.removeprefix("fused "))
    while name and name not in nodes:
        name = name.rpartition("/")[0]
    return nodes.get(name)


def _time_alone(side: Side, groups: Sequence[Group]) -> Iterator[float | None]:
    """Each group as a session of its own, on the tensors that it meets in the model."""
    assert side.to_device is not None
    ends = [v for group in groups if group for v in (*_inputs(group), group[-1].outputs[0])]
    computed = [value for value in dict.fromkeys(ends) if value.producer() is not None]
    arrays = probing.probe(side.model, computed, side.feeds, side.session)
    data = side.feeds | {str(v.name): array for v, array in zip(computed, arrays, strict=True)}
    for group in groups:
        if not group:
            yield None
            continue
        part = _extract(side.model, group, data)
        with scratch_file() as path:
            save_model(part, path)
            opened = side.open(path, timing_options(threads=1))
        binding = opened.io_binding()
        for value in part.graph.inputs:
            binding.bind_ortvalue_input(value.name, side.to_device(data[str(value.name)]))
        for value in part.graph.outputs:
            binding.bind_ortvalue_output(value.name, side.to_device(data[str(value.name)]))
        run = partial(opened.run_with_iobinding, binding)
        yield time_alternately({"alone": run}, 0, _TURN_SECONDS)["alone"]


def _inputs(group: Group) -> list[ir.Value]:
    values = (value for node in group for value in node.inputs if value is not None)
    return [value for value in dict.fromkeys(values) if value.producer() not in group]


def _extract(model: ir.Model, group: Group, data: Feeds) -> ir.Model:
    sources = [value for value in _inputs(group) if not value.is_initializer()]
    graph = ir.convenience.extract(model.graph, sources, group[-1].outputs[:1])
    for value in (*graph.inputs, *graph.outputs):
        tensor = ir.tensor(data[str(value.name)], name=value.name)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        # Wide integers are sizes and axes, which the host reads.
        if value.is_graph_input() and tensor.dtype.is_integer() and tensor.dtype.bitwidth > 8:
            value.const_value = tensor
            graph.inputs.remove(value)
            graph.register_initializer(value)
    called = {node.op_identifier() for node in group}
    functions = [function for key, function in model.functions.items() if key in called]
    return ir.Model(graph, ir_version=max(model.ir_version, 4), functions=functions)
