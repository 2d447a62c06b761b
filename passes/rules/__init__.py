"""A rule checks one node, and returns a candidate or raises a `Refusal`. It edits nothing."""

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import (
    FUSED,
    MICROSOFT,
    Refusal,
    gradient_op,
    malformed,
    readers,
    standard_op,
)
from ckconv_ort.passes.fusion.formulas import Formula
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.rewriting.matches import Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules import (
    attention,
    counting,
    depth_to_space,
    elementwise,
    fills,
    gathers,
    gradients,
    grid_sample,
    integers,
    matrices,
    movement,
    norms,
    pools,
    products,
    recurrent,
    reductions,
    repeats,
    requantizing,
    reshapes,
    resize,
    row_norms,
    scans,
    softmax,
    strided,
    training,
)

# Products and formulas become matches once it is known what to fuse.
RuleResult = Match | Product | Formula
Rule = Callable[[ir.Node, Rewriter], RuleResult]

RULES: dict[str, Rule] = {
    **dict.fromkeys(elementwise.TERMS, elementwise.formula),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), reshapes.reshape),
    **dict.fromkeys(reductions.OP_TYPES, reductions.reduce),
    "ArgMax": scans.arg_extreme,
    "ArgMin": scans.arg_extreme,
    "Attention": attention.attention,
    "AveragePool": pools.windowed,
    "Concat": movement.concat,
    "ConstantOfShape": fills.constant_of_shape,
    "Conv": products.conv,
    "ConvTranspose": products.conv,
    "CumSum": scans.cumulative_sum,
    "DepthToSpace": depth_to_space.depth_to_space,
    "Expand": repeats.repeat,
    "Gather": gathers.gather,
    "GatherElements": gathers.gather_elements,
    "GatherND": gathers.gather_nd,
    "Gemm": matrices.product,
    "GridSample": grid_sample.grid_sample,
    "GroupNormalization": norms.group_norm,
    "GRU": recurrent.recurrent,
    "InstanceNormalization": norms.group_norm,
    "LayerNormalization": norms.layer_norm,
    "LogSoftmax": softmax.softmax,
    "LpNormalization": row_norms.lp_norm,
    "LRN": norms.local_response_norm,
    "LSTM": recurrent.recurrent,
    "MatMul": matrices.product,
    "MaxPool": pools.windowed,
    "Pad": movement.pad,
    "Range": integers.range_,
    "Resize": resize.resize,
    "RMSNormalization": row_norms.rms_norm,
    "SimplifiedLayerNormalization": row_norms.rms_norm,
    "Slice": movement.slice_,
    "Softmax": softmax.softmax,
    "SpaceToDepth": depth_to_space.space_to_depth,
    "Split": movement.split,
    "Tile": repeats.repeat,
    "Transpose": reshapes.transpose,
    f"{FUSED}.BatchNormalization": training.batch_norm,
    f"{FUSED}.BatchNormalizationGrad": training.batch_norm_grad,
    f"{FUSED}.DropoutMask": training.dropout_mask,
    f"{FUSED}.MaxPoolGrad": training.max_pool_grad,
    f"{FUSED}.OneHot": training.one_hot,
    f"{MICROSOFT}.ConvGrad": gradients.conv_grad,
    f"{MICROSOFT}.ConvTransposeGrad": gradients.conv_transpose_grad,
}

# Each looks at several nodes, and is tried before the rules at the node of that type among them.
PATTERNS: dict[str, tuple[Callable[[ir.Node, Rewriter], Match], ...]] = {
    **dict.fromkeys(row_norms.OP_TYPES, (row_norms.spelled_norm,)),
    **dict.fromkeys(("Cast", "CastLike"), (integers.integer_cast,)),
    **dict.fromkeys(("Gather", "GatherND"), (counting.leading_gather,)),
    "AveragePool": (requantizing.average_pool,),
    "Concat": (requantizing.concat,),
    "GlobalAveragePool": (requantizing.global_average_pool,),
    "GreaterOrEqual": (counting.never_negative,),
    "ReduceMean": (norms.spelled_layer_norm, row_norms.spelled_norm),
    "Reshape": (norms.spelled_group_norm, reshapes.channel_shuffle, strided.dense_view),
    "Softmax": (attention.spelled_attention,),
}


def match_node(node: ir.Node, rewriter: Rewriter) -> RuleResult:
    if (rule := RULES.get(elementwise.full_name(node))) is None:
        raise Refusal(f"there is no kernel for {node.op_type}")
    is_training = gradient_op(node) or node.domain == FUSED
    if not is_training and _is_quantized(node, rule in (products.conv, matrices.product)):
        raise Refusal("it is quantized (QDQ), and stays whole for the runtime's integer kernels")
    if not node.outputs:
        raise malformed(node, "it has no output")
    return rule(node, rewriter)


def match_pattern(node: ir.Node, rewriter: Rewriter) -> Match | None:
    for pattern in PATTERNS.get(standard_op(node), ()) if node.outputs else ():
        with contextlib.suppress(Refusal):  # The rules then take the nodes one by one.
            return pattern(node, rewriter)
    return None


def _is_quantized(node: ir.Node, is_product: bool) -> bool:
    producers = filter(None, (value.producer() for value in filter(None, node.inputs)))
    if not any(producer.op_type == "DequantizeLinear" for producer in producers):
        return False
    followers = (reader for value in node.outputs for reader in readers(value))
    return is_product or any(reader.op_type == "QuantizeLinear" for reader in followers)
