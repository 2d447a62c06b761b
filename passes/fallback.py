"""The pass that spells out each of our ops in standard ones, for a runtime without the library."""

import onnx.parser
import onnx_ir as ir

from ckconv_ort.ops import DOMAIN, decode
from ckconv_ort.passes import fallback_backward as backward
from ckconv_ort.passes.nodes import opset
from ckconv_ort.problem import ConvProblem

# The bodies use only what means the same in every opset from 13 on. An attribute that the caller
# leaves out, as it does one of pads and auto_pad, is left out of the body too.
_WINDOW_NAMES = "kernel_shape, strides, dilations, pads, auto_pad, to_first, to_last"
_PRODUCT_NAMES = "dtype, in_channels, out_channels, tf32, clamp_min, clamp_max"
_GRADIENT_NAMES = f"dtype, in_channels, out_channels, tf32, group, {_WINDOW_NAMES}"
_WINDOW = """kernel_shape: ints = @kernel_shape, strides: ints = @strides, pads: ints = @pads,
    auto_pad: string = @auto_pad"""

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
    product = Conv <{_WINDOW}, dilations: ints = @dilations, group: int = @group> (x, w, B)
"""


def _clamp(value: str) -> str:
    # What Clip, Max and Min make of NaN depends on the runtime. A comparison with it is false.
    return f"""
        low = Constant <value_float: float = @clamp_min> ()
        high = Constant <value_float: float = @clamp_max> ()
        is_low = Less ({value}, low)
        raised = Where (is_low, low, {value})
        is_high = Greater (raised, high)
        y = Where (is_high, high, raised)
    """


_TRANSPOSED_NAMES = f"""{_PRODUCT_NAMES}, group, {_WINDOW_NAMES}, output_padding, output_shape,
    {backward.NAMES}"""

_FUNCTIONS = {
    "CkConv": f"""<{_PRODUCT_NAMES}, group, {_WINDOW_NAMES}> (X, W, B) => (Y) {{
        {_CONVOLVE} {_clamp("product")} {_STORE}
    }}""",
    "CkConvAdd": f"""<{_PRODUCT_NAMES}, group, {_WINDOW_NAMES}> (X, W, B, Z) => (Y) {{
        {_CONVOLVE}
        z_wide = Cast <to = 1> (Z)
        z = Transpose <perm: ints = @to_first> (z_wide)
        total = Add (product, z)
        {_clamp("total")} {_STORE}
    }}""",
    "CkConvTranspose": f"""<{_TRANSPOSED_NAMES}> (X, W, B) => (Y) {{
        {backward.TRANSPOSED} {_clamp("product")}
        Y = Cast <to: int = @dtype> (y)
    }}""",
    "CkConvTransposeAdd": f"""<{_TRANSPOSED_NAMES}> (X, W, B, Z) => (Y) {{
        {backward.TRANSPOSED}
        z = Cast <to = 1> (Z)
        total = Add (product, z)
        {_clamp("total")}
        Y = Cast <to: int = @dtype> (y)
    }}""",
    "CkConvGradData": f"""<{_GRADIENT_NAMES}, {backward.NAMES}> (dY, W, X) => (dX) {{
        {backward.DATA}
    }}""",
    "CkConvGradWeight": f"""<{_GRADIENT_NAMES}, {backward.NAMES}> (dY, X) => (dW) {{
        {backward.WEIGHT}
    }}""",
    "CkConvGradBias": f"<dtype, channels, to_first, to_last> (dY) => (dB) {{ {backward.BIAS} }}",
    "CkGemm": f"""<{_PRODUCT_NAMES}> (X, W, B) => (Y) {{
        x = Cast <to = 1> (X)
        w = Cast <to = 1> (W)
        product = Gemm <transB = 1> (x, w, B)
        {_clamp("product")}
        Y = Cast <to: int = @dtype> (y)
    }}""",
    # MaxPool may drop a NaN, so a second pool finds the windows with one: sqrt(-1) poisons those.
    "CkMaxPool": f"""<dtype, channels, {_WINDOW_NAMES}> (X) => (Y) {{
        {_LOAD}
        largest = MaxPool <{_WINDOW}> (x)
        is_nan = IsNaN (x)
        marks = Cast <to = 1> (is_nan)
        marked = MaxPool <{_WINDOW}> (marks)
        negated = Neg (marked)
        poison = Sqrt (negated)
        y = Add (largest, poison)
        {_STORE}
    }}""",
    "CkAveragePool": f"""<dtype, channels, count_include_pad, {_WINDOW_NAMES}> (X) => (Y) {{
        {_LOAD}
        y = AveragePool <{_WINDOW}, count_include_pad: int = @count_include_pad> (x)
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
        ours = [node for node in model.graph.all_nodes() if node.domain == DOMAIN]
        stamped = [_stamp(node) for node in ours if node.op_type in backward.OPS]
        used = {node.op_type for node in ours}
        missing = sorted(
            op_type
            for op_type in used & _FUNCTIONS.keys()
            if (DOMAIN, op_type, "") not in model.functions
        )
        for op_type in missing:
            header = f'<domain: "{DOMAIN}", opset_import: ["": {opset(model)}]>'
            proto = onnx.parser.parse_function(f"{header} {op_type} {_FUNCTIONS[op_type]}")
            model.functions[DOMAIN, op_type, ""] = ir.serde.deserialize_function(proto)
        return ir.passes.PassResult(model, modified=bool(missing) or any(stamped))


def _stamp(node: ir.Node) -> bool:
    """Adds the attributes that only the function reads. False if they were there."""
    problem = decode(node.op_type, {name: each.value for name, each in node.attributes.items()})
    assert isinstance(problem, ConvProblem)
    before = len(node.attributes)
    for attribute in ir.convenience.convert_attributes(backward.attributes(problem)):
        node.attributes.add(attribute)
    return len(node.attributes) > before
