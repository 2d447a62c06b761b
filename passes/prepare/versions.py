"""The pass that raises an old model to the versions that our functions need.

onnx.version_converter rebuilds the whole model and loses metadata on the way. Few ops changed
their form between opsets 7 and 13, so those are edited in place.
"""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import (
    Names,
    Refusal,
    get_int,
    get_string,
    is_used,
    label,
    opset,
    optional_input,
    required_input,
    standard_op,
)
from ckconv_ort.passes.report import Report

OLDEST_OPSET = 13  # The first with a Cast to bf16.
_OLDEST_IR_VERSION = 8  # The first with model-local functions.
_OLDEST_RAISABLE_OPSET = 7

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
        if "" not in model.opset_imports and not any(map(standard_op, model.graph.all_nodes())):
            model.opset_imports[""] = OLDEST_OPSET
        elif version < OLDEST_OPSET:
            if version < _OLDEST_RAISABLE_OPSET:
                raise Refusal(
                    f"the model's opset is {version}, older than {_OLDEST_RAISABLE_OPSET}"
                )
            upgrade = _Upgrade(model)
            for node in list(model.graph.all_nodes()):
                upgrade.edit(node)
            model.opset_imports[""] = OLDEST_OPSET
            self.report.notes.append(f"Raised the opset from {version} to {OLDEST_OPSET}.")
        return ir.passes.PassResult(
            model, (ir_version, version) != (model.ir_version, opset(model))
        )


def _take_weights_off_inputs(model: ir.Model) -> None:
    """IR version 3 lists every weight as an input. From version 4 that makes it overridable."""
    for graph in model.graphs():
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs.clear()
        graph.inputs.extend(inputs)


class _Upgrade:
    def __init__(self, model: ir.Model) -> None:
        self._opset = opset(model)
        self._facts = Facts(model)
        self._names = Names(model)

    def edit(self, node: ir.Node) -> None:
        op_type = standard_op(node)
        if op_type == "Dropout" and self._opset < 10 and any(map(is_used, node.outputs[1:])):
            raise self._refusal(node)  # Its mask was not boolean yet.
        since, attributes = _NOW_INPUTS.get(op_type, (0, ()))
        if self._opset < since:
            self._move_to_inputs(node, attributes)
        if op_type in ("Softmax", "LogSoftmax", "Hardmax"):
            self._softmax(node)
        elif op_type == "Upsample" or (op_type == "Resize" and self._opset == 10):
            self._resize(node)
        elif op_type == "Resize":
            self._resize_11(node)
        elif op_type == "Scatter":
            node.op_type = "ScatterElements"
        elif op_type == "BatchNormalization" and get_int(node, "spatial", 1):
            node.attributes.pop("spatial", None)
        elif op_type == "BatchNormalization" or (op_type == "Scan" and self._opset < 9):
            raise self._refusal(node)

    def _refusal(self, node: ir.Node) -> Refusal:
        return Refusal(
            f"{node.op_type} node {label(node)!r} cannot be raised "
            f"from opset {self._opset} to {OLDEST_OPSET}"
        )

    def _move_to_inputs(self, node: ir.Node, names: tuple[str, ...]) -> None:
        for index, name in enumerate(names, 1):
            if (attribute := node.attributes.pop(name, None)) is None:
                continue
            if attribute.type in (ir.AttributeType.INT, ir.AttributeType.INTS):
                value = self._constant(node, np.array(attribute.value, np.int64, ndmin=1))
            else:
                value = self._constant(node, np.array(attribute.value, np.float32))
                x = required_input(node, 0)
                if node.op_type in ("Clip", "Pad") and self._facts.dtype(x) != ir.DataType.FLOAT:
                    if (dtype := self._facts.dtype(x)) is None:
                        raise self._refusal(node)
                    value = self._before(node, ir.node("Cast", [value], {"to": int(dtype)}))
            node.resize_inputs(index + 1)
            node.replace_input_with(index, value)

    def _softmax(self, node: ir.Node) -> None:
        """It used to run over all the axes from `axis` on, as one."""
        x, axis = required_input(node, 0), get_int(node, "axis", 1)
        node.attributes["axis"] = ir.AttrInt64("axis", -1)
        if axis in (-1, len(self._facts.shape(x) or ()) - 1):
            return
        shape = self._before(node, ir.node("Shape", [x]))
        rows = self._before(node, ir.node("Flatten", [x], {"axis": axis}))
        softmax = self._before(node, ir.node(node.op_type, [rows], {"axis": -1}))
        node.op_type = "Reshape"
        node.attributes.clear()
        node.resize_inputs(2)
        node.replace_input_with(0, softmax)
        node.replace_input_with(1, shape)

    def _resize(self, node: ir.Node) -> None:
        scales, rounding = required_input(node, 1), "floor"
        if node.op_type == "Resize" and get_string(node, "mode", "nearest") == "nearest":
            # The runtime rounds up on the axes that shrink, and down on those that grow.
            factors = self._facts.constant(scales)
            if factors is None or factors.min() < 1 < factors.max():
                raise self._refusal(node)
            rounding = "ceil" if factors.min() < 1 else "floor"
        node.op_type = "Resize"
        node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
        node.attributes.add(ir.AttrString("nearest_mode", rounding))
        node.resize_inputs(3)
        node.replace_input_with(1, None)
        node.replace_input_with(2, scales)

    def _resize_11(self, node: ir.Node) -> None:
        if get_string(node, "coordinate_transformation_mode", "") == "tf_half_pixel_for_nn":
            raise self._refusal(node)
        if optional_input(node, 3) is not None:
            node.replace_input_with(2, None)  # An empty tensor stood in for the scales.

    def _constant(self, node: ir.Node, array: Array) -> ir.Value:
        return self._before(node, ir.node("Constant", [], {"value": ir.tensor(array)}))

    def _before(self, node: ir.Node, new: ir.Node) -> ir.Value:
        new.name = self._names.fresh(f"{label(node)}.{new.op_type}")
        new.outputs[0].name = self._names.fresh(f"{new.name}.out")
        node.prepend(new)
        return new.outputs[0]
