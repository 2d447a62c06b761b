"""Finds a model's random ops, and makes them repeat."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx_ir as ir

from ckconv_ort.model import ModelSource, save_model
from ckconv_ort.passes.analysis.nodes import label, optional_input, standard_op
from ckconv_ort.runtime.model_problems import all_nodes
from ckconv_ort.runtime.probing import scratch_file

_SEED = 1
_TRAINING_MODE_INPUT = 2


@contextmanager
def seeded(source: ModelSource, model: ir.Model) -> Iterator[tuple[ModelSource, list[str]]]:
    """What to run, so that each new session draws the same numbers; and its random ops."""
    if not (nodes := list(filter(_is_random, all_nodes(model)))):
        yield source, []  # As the user gave it.
        return
    for node in nodes:
        typed = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
        node.attributes["seed"] = typed("seed", _SEED)
    with scratch_file() as path:
        save_model(model, path)
        yield path, [f"{label(node)} ({node.op_type})" for node in nodes]


def _is_random(node: ir.Node) -> bool:
    op = standard_op(node)
    if op == "Dropout" and (training := optional_input(node, _TRAINING_MODE_INPUT)) is not None:
        fixed = None if training.is_graph_input() else ir.convenience.get_const_tensor(training)
        return fixed is None or bool(fixed.numpy().any())
    return op.startswith("Random") or op in ("Multinomial", "Bernoulli")
