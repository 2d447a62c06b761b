"""Seeded random graphs over all the rules give the same outputs before and after."""

import numpy as np
import pytest

from support.graphs import noise, norm, op_types, parse

# From {0} and {1} to #. Each value has 4 channels, and broadcasts to [N, 4, H, W].
FORMS = [
    "# = Conv <pads = [1, 1, 1, 1]> ({0}, w3, shift)",
    "# = Conv <group = 2> ({0}, w1)",
    "# = Conv <group = 2> ({0}, w1, mean)",
    "# = ConvTranspose <group = 2> ({0}, w1)",
    "# = BatchNormalization({0}, gain, shift, mean, variance)",
    *(f"# = {op}({{0}}, {{1}})" for op in ("Add", "Add", "Sub", "Max", "Min")),
    *(f"# = {op}({{0}}, k)" for op in ("Add", "Mul", "Sub", "PRelu")),
    *(f"# = {op}({{0}})" for op in ("Relu", "Tanh", "Elu", "HardSwish", "LeakyRelu", "Identity")),
    "# = Add({1}, {0})",
    "# = Clip({0}, low, high)",
    "# = Div({0}, high)",
    "#s = Sigmoid({1})  # = Mul({0}, #s)",
    "#s = HardSigmoid({0})  # = Mul(#s, {0})",
    "# = Softmax <axis = 1> ({0})",
    "# = Atan({0})",
    "# = MaxPool <kernel_shape = [2, 3], pads = [0, 1, 1, 1]> ({0})",
    "# = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({0})",
    "#g = GlobalAveragePool({0})  # = Add(#g, {1})",
    "#m = ReduceMean({0}, one)  # = Sub({1}, #m)",
    "#m = ReduceMean <keepdims = 0> ({0}, two)  #u = Unsqueeze(#m, two)  # = Add({1}, #u)",
    "#c = Concat <axis = 1> ({0}, {1})  # = Slice(#c, one, five, one)",
    "#a, #b = Split <axis = 1, num_outputs = 2> ({0})  # = Concat <axis = 1> (#b, #a)",
    '#p = Pad <mode = "edge"> ({0}, pads)  # = Slice(#p, zero, back, two)',
    '#r = Resize({0}, "", twice)  #s = Shape({1})  # = Resize <mode = "linear"> (#r, "", "", #s)',
    "#r = Reshape({0}, rows)  #t = Tanh(#r)  #s = Shape({0})  # = Reshape(#t, #s)",
    "#f = Flatten({0})  #t = Abs(#f)  #s = Shape({0})  # = Reshape(#t, #s)",
    """#s = Shape({0})  #i = Shape <start = 2> ({0})  #o = Concat <axis = 0> (zero, two, two, #i)
        #r = Reshape({0}, #o)  #t = Transpose <perm = [0, 2, 1, 3, 4]> (#r)  # = Reshape(#t, #s)""",
    """#t = Transpose <perm = [0, 2, 3, 1]> ({0})
        #n = LayerNormalization <epsilon = 0.1> (#t, gain)
        #m = MatMul(#n, fc)  # = Transpose <perm = [0, 3, 1, 2]> (#m)""",
    """#t = Transpose <perm = [3, 0, 2, 1]> ({0})  #e = Erf(#t)
        # = Transpose <perm = [1, 3, 2, 0]> (#e)""",
    "# = InstanceNormalization <epsilon = 0.1> ({0}, gain, shift)",
    """#o = Concat <axis = 0> (zero, two, back)  #r = Reshape({0}, #o)  #s = Shape({0})
        #n = InstanceNormalization <epsilon = 0.1> (#r, pair, pair)  # = Reshape(#n, #s)""",
]
INTEGERS = {"zero": 0, "one": 1, "two": 2, "five": 5, "back": -1}


def random_graph(seed, image):
    random = np.random.default_rng(seed)
    names, lines = ["x"], []
    for index in range(20):
        first = names[-1] if random.random() < 0.75 else random.choice(names)
        is_conv = index == 2 or random.random() < 0.15
        form = FORMS[random.integers(4 if is_conv else len(FORMS))]
        lines.append(form.format(first, random.choice(names)).replace("#", f"v{index}"))
        names.append(f"v{index}")
    outputs = ", ".join(
        f"float[N,4,?,?] {v}" for v in sorted({names[-1], *random.choice(names[1:], 3)})
    )
    text = f"(float[N,4,{image}] x) => ({outputs}) {{ {' '.join(lines)} }}"
    weights = {"w3": noise(4, 4, 3, 3) / 6, "w1": (4, 2, 1, 1), "k": (4, 1, 1), "fc": (4, 4)}
    weights |= {name: np.int64([number]) for name, number in INTEGERS.items()}
    weights |= {"pads": np.int64([0, 0, 1, 0, 0, 0, 0, 0]), "rows": np.int64([0, 0, -1])}
    return parse(text, 21, low=-1, high=3, pair=(2,), twice=[1, 1, 2, 2], **weights, **norm(4))


def check_seed(seed, check):
    feeds = [{"x": noise(1, 4, 5, 6)}, {"x": noise(3, 4, *((4, 3) if seed % 2 else (5, 6)))}]
    result = check(random_graph(seed, "H,W" if seed % 2 else "5,6"), *feeds, tolerance=1e-4)
    assert not {"Conv", "ConvTranspose"} & set(op_types(result.model))


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed, check):
    check_seed(seed, check)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(24, 400))
def test_many_random_graphs(seed, check):
    check_seed(seed, check)
