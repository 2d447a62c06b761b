"""The pass that spells out each of our ops in standard ones, for a runtime without the library."""

import onnx.parser
import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, Attributes, Problem, base_name, decode
from ckconv_ort.ops.problem import ConvProblem, PoolProblem
from ckconv_ort.ops.tensor_problems import ConcatProblem, ElementwiseProblem, ResizeProblem
from ckconv_ort.passes.analysis.nodes import opset
from ckconv_ort.passes.fallback import backward as backward
from ckconv_ort.passes.fallback import tensors as tensors
from ckconv_ort.passes.fallback.scopes import separate_names

# The bodies use only what means the same in every opset from 13 on. An attribute that the caller
# leaves out, as it does one of pads and auto_pad, is left out of the body too.
_WINDOW_NAMES = "kernel_shape, strides, dilations, pads, auto_pad, to_first, to_last"
_PRODUCT_NAMES = (
    "dtype, in_channels, out_channels, tf32, clamp_min, clamp_max, expression, operands"
)
_GRADIENT_NAMES = f"dtype, in_channels, out_channels, tf32, group, {_WINDOW_NAMES}"
_WINDOW = """kernel_shape: ints = @kernel_shape, strides: ints = @strides, pads: ints = @pads,
    auto_pad: string = @auto_pad"""
_POOL_NAMES = f"dtype, channels, ceil_mode, fallback_pads, {_WINDOW_NAMES}"
_POOL_WINDOW = _WINDOW.replace("@pads", "@fallback_pads") + ", ceil_mode: int = @ceil_mode"

_LOAD = """
    x_wide = Cast <to = 1> (X)
    x = Transpose <perm: ints = @to_first> (x_wide)
"""
_STORE = """
    y_last = Transpose <perm: ints = @to_last> (y)
    Y = Cast <to: int = @dtype> (y_last)
"""
_CONVOLVE = f"""{_LOAD}
    w_wide = Cast <to = 1> (W)
    w = Transpose <perm: ints = @to_first> (w_wide)
    y = Conv <{_WINDOW}, dilations: ints = @dilations, group: int = @group> (x, w, B)
    product = Transpose <perm: ints = @to_last> (y)
"""
_MULTIPLY = """
    x = Cast <to = 1> (X)
    w_wide = Cast <to = 1> (W)
    w = Transpose <perm = [1, 0]> (w_wide)
    sums = MatMul (x, w)
    product = Add (sums, B)
"""
_CONV_NAMES = f"{_PRODUCT_NAMES}, group, {_WINDOW_NAMES}"
_TRANSPOSED_NAMES = f"{_CONV_NAMES}, output_padding, output_shape, {backward.NAMES}"

_STAMPED = (*backward.OPS, *tensors.RESIZES, "CkAveragePool", "CkMaxPool")

_FUNCTIONS = {
    "CkConvGradData": f"""<{_GRADIENT_NAMES}, {backward.NAMES}> (dY, W, X) => (dX) {{
        {backward.DATA}
    }}""",
    "CkConvGradWeight": f"""<{_GRADIENT_NAMES}, {backward.NAMES}> (dY, X) => (dW) {{
        {backward.WEIGHT}
    }}""",
    "CkConvGradBias": f"<dtype, channels, to_first, to_last> (dY) => (dB) {{ {backward.BIAS} }}",
    # MaxPool may drop a NaN, so a second pool finds the windows with one: sqrt(-1) poisons those.
    "CkMaxPool": f"""<{_POOL_NAMES}> (X) => (Y) {{
        {_LOAD}
        largest = MaxPool <{_POOL_WINDOW}> (x)
        is_nan = IsNaN (x)
        marks = Cast <to = 1> (is_nan)
        marked = MaxPool <{_POOL_WINDOW}> (marks)
        negated = Neg (marked)
        poison = Sqrt (negated)
        y = Add (largest, poison)
        {_STORE}
    }}""",
    "CkAveragePool": f"""<{_POOL_NAMES}, count_include_pad> (X) => (Y) {{
        {_LOAD}
        y = AveragePool <{_POOL_WINDOW}, count_include_pad: int = @count_include_pad> (x)
        {_STORE}
    }}""",
    "CkGlobalAveragePool": f"""<dtype, channels, to_first, to_last> (X) => (Y) {{
        {_LOAD}
        y = GlobalAveragePool (x)
        {_STORE}
    }}""",
    "CkLayout": """<dtype, in_dtype, channels, channels_last, perm> (X) => (Y) {
        x = Cast <to = 1> (X)
        y = Transpose <perm: ints = @perm> (x)
        Y = Cast <to: int = @dtype> (y)
    }""",
    "CkFlatten": "<dtype> (X) => (Y) { Y = Flatten <axis = 1> (X) }",
}


class AddFallbackFunctions(ir.passes.InPlacePass):
    """Gives each of our ops that the model uses its function, in the model's own opset."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        separated = separate_names(model)
        ours = [node for node in model.graph.all_nodes() if node.domain == DOMAIN]
        stamped = [_stamp(node) for node in ours if base_name(node.op_type) in _STAMPED]
        missing = {n.op_type: n for n in ours if (DOMAIN, n.op_type, "") not in model.functions}
        fixed = _FUNCTIONS | tensors.functions(opset(model))
        header = f'<domain: "{DOMAIN}", opset_import: ["": {opset(model)}]>'
        for op_type in sorted(missing):
            text = fixed.get(op_type) or _function(_problem(missing[op_type]))
            proto = onnx.parser.parse_function(f"{header} {op_type} {text}")
            model.functions[DOMAIN, op_type, ""] = ir.serde.deserialize_function(proto)
        return ir.passes.PassResult(model, modified=separated or bool(missing) or any(stamped))


def _problem(node: ir.Node) -> Problem:
    return decode(node.op_type, {name: each.value for name, each in node.attributes.items()})


def _function(problem: Problem) -> str:
    """The function of an op that has aliases."""
    if isinstance(problem, ElementwiseProblem):
        return tensors.elementwise(problem.expression, len(problem.shapes))
    if isinstance(problem, ConcatProblem):
        return tensors.concat(len(problem.shapes))
    assert isinstance(problem, ConvProblem)
    epilogue = problem.epilogue
    if problem.transposition:
        names, product = _TRANSPOSED_NAMES, backward.TRANSPOSED
    else:
        names, product = (
            (_CONV_NAMES, _CONVOLVE) if problem.window.rank else (_PRODUCT_NAMES, _MULTIPLY)
        )
    total = "total" if epilogue.residual else "product"
    residual = "z = Cast <to = 1> (Z)  total = Add (product, z)" * epilogue.residual
    operands = [f"E{index}" for index in range(len(epilogue.operands))]
    inputs = ", ".join(["X", "W", "B", *["Z"] * epilogue.residual, *operands])
    # What Clip, Max and Min make of NaN depends on the runtime. A comparison with it is false.
    return f"""<{names}> ({inputs}) => (Y) {{
        {product} {residual}
        low = Constant <value_float: float = @clamp_min> ()
        high = Constant <value_float: float = @clamp_max> ()
        is_low = Less ({total}, low)
        raised = Where (is_low, low, {total})
        is_high = Greater (raised, high)
        clamped = Where (is_high, high, raised)
        {tensors.evaluate(epilogue.expression, ["clamped", *operands])}
    }}"""


def _stamp(node: ir.Node) -> bool:
    """Adds the attributes that only the function reads. False if they were there."""
    problem = _problem(node)
    attributes: Attributes
    if isinstance(problem, ResizeProblem):
        attributes = tensors.resize_attributes(len(problem.shape))
    elif isinstance(problem, PoolProblem):
        attributes = _pool_attributes(problem)
    else:
        assert isinstance(problem, ConvProblem)
        attributes = backward.attributes(problem)
    before = len(node.attributes)
    for attribute in ir.convenience.convert_attributes(attributes):
        node.attributes.add(attribute)
    return len(node.attributes) > before


def _pool_attributes(problem: PoolProblem) -> Attributes:
    """The pads of ONNX's pool, which lack what `ceil_mode` has added to ours."""
    window = problem.window
    if window.auto_pad != "NOTSET":
        return {}
    ends = zip(window.pads_end, window.strides, strict=True)
    stated = tuple(end - (stride - 1) * bool(problem.ceil_mode) for end, stride in ends)
    return {"fallback_pads": window.pads_begin + stated}
