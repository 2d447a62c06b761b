"""Finds the products whose results decide a tensor's size, as a speech model's durations do.

Such a size jumps with the least error on some input, however well the samples have done.
"""

from collections.abc import Iterator

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import (
    is_product,
    label,
    optional_input,
    reads_no_data,
    standard_op,
    subgraphs,
)

# The inputs on whose elements the size of an op's result depends.
_SIZE_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "NonZero", "Unique"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Split", "Tile"), (1,)),
    **dict.fromkeys(("Loop", "NonMaxSuppression"), (0, 1)),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "TopK": (1,),
}


def size_deciders(graph: ir.Graph) -> dict[str, ir.Node]:
    """For each one's name, the last node whose size it decides."""
    owners = {x: node for node in graph.all_nodes() for g in subgraphs(node) for x in g.inputs}
    seen: set[ir.Node] = set()
    found: dict[str, ir.Node] = {}
    for goal in reversed(list(graph.all_nodes())):
        pending = list(_sizes_of(goal))
        while pending:
            value = pending.pop()
            node = owners.get(value, value.producer()) if value else None
            if node is None or node in seen or standard_op(node) == "Size":
                continue
            seen.add(node)
            if is_product(node):
                found[label(node)] = goal
            pending += [x for index, x in enumerate(node.inputs) if not reads_no_data(node, index)]
            pending += [y for body in subgraphs(node) for y in body.outputs]
    return found


def _sizes_of(node: ir.Node) -> Iterator[ir.Value | None]:
    yield from (optional_input(node, index) for index in _SIZE_INPUTS.get(standard_op(node), ()))
    if standard_op(node) == "Loop":
        yield from (condition for body in subgraphs(node) for condition in body.outputs[:1])
