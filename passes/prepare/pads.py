"""The pass that moves an explicit Pad into the convolutions that read it."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.attributes import get_float, get_ints, get_string
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import optional_input, standard_op
from ckconv_ort.passes.prepare.selection import SelectivePass
from ckconv_ort.passes.rewriting.editing import remove_unread, unlisted_outputs


class FoldPads(SelectivePass):
    """Adds a Pad's sizes to the `pads` of each Conv that reads it, where both are accepted.

    That is exact for constant amounts of zeros, none negative, around the image alone, before a
    Conv that does not work out its own padding. The Pad stays for its other readers.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        padded = [node for node in model.graph.all_nodes() if self._pad_before(node)]
        if not padded:
            return ir.passes.PassResult(model, modified=False)
        facts, count = Facts(model), 0
        with unlisted_outputs(model):
            for conv in padded:
                while (pad := self._pad_before(conv)) and _fold(pad, conv, facts):
                    count += 1
        if count:
            self.report.notes.append(f"Moved {count} of the explicit pads into convolutions.")
        return ir.passes.PassResult(model, modified=bool(count))

    def _pad_before(self, conv: ir.Node) -> ir.Node | None:
        if standard_op(conv) != "Conv" or (x := optional_input(conv, 0)) is None:
            return None
        pad = x.producer()
        if pad is None or standard_op(pad) != "Pad" or not all(map(self.accepts, (pad, conv))):
            return None
        return pad


def _fold(pad: ir.Node, conv: ir.Node, facts: Facts) -> bool:
    weight, source = optional_input(conv, 1), optional_input(pad, 0)
    rank = len((weight and facts.shape(weight)) or ())
    if source is None or rank < 3 or not _fills_with_zeros(pad, facts):
        return False
    added = _amounts(pad, rank, facts)
    if added is None or added[:, :2].any() or added.min() < 0:
        return False
    own = get_ints(conv, "pads", (0,) * (2 * rank - 4))
    auto_pad = get_string(conv, "auto_pad", "") or "NOTSET"
    is_explicit = auto_pad == "NOTSET" or (auto_pad == "VALID" and not any(own))
    if not is_explicit or len(own) != 2 * rank - 4 or min(own) < 0:
        return False
    conv.attributes.pop("auto_pad", None)
    conv.attributes.add(ir.AttrInt64s("pads", (added[:, 2:].ravel() + own).tolist()))
    conv.replace_input_with(0, source)
    remove_unread(pad.outputs)
    return True


def _fills_with_zeros(pad: ir.Node, facts: Facts) -> bool:
    if get_string(pad, "mode", "constant") != "constant":
        return False
    if (fill := optional_input(pad, 2)) is None:
        return get_float(pad, "value", 0.0) == 0
    data = facts.constant(fill)
    return data is not None and data.size == 1 and not data.any()


def _amounts(pad: ir.Node, rank: int, facts: Facts) -> Array | None:
    """[begin or end, axis], if they are constant and well formed."""
    sizes, axes = optional_input(pad, 1), optional_input(pad, 3)
    stated = get_ints(pad, "pads") if sizes is None else facts.constant(sizes)
    chosen = np.arange(rank) if axes is None else facts.constant(axes)
    if stated is None or chosen is None or np.shape(stated) != (2 * chosen.size,):
        return None
    distinct = {axis % rank for axis in chosen.ravel().tolist() if axis in range(-rank, rank)}
    if chosen.dtype.kind != "i" or chosen.shape != (len(distinct),):
        return None
    amounts = np.zeros((2, rank), np.int64)
    amounts[:, chosen] = np.reshape(stated, (2, -1))
    return amounts
