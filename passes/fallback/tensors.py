"""The fallback functions of expressions, and of the ops that take a tensor as it lies."""

from collections.abc import Sequence

from ckconv_ort.ops import Attributes, to_first_perm, to_last_perm
from ckconv_ort.ops.expression import Expression, Operator

RESIZES = ("CkResize", "CkResizeTo")
_STORE = "Y = Cast <to: int = @dtype> (y)"

_NUMBERS = {
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "sixth": 1 / 6,
    "root_half": 0.5**0.5,
    "cube": 0.044715,
    "slope": 0.7978845608028654,
}
_UNIT_CLAMP = """
    #under = Less (#line, k_zero)  #raised = Where (#under, k_zero, #line)
    #over = Greater (#raised, k_one)  #unit = Where (#over, k_one, #raised)"""
_GATE = "#gate = Add (#curve, k_one)  #halved = Mul ({0}, k_half)  # = Mul (#halved, #gate)"


def _guarded(op_type: str) -> str:
    """The runtime's vector code may clamp a NaN away."""
    return f"#raw = {op_type} ({{0}})  #nan = IsNaN ({{0}})  # = Where (#nan, {{0}}, #raw)"


def _picking(comparison: str) -> str:
    return f"""#wins = {comparison} ({{0}}, {{1}})  #nan = IsNaN ({{0}})
        #first = Or (#wins, #nan)  # = Where (#first, {{0}}, {{1}})"""


# `#` is the step's own name, and `{0}` its first argument. A comparison with NaN is false.
_STEPS = {
    **{
        Operator[name.lower()]: f"# = {name} ({{0}})"
        for name in ("Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log")
    },
    **{
        Operator[name.lower()]: f"# = {name} ({{0}}, {{1}})"
        for name in ("Add", "Sub", "Mul", "Div")
    },
    **{Operator[name.lower()]: _guarded(name) for name in ("Erf", "Tanh", "Sigmoid", "Softplus")},
    Operator.min: _picking("Less"),
    Operator.max: _picking("Greater"),
    Operator.relu: "#under = Less ({0}, k_zero)  # = Where (#under, k_zero, {0})",
    Operator.prelu: """#under = Less ({0}, k_zero)  #leak = Mul ({0}, {1})
        # = Where (#under, #leak, {0})""",
    Operator.elu: """#under = Less ({0}, k_zero)  #power = Exp ({0})  #less = Sub (#power, k_one)
        #leak = Mul (#less, {1})  # = Where (#under, #leak, {0})""",
    Operator.hard_sigmoid: f"""#steep = Mul ({{0}}, {{1}})  #line = Add (#steep, {{2}})
        {_UNIT_CLAMP.replace("#unit", "#")}""",
    Operator.hard_swish: f"""#steep = Mul ({{0}}, k_sixth)  #line = Add (#steep, k_half)
        {_UNIT_CLAMP}  # = Mul ({{0}}, #unit)""",
    Operator.gelu: f"#inner = Mul ({{0}}, k_root_half)  #curve = Erf (#inner)  {_GATE}",
    Operator.gelu_tanh: f"""#square = Mul ({{0}}, {{0}})  #bend = Mul (#square, k_cube)
        #factor = Add (#bend, k_one)  #bent = Mul ({{0}}, #factor)  #inner = Mul (#bent, k_slope)
        #curve = Tanh (#inner)  {_GATE}""",
}


def evaluate(expression: Expression, operands: Sequence[str]) -> str:
    """Computes `Y` from operands of any of our types."""
    lines = [f"v{index} = Cast <to = 1> ({name})" for index, name in enumerate(operands)]
    for number, step in enumerate(expression, len(operands)):
        text = _STEPS[step.operator].format(*(f"v{argument}" for argument in step.arguments))
        lines.append(text.replace("#", f"v{number}"))
    body = "\n".join(lines)
    numbers = (
        f"k_{name} = Constant <value_float = {value!r}> ()"
        for name, value in _NUMBERS.items()
        if f"k_{name}" in body
    )
    return f"{' '.join(numbers)} {body} Y = Cast <to: int = @dtype> (v{len(lines) - 1})"


def elementwise(expression: Expression, count: int) -> str:
    inputs = [f"X{index}" for index in range(count)]
    return f"""<dtype, in_dtypes, rank, shapes, expression> ({", ".join(inputs)}) => (Y) {{
        {evaluate(expression, inputs)}
    }}"""


def concat(count: int) -> str:
    inputs = ", ".join(f"X{index}" for index in range(count))
    return f"""<dtype, rank, shapes, axis> ({inputs}) => (Y) {{
        Y = Concat <axis: int = @axis> ({inputs})
    }}"""


def resize_attributes(rank: int) -> Attributes:
    """The runtime interpolates few ranks channels-last, so the body moves the channels."""
    return {
        "fallback_to_first": to_first_perm(rank - 2),
        "fallback_to_last": to_last_perm(rank - 2),
    }


def _resize(signature: str, amounts: str, operands: str) -> str:
    return f"""<dtype, shape, mode, coordinates, nearest_mode, scales, fallback_to_first,
        fallback_to_last> {signature} => (Y) {{
        x_wide = Cast <to = 1> (X)
        x = Transpose <perm: ints = @fallback_to_first> (x_wide)
        order = Constant <value_ints: ints = @fallback_to_first> ()
        {amounts}
        amounts = Gather (stated, order)
        resized = Resize <mode: string = @mode, nearest_mode: string = @nearest_mode,
            coordinate_transformation_mode: string = @coordinates> (x, {operands})
        y = Transpose <perm: ints = @fallback_to_last> (resized)
        {_STORE}
    }}"""


def _exact_reshape(opset: int) -> str:
    if opset >= 14:
        return "Y = Reshape <allowzero = 1> (X, S)"
    # Without allowzero, a -1 makes the first empty axis, and the others expand from 1.
    return f"""
        zero = Constant <value_int = 0> ()
        one = Constant <value_int = 1> ()
        rest = Constant <value_int = -1> ()
        is_empty = Equal (S, zero)
        marks = Cast <to = 7> (is_empty)
        counted = CumSum (marks, zero)
        is_first = Equal (counted, one)
        stand_in = Where (is_first, rest, one)
        sizes = Where (is_empty, stand_in, S)
        x = Cast <to = 1> (X)
        shaped = Reshape (x, sizes)
        wanted = Abs (S)
        y = Expand (shaped, wanted)
        {_STORE}
    """


def functions(opset: int) -> dict[str, str]:
    """Those whose body depends on attributes alone."""

    def mean(result: str, value: str, axes: str) -> str:
        if opset < 18:
            return f"{result} = ReduceMean <axes: ints = {axes}> ({value})"
        return f"""{result}_axes = Constant <value_ints: ints = {axes}> ()
            {result} = ReduceMean ({value}, {result}_axes)"""

    def normalize(value: str, axes: str) -> str:
        return f"""{mean("centre", value, axes)}
            centred = Sub ({value}, centre)
            squares = Mul (centred, centred)
            {mean("variance", "squares", axes)}
            epsilon = Constant <value_float: float = @epsilon> ()
            padded = Add (variance, epsilon)
            deviation = Sqrt (padded)
            normal = Div (centred, deviation)"""

    return {
        "CkSlice": """<dtype, shape, starts, ends, steps> (X) => (Y) {
            starts = Constant <value_ints: ints = @starts> ()
            ends = Constant <value_ints: ints = @ends> ()
            steps = Constant <value_ints: ints = @steps> ()
            zero = Constant <value_int = 0> ()
            one = Constant <value_int = 1> ()
            rank = Size (starts)
            axes = Range (zero, rank, one)
            Y = Slice (X, starts, ends, axes, steps)
        }""",
        "CkPad": f"""<dtype, shape, pads, mode, fill> (X) => (Y) {{
            x = Cast <to = 1> (X)
            pads = Constant <value_ints: ints = @pads> ()
            fill = Constant <value_float: float = @fill> ()
            y = Pad <mode: string = @mode> (x, pads, fill)
            {_STORE}
        }}""",
        "CkTranspose": f"""<dtype, shape, perm> (X) => (Y) {{
            x = Cast <to = 1> (X)
            y = Transpose <perm: ints = @perm> (x)
            {_STORE}
        }}""",
        "CkReshape": "<dtype> (X, S) => (Y) { Y = Reshape (X, S) }",
        "CkReshapeExact": f"<dtype> (X, S) => (Y) {{ {_exact_reshape(opset)} }}",
        "CkResize": _resize(
            "(X)", "stated = Constant <value_floats: floats = @scales> ()", '"", amounts'
        ),
        "CkResizeTo": _resize("(X, S)", "stated = Identity (S)", '"", "", amounts'),
        "CkReduceMean": f"""<dtype, shape, axes> (X) => (Y) {{
            x = Cast <to = 1> (X)
            {mean("y", "x", "@axes")}
            {_STORE}
        }}""",
        "CkLayerNorm": f"""<dtype, shape, epsilon> (X, S, B) => (Y) {{
            x = Cast <to = 1> (X)
            {normalize("x", "[-1]")}
            scaled = Mul (normal, S)
            y = Add (scaled, B)
            {_STORE}
        }}""",
        # Without the Abs, the runtime puts -1 for the pixels, which fails on an empty batch.
        "CkGroupNorm": f"""<dtype, shape, groups, epsilon> (X, S, B) => (Y) {{
            x = Cast <to = 1> (X)
            zero = Constant <value_ints = [0]> ()
            one = Constant <value_ints = [1]> ()
            last = Constant <value_ints = [-1]> ()
            count = Constant <value_int: int = @groups> ()
            groups = Mul (count, one)
            sizes = Shape (x)
            image = Slice (sizes, one, last)
            pixels = ReduceProd (image)
            channels = Shape (S)
            members = Div (channels, groups)
            listed = Concat <axis = 0> (zero, pixels, groups, members)
            parts = Abs (listed)
            parted = Reshape (x, parts)
            {normalize("parted", "[1, 3]")}
            whole = Reshape (normal, sizes)
            scaled = Mul (whole, S)
            y = Add (scaled, B)
            {_STORE}
        }}""",
    }
