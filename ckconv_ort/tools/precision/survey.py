"""What one run of the original on each sample shows: its values' ranges, and its arithmetic."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ckconv_ort import passes
from ckconv_ort.model import Feeds, ModelSource, load_model
from ckconv_ort.ops import FLOATS, Dims
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, is_product, opset, required_input, standard_op
from ckconv_ort.passes.analysis.sizes import static
from ckconv_ort.passes.prepare.selection import NamedTypes
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.runtime.probing import probing, take_branches
from ckconv_ort.runtime.sessions import open_stock, unoptimized
from ckconv_ort.tools.precision.trials import quiet_options


@dataclass
class Survey:
    """By the name of a node, or of an input."""

    peaks: dict[str, float] = field(default_factory=dict)
    """The largest finite magnitude that it gave."""
    work: Counter[str] = field(default_factory=Counter)
    """The multiply-adds of each product that the samples reach."""
    hidden: set[str] = field(default_factory=set)
    """The products in a body that cannot be looked into. They count by their weights."""


def survey(source: ModelSource, samples: Sequence[Feeds]) -> Survey:
    found, (model, names) = Survey(), _opened(source)
    if not any(standard_op(node) == "If" for node in model.graph):
        _measure(model, names, samples, found)
        return found
    for index, feeds in enumerate(samples):  # Each may take other branches.
        model, names = _opened(source) if index else (model, names)
        take_branches(model, feeds, partial(open_stock, options=quiet_options()))
        _measure(model, names, [feeds], found)
    return found


def _opened(source: ModelSource) -> tuple[ir.Model, NamedTypes]:
    model = load_model(source)
    passes.InlineConvolutions()(model)
    names = NamedTypes(model, {})
    passes.RaiseVersions(passes.Report())(model)
    passes.SplitFusedOps()(model)
    return model, names


def _measure(model: ir.Model, names: NamedTypes, samples: Sequence[Feeds], found: Survey) -> None:
    """The graph reduces each value itself, as all of them together may not fit in memory."""
    graph, facts, fresh = model.graph, Facts(model), Names(model)
    for inner in graph.all_nodes():
        if inner.graph is not graph and _is_float_product(inner, facts):
            found.hidden.add(name := names.name_of(inner))
            found.work[name] += math.prod(static(facts.shape(required_input(inner, 1))) or ())
    nodes = list(graph)
    # A builder adds ahead of a node, so the last one needs a successor.
    graph.append(end := ir.node("Constant", [], {"value_int": 0}, name=fresh.fresh("end")))
    end.outputs[0].name = fresh.fresh("end")
    peaks: list[tuple[str, ir.Value]] = []
    shapes: dict[ir.Node, list[ir.Value]] = {}
    for node, place in zip([None, *nodes], [*nodes, end], strict=True):
        op = Builder(place, fresh, opset(model))
        for value in node.outputs if node else graph.inputs:
            if value.name and _is_float(value, facts) and facts.tensor(value) is None:
                peaks.append((names.name_of(node) if node else value.name, _peak(op, value)))
        if node and _is_float_product(node, facts):
            tensors = filter(None, [*node.inputs[:3], *node.outputs[:1]])
            shapes[node] = [op("Shape", value) for value in tensors if value.name]
    options = unoptimized(quiet_options())
    # By default the runtime would put off the reductions, and hold their inputs.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    wanted = [*(peak for _, peak in peaks), *(x for each in shapes.values() for x in each)]
    with probing(model, wanted, partial(open_stock, options=options)) as run:
        for feeds in samples:
            results = dict(zip(wanted, run(feeds), strict=True))
            for name, peak in peaks:
                found.peaks[name] = max(found.peaks.get(name, 0), float(results[peak]))
            for node, sizes in shapes.items():
                dims = [tuple(results[each].tolist()) for each in sizes]
                found.work[names.name_of(node)] += _multiply_adds(node, dims)


def _is_float(value: ir.Value | None, facts: Facts) -> bool:
    return value is not None and facts.dtype(value) in [int(each) for each in FLOATS]


def _is_float_product(node: ir.Node, facts: Facts) -> bool:
    if not is_product(node) or len(node.inputs) < 2 or node.inputs[1] is None:
        return False
    types = (facts.dtype(value) for value in filter(None, node.inputs[:2]))
    return all(dtype is None or dtype in [int(each) for each in FLOATS] for dtype in types)


def _peak(op: Builder, value: ir.Value) -> ir.Value:
    """An infinity, as in a mask, is the same in every type."""
    zero, infinity = (op.constant([number], ir.DataType.FLOAT) for number in (0, np.inf))
    sizes = op("Abs", op("Reshape", op("Cast", value, to=int(ir.DataType.FLOAT)), [-1]))
    finite = op("Where", op("Less", sizes, infinity), sizes, zero)
    return op("ReduceMax", op("Concat", finite, zero, axis=0), keepdims=0)


def _multiply_adds(node: ir.Node, shapes: Sequence[Dims]) -> int:
    """`shapes` are those of its first inputs, and of its first output if it has that."""
    x, w, y = shapes[0], shapes[1], shapes[-1]
    match node.op_type:
        case "ConvTranspose":
            return math.prod(x) * math.prod(w[1:])
        case "Gemm" | "MatMul":
            return math.prod(y) * x[0 if get_int(node, "transA", 0) else -1]
        case "GRU" | "LSTM":
            return math.prod(x[:2]) * (math.prod(w) + math.prod(shapes[2]))
        case "Attention":
            return (math.prod(x) + math.prod(y)) * w[-2]
    return math.prod(y) * math.prod(w[1:])
