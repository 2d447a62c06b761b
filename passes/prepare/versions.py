"""The pass that raises an old model to the versions that our functions need.

onnx.version_converter rebuilds the whole model and loses metadata on the way. Few ops changed
their form between opsets 7 and 13, so those are edited in place.
"""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis import nodes
from ckconv_ort.passes.analysis.attributes import get_int, get_string
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, Refusal, opset, required_input
from ckconv_ort.passes.report import Report
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.editing import set_inputs, turn_into

OLDEST_OPSET = 13  # The first with a Cast to bf16.
_OLDEST_IR_VERSION = 8  # The first with model-local functions.
_OLDEST_RAISABLE = 7

# The opset in which attributes became inputs, and those attributes in the order of the inputs.
_NOW_INPUTS = {
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
}


def require_opset(version: int) -> None:
    if version < OLDEST_OPSET:
        raise Refusal(f"the model's opset is {version}, and ours need {OLDEST_OPSET}")


class RaiseVersions(ir.passes.InPlacePass):
    """Raises the opset to 13 and the IR version to 8, where they are older.

    It raises a `Refusal`, with the model half edited, at a node that opset 13 cannot express.
    """

    def __init__(self, report: Report | None = None) -> None:
        self.report = report or Report()

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        ir_version, version = model.ir_version, opset(model)
        if ir_version < _OLDEST_IR_VERSION:
            if ir_version < 4:
                _take_weights_off_inputs(model)
            model.ir_version = _OLDEST_IR_VERSION
            self.report.notes.append(
                f"Raised the IR version from {ir_version} to {_OLDEST_IR_VERSION}."
                + (" The weights are no longer inputs." if ir_version < 4 else "")
            )
        if "" not in model.opset_imports and all(node.domain for node in model.graph.all_nodes()):
            model.opset_imports[""] = OLDEST_OPSET
        elif version < OLDEST_OPSET:
            if version < _OLDEST_RAISABLE:
                raise Refusal(f"the model's opset is {version}, older than {_OLDEST_RAISABLE}")
            facts, names = Facts(model), Names(model)
            for node in list(model.graph.all_nodes()):
                _upgrade(node, Builder(node, names, version), facts)
            model.opset_imports[""] = OLDEST_OPSET
            self.report.notes.append(f"Raised the opset from {version} to {OLDEST_OPSET}.")
        modified = (ir_version, version) != (model.ir_version, opset(model))
        return ir.passes.PassResult(model, modified)


def _take_weights_off_inputs(model: ir.Model) -> None:
    """IR version 3 lists every weight as an input. From version 4 that makes it overridable."""
    for graph in model.graphs():
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(inputs)


def _upgrade(node: ir.Node, op: Builder, facts: Facts) -> None:
    """`op.opset` is the old one."""
    op_type = nodes.standard_op(node)
    if op_type == "Dropout" and op.opset < 10 and any(map(nodes.is_used, node.outputs[1:])):
        raise _refusal(node, op.opset)  # Its mask was not boolean yet.
    since, attributes = _NOW_INPUTS.get(op_type, (0, ()))
    if op.opset < since:
        _move_to_inputs(node, attributes, op, facts)
    if op_type in ("Softmax", "LogSoftmax", "Hardmax"):
        _softmax(node, op, facts)
    elif op_type == "Upsample" or (op_type == "Resize" and op.opset == 10):
        _resize(node, op, facts)
    elif op_type == "Resize":
        if get_string(node, "coordinate_transformation_mode", "") == "tf_half_pixel_for_nn":
            raise _refusal(node, op.opset)
        if nodes.optional_input(node, 3) is not None:
            node.replace_input_with(2, None)  # An empty tensor stood in for the scales.
    elif op_type == "Scatter":
        node.op_type = "ScatterElements"
    elif op_type == "BatchNormalization" and get_int(node, "spatial", 1):
        node.attributes.pop("spatial", None)
    elif op_type == "BatchNormalization" or (op_type == "Scan" and op.opset < 9):
        raise _refusal(node, op.opset)


def _refusal(node: ir.Node, version: int) -> Refusal:
    subject = f"{node.op_type} node {nodes.label(node)!r}"
    return Refusal(f"{subject} cannot be raised from opset {version} to {OLDEST_OPSET}")


def _move_to_inputs(node: ir.Node, names: tuple[str, ...], op: Builder, facts: Facts) -> None:
    for index, name in enumerate(names, 1):
        if (attribute := node.attributes.pop(name, None)) is None:
            continue
        if attribute.type in (ir.AttributeType.INT, ir.AttributeType.INTS):
            value = op.constant(np.atleast_1d(attribute.value), ir.DataType.INT64)
        else:
            value = op.constant(attribute.value, ir.DataType.FLOAT)
            dtype = facts.dtype(required_input(node, 0))
            if node.op_type in ("Clip", "Pad") and dtype != ir.DataType.FLOAT:
                if dtype is None:
                    raise _refusal(node, op.opset)
                value = op("Cast", value, to=int(dtype))
        node.resize_inputs(index + 1)
        node.replace_input_with(index, value)


def _softmax(node: ir.Node, op: Builder, facts: Facts) -> None:
    """It used to run over all the axes from `axis` on, as one."""
    x, axis = required_input(node, 0), get_int(node, "axis", 1)
    node.attributes["axis"] = ir.AttrInt64("axis", -1)
    if axis not in (-1, len(facts.shape(x) or ()) - 1):
        shape = op("Shape", x)
        turn_into(node, "Reshape", op(node.op_type, op("Flatten", x, axis=axis), axis=-1), shape)


def _resize(node: ir.Node, op: Builder, facts: Facts) -> None:
    scales, rounding = required_input(node, 1), "floor"
    if node.op_type == "Resize" and get_string(node, "mode", "nearest") == "nearest":
        # The runtime rounds up on the axes that shrink, and down on those that grow.
        factors = facts.constant(scales)
        if factors is None or factors.min() < 1 < factors.max():
            raise _refusal(node, op.opset)
        rounding = "ceil" if factors.min() < 1 else "floor"
    node.op_type = "Resize"
    node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
    node.attributes.add(ir.AttrString("nearest_mode", rounding))
    set_inputs(node, node.inputs[0], None, scales)
