"""Looks inside a model: runs a copy of it that gives out its inner values."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.convenience import replace_nodes_and_values

from ckconv_ort.model import Feeds, save_model
from ckconv_ort.ops import DOMAIN, FP8S, DType
from ckconv_ort.passes.analysis.nodes import Names, is_convolution, label, standard_op, subgraphs
from ckconv_ort.passes.rewriting.rewriter import SOURCE_KEY, key_for
from ckconv_ort.runtime.sessions import runtime_errors

Opener = Callable[[Path], ort.InferenceSession]


@contextmanager
def scratch_file() -> Iterator[Path]:
    """A path for a model. Unlike a ModelProto, a file may pass 2 GB."""
    with tempfile.TemporaryDirectory(prefix="ckconv-") as folder:
        yield Path(folder, "model.onnx")


def source_name(value: ir.Value) -> str | None:
    """The name that a value of an optimized model has in the original, if it is there at all."""
    node = value.producer()
    return (node and node.metadata_props.get(key_for(value, SOURCE_KEY))) or value.name


def probe(model: ir.Model, values: Sequence[ir.Value], feeds: Feeds, opener: Opener) -> list[Any]:
    """What `values`, of the main graph, hold in a run. The model is left as it was."""
    if not values:
        return []
    with probing(model, values, opener) as run:
        return run(feeds)


@contextmanager
def probing(
    model: ir.Model, values: Sequence[ir.Value], opener: Opener
) -> Iterator[Callable[[Feeds], list[Any]]]:
    """Like `probe`, for several runs of one session."""
    graph, names = model.graph, Names(model)
    outputs = list(graph.outputs)
    foreign = {value: dtype for value in values if (dtype := _foreign_dtype(value))}
    casts = {
        value: ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)}, name=names.fresh("probe"))
        for value in foreign
    }
    for cast in casts.values():
        cast.outputs[0].name = names.fresh("probed")
        graph.append(cast)
    fetched = [casts[value].outputs[0] if value in casts else value for value in values]
    graph.outputs[:] = list(dict.fromkeys(outputs + fetched))

    def run(opened: ort.InferenceSession, feeds: Feeds) -> list[Any]:
        arrays = opened.run([value.name for value in fetched], feeds) if fetched else []
        return [
            array.astype(foreign[value].numpy()) if value in casts else array
            for value, array in zip(values, arrays, strict=True)
        ]

    try:
        with scratch_file() as path, runtime_errors("cannot run the model layer by layer"):
            save_model(model, path)
            yield partial(run, opener(path))
    finally:
        graph.outputs[:] = outputs
        graph.remove(list(casts.values()), safe=True)


def take_branches(model: ir.Model, feeds: Feeds, opener: Opener) -> None:
    """Replaces each If that holds convolutions by the branch that `feeds` take."""
    while forks := list(filter(_is_fork, model.graph)):
        conditions = [condition for fork in forks if (condition := fork.inputs[0]) is not None]
        for fork, taken in zip(forks, probe(model, conditions, feeds, opener), strict=True):
            _inline(model, fork, fork.attributes[f"{'then' if taken else 'else'}_branch"].value)
        name_nodes(model)


def profile_nodes(
    model: ir.Model,
    open_with: Callable[[Path, ort.SessionOptions], ort.InferenceSession],
    options: ort.SessionOptions,
    feeds: Feeds,
    runs: int,
) -> list[tuple[str, dict[str, Any]]]:
    """The node's name and the profiler's event, for each time that a node runs on the host."""
    with scratch_file() as path:
        save_model(model, path)
        options.enable_profiling, options.profile_file_prefix = True, str(path)
        opened = open_with(path, options)
        for _ in range(runs):
            opened.run(None, feeds)
        events = json.loads(Path(opened.end_profiling()).read_text(errors="replace"), strict=False)
    return [
        (event["name"].removesuffix("_kernel_time"), event)
        for event in events
        if event.get("args", {}).get("provider") == "CPUExecutionProvider"
    ]


def name_nodes(model: ir.Model) -> None:
    """Gives each node a name of its own, which ONNX does not require."""
    names, seen = Names(model), set[str | None]()
    for node in model.graph.all_nodes():
        if not node.name or node.name in seen:
            node.name = names.fresh(node.name or f"{label(node)}.{node.op_type}")
        seen.add(node.name)


def _foreign_dtype(value: ir.Value) -> ir.DataType | None:
    """Its type, if the runtime cannot hand NumPy such an array."""
    node, dtype = value.producer(), value.dtype
    if node is not None and node.domain == DOMAIN:
        stated = node.attributes.get_int("out_dtype") or node.attributes.get_int("dtype")
        dtype = ir.DataType(stated or 0)
    return dtype if dtype in [*map(ir.DataType, (DType.bf16, *FP8S))] else None


def _is_fork(node: ir.Node) -> bool:
    inside = (inner for branch in subgraphs(node) for inner in branch.all_nodes())
    return standard_op(node) == "If" and any(map(is_convolution, inside))


def _inline(model: ir.Model, fork: ir.Node, branch: ir.Graph) -> None:
    graph, names = model.graph, Names(model)
    results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    # A branch may use a name that the graph, or a branch taken before, has too.
    taken = {value.name for node in graph for value in node.outputs} | set(graph.initializers)
    for value in (*weights, *(value for node in nodes for value in node.outputs)):
        if value.name and value.name in taken:
            value.name = names.fresh(value.name)
    for weight in weights:
        graph.register_initializer(weight)
    # The branch that is not taken must not stay on as a reader of the graph's values.
    for node in (inner for other in subgraphs(fork) for inner in other.all_nodes()):
        node.resize_inputs(0)
    copies = [ir.node("Identity", [result], name=label(fork)) for result in results]
    successors = [copy.outputs[0] for copy in copies]
    replace_nodes_and_values(graph, fork, [fork], nodes + copies, fork.outputs, successors)
