"""Makes a constant of a fixed size whose root an exporter takes, as for the scale of attention."""

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Names, opset, optional_input, standard_op
from ckconv_ort.passes.analysis.sizes import static
from ckconv_ort.passes.prepare.selection import Accepts
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.editing import remove_unread, take_over, unlisted_outputs

_PICK_A_SIZE = ("Gather", "Shape", "Slice", "Squeeze")


def fold_head_sizes(model: ir.Model, accepts: Accepts) -> bool:
    """False if there was none."""
    casts = [node for node in model.graph.all_nodes() if _may_cast_a_size(node) and accepts(node)]
    if not casts:
        return False
    facts, names, is_changed = Facts(model), Names(model), False
    with unlisted_outputs(model):
        for cast in casts:
            x, y = optional_input(cast, 0), cast.outputs[0]
            sizes, shape, dtype = x and facts.elements(x), static(facts.shape(y)), facts.dtype(y)
            if not sizes or shape is None or not dtype or not dtype.is_floating_point():
                continue
            if len(sizes) == 1 and isinstance(sizes[0], int):
                data = np.full(shape, sizes[0])
                take_over(y, Builder(cast, names, opset(model)).constant(data, dtype))
                remove_unread([y])
                is_changed = True
    return is_changed


def _may_cast_a_size(node: ir.Node) -> bool:
    if standard_op(node) not in ("Cast", "CastLike") or not node.outputs:
        return False
    source = x.producer() if (x := optional_input(node, 0)) else None
    has_root = any(standard_op(each) in ("Pow", "Sqrt") for each in node.outputs[0].consumers())
    return has_root and source is not None and standard_op(source) in _PICK_A_SIZE
