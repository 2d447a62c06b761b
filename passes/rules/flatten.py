"""The ways to turn [N, C, image...] into [N, features]."""

import math

import onnx_ir as ir

from ckconv_ort.passes.nodes import Refusal, get_int, label, required_input
from ckconv_ort.passes.rewriter import Match, Rewriter
from ckconv_ort.passes.sizes import static
from ckconv_ort.problem import FlattenProblem, LayoutProblem

_NOT_A_FLATTEN = "it is not certain to keep the batch and flatten the rest"


def flatten(node: ir.Node, rewriter: Rewriter) -> Match:
    if get_int(node, "axis", 1) not in (1, 1 - len(rewriter.shape(required_input(node, 0)))):
        raise Refusal(_NOT_A_FLATTEN)
    return _match(node, rewriter)


def squeeze(node: ir.Node, rewriter: Rewriter) -> Match:
    if rewriter.facts.shape(node.outputs[0]) != rewriter.shape(required_input(node, 0))[:2]:
        raise Refusal(_NOT_A_FLATTEN)
    return _match(node, rewriter)


def reshape(node: ir.Node, rewriter: Rewriter) -> Match:
    shape = rewriter.shape(required_input(node, 0))
    target = rewriter.facts.sizes_held(required_input(node, 1))
    if target is None or len(target) != 2:
        raise Refusal(_NOT_A_FLATTEN)
    if not get_int(node, "allowzero", 0):
        target = tuple(old if new == 0 else new for old, new in zip(shape, target, strict=False))
    batch, features = shape[0], _features(node, rewriter)
    if target not in ((batch, features), (batch, -1), (-1, features)):
        raise Refusal(_NOT_A_FLATTEN)
    return _match(node, rewriter)


def _features(node: ir.Node, rewriter: Rewriter) -> int:
    if (sizes := static(rewriter.shape(required_input(node, 0))[1:])) is None:
        raise Refusal("the number of features is not known before the run")
    return math.prod(sizes)


def _match(node: ir.Node, rewriter: Rewriter) -> Match:
    x, features = required_input(node, 0), _features(node, rewriter)
    shape, dtype = rewriter.shape(x), rewriter.compute_dtype(x)
    channels = shape[1]
    assert isinstance(channels, int)

    def emit() -> ir.Value:
        source = rewriter.ours(x)
        # CkFlatten keeps the stored order, which is ONNX's only for one pixel or one channel.
        if channels not in (1, features):
            layout = LayoutProblem(dtype, dtype, channels, len(shape) - 2, to_channels_last=False)
            source = rewriter.add(layout, [source], shape, f"{label(node)}.to_first")
        return rewriter.add(FlattenProblem(dtype), [source], (shape[0], features), node)

    return Match.single([node], (shape[0], features), emit)
