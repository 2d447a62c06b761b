"""A rule checks one node, and returns a candidate or raises a `Refusal`. It edits nothing."""

import contextlib
from collections.abc import Callable

import onnx_ir as ir

from ckconv_ort.passes.analysis.nodes import (
    FUSED,
    MICROSOFT,
    Refusal,
    malformed,
    standard_op,
)
from ckconv_ort.passes.fusion.formulas import Formula
from ckconv_ort.passes.fusion.products import Product
from ckconv_ort.passes.fusion.quantized_products import QuantizedProduct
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
    quantized_products,
    quantizing,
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
RuleResult = Match | Product | QuantizedProduct | Formula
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
    "ConvInteger": quantized_products.on_integers,
    "ConvTranspose": products.conv,
    "CumSum": scans.cumulative_sum,
    "DepthToSpace": depth_to_space.depth_to_space,
    "DequantizeLinear": quantizing.dequantize,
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
    "MatMulInteger": quantized_products.on_integers,
    "MaxPool": pools.windowed,
    "Pad": movement.pad,
    "QuantizeLinear": quantizing.quantize,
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
    if not node.outputs:
        raise malformed(node, "it has no output")
    candidate = rule(node, rewriter)
    if isinstance(candidate, Product):
        with contextlib.suppress(Refusal):  # It then multiplies the dequantized factors.
            return quantized_products.between_dequantizers(candidate, rewriter)
    return candidate


def match_pattern(node: ir.Node, rewriter: Rewriter) -> Match | None:
    for pattern in PATTERNS.get(standard_op(node), ()) if node.outputs else ():
        with contextlib.suppress(Refusal):  # The rules then take the nodes one by one.
            return pattern(node, rewriter)
    return None
