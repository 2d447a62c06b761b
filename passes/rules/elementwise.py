"""Arithmetic, activations and what else works element by element, each as a term."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import BYTES, FLOATS, DType
from ckconv_ort.ops.expression import MAX_OPERANDS
from ckconv_ort.passes.analysis.attributes import get_float, get_int, get_string
from ckconv_ort.passes.analysis.nodes import (
    MICROSOFT,
    Refusal,
    is_used,
    malformed,
    optional_input,
    required_input,
    standard_op,
)
from ckconv_ort.passes.fusion.algebra import Algebra
from ckconv_ort.passes.fusion.formulas import Formula, in_fp32
from ckconv_ort.passes.fusion.terms import Constant, Read, Term, leaves, scalar
from ckconv_ort.passes.rewriting.rewriter import Rewriter

# Halfway from the largest number to the next power of two.
_LEAST_OVERFLOW = {DType.fp16: 65520.0, DType.bf16: 2.0**128 - 2.0**119}
# The runtime's CPU runs these in 16 bits. Behind arithmetic, its Cast reads the result in fp32.
_IN_16_BITS = {
    *("Clip", "Concat", "Dropout", "Expand", "Flatten", "Identity", "Max", "Min", "Reshape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


class NodeReader:
    """A node, as its term's builder sees it."""

    def __init__(self, node: ir.Node, rewriter: Rewriter) -> None:
        self.node, self.rewriter = node, rewriter
        self.dtypes = FLOATS + BYTES if node.op_type in _ON_BYTES_TOO else FLOATS
        self.source = rewriter.stored_dtype(required_input(node, 0), self.dtypes)
        self.stored = rewriter.stored_dtype(node.outputs[0], self.dtypes)
        self.op = Algebra(self.stored)

    def has(self, index: int) -> bool:
        return optional_input(self.node, index) is not None

    def input(self, index: int) -> Term:
        value = required_input(self.node, index)
        if (data := self.rewriter.facts.constant(value)) is not None:
            if data.dtype.kind in "cOSU":
                raise Refusal(f"{value.name!r} does not hold real numbers")
            return Constant(in_fp32(data).reshape(data.shape) if data.itemsize == 1 else data)
        self.rewriter.tensor_shape(value, 0, self.dtypes)
        return Read(value)

    @functools.cached_property
    def x(self) -> Term:
        return self.input(0)

    def number(self, name: str, default: float) -> float:
        return get_float(self.node, name, float(np.float32(default)))


def _unary(name: str, **defaults: float) -> Callable[[NodeReader], Term]:
    """An operator of x, and of these attributes."""
    return lambda s: s.op(name, s.x, *itertools.starmap(s.number, defaults.items()))


def _compared(name: str, is_swapped: bool = False) -> Callable[[NodeReader], Term]:
    return lambda s: s.op(name, s.input(1), s.x) if is_swapped else s.op(name, s.x, s.input(1))


def _chained(name: str) -> Callable[[NodeReader], Term]:
    def build(s: NodeReader) -> Term:
        others = map(s.input, range(1, len(s.node.inputs)))
        return functools.reduce(functools.partial(s.op, name), others, s.x)

    return build


def _clip(s: NodeReader) -> Term:
    term = s.x
    for index, name in ((1, "max"), (2, "min")):
        if s.has(index):
            bound = s.input(index)
            if isinstance(bound, Constant) and (bound.data.size != 1 or np.isnan(bound.data).any()):
                raise Refusal("a bound is not one number")
            term = s.op(name, term, bound)
    return term


def _power(s: NodeReader) -> Term:
    exponent = scalar(given := s.input(1))
    if isinstance(given, Constant) and not np.array_equal(
        in_fp32(given.data).ravel(), given.data.ravel(), equal_nan=True
    ):
        raise Refusal("fp32 does not hold its exponent")
    if exponent is None or abs(exponent) not in (0.5, 1, 2, 3, 4):
        return s.op("pow", s.x, given)
    term = s.op("sqrt", s.x) if abs(exponent) == 0.5 else s.x
    for _ in range(1, int(abs(exponent))):
        term = s.op("mul", term, s.x)
    return s.op("reciprocal", term) if exponent < 0 else term


def _cast(s: NodeReader) -> Term:
    """A cast to bytes reads a value as the original does: 2.999 is 3 in fp16, and 1e-9 is 0."""
    x = s.x
    if isinstance(x, Read) and s.source in (DType.fp16, DType.bf16) and s.stored in BYTES:
        producer = x.value.producer()
        x = Read(x.value, is_rounded=producer is not None and standard_op(producer) in _IN_16_BITS)
    return s.op("not_equal", x, 0) if s.stored is DType.boolean is not s.source else x


def _is_inf(s: NodeReader) -> Term:
    """Also of a value that we hold in fp32, and that would overflow its own type."""
    limit = _LEAST_OVERFLOW.get(s.source, math.inf)
    below, above = (get_int(s.node, f"detect_{side}", 1) for side in ("negative", "positive"))
    if not below and not above:
        return s.op("less", s.x, s.x)
    size = s.op("abs" if above else "neg", s.x) if below else s.x
    return s.op("less_equal", limit, size)


def _gelu(s: NodeReader) -> Term:
    approximation = get_string(s.node, "approximate", "none")
    if approximation not in ("none", "tanh"):
        raise malformed(s.node, f"approximate is {approximation!r}")
    return s.op("gelu_tanh" if approximation == "tanh" else "gelu", s.x)


def _biased(s: NodeReader) -> Term:
    return s.op("add", s.x, s.input(1)) if s.has(1) else s.x


def _swish(s: NodeReader, alpha: float) -> Term:
    return s.op("mul", s.x, s.op("sigmoid", s.op("mul", s.x, s.number("alpha", alpha))))


def _selu(s: NodeReader) -> Term:
    alpha, gamma = s.number("alpha", 1.6732632423543772), s.number("gamma", 1.0507009873554805)
    return s.op("mul", s.op("elu", s.x, alpha), gamma)


def _celu(s: NodeReader) -> Term:
    if (alpha := s.number("alpha", 1)) <= 0:
        raise Refusal("its alpha is not positive")
    return s.op("mul", s.op("elu", s.op("div", s.x, alpha), 1), alpha)


def _dropout(s: NodeReader) -> Term:
    if (mode := optional_input(s.node, 2)) is not None:
        training = s.rewriter.facts.constant(mode)
        if training is None or training.any():
            raise Refusal("it may be in training mode")
    if any(map(is_used, s.node.outputs[1:])):
        raise Refusal("its mask is used")
    return s.x


def _batch_norm(s: NodeReader) -> Term:
    node, op = s.node, s.op
    if get_int(node, "training_mode", 0) or any(value.name for value in node.outputs[1:]):
        raise Refusal("it is in training mode")
    shape = s.rewriter.tensor_shape(required_input(node, 0), least_rank=2)
    parameters: list[Term] = []
    for index in range(1, 5):
        sizes = s.rewriter.shape(value := required_input(node, index))
        is_static = all(isinstance(size, int) for size in (*sizes, shape[1]))
        if len(sizes) != 1 or (is_static and sizes != shape[1:2]):
            raise malformed(node, f"input {index} is {list(sizes)} for {shape[1]} channels")
        if isinstance(term := s.input(index), Constant):
            column = term.data.astype(np.float64).reshape((-1,) + (1,) * (len(shape) - 2))
            parameters.append(Constant(column))
        else:
            parameters.append(Read(value, is_per_channel=True))
    epsilon = s.number("epsilon", 1e-5)
    match parameters:
        case [Constant(gain), Constant(shift), Constant(mean), Constant(variance)]:
            with np.errstate(all="ignore"):
                scale = gain / np.sqrt(variance + epsilon)
            if not np.isfinite(scale).all():
                raise Refusal("its scale is not finite")
            return op("add", op("mul", s.x, Constant(scale)), Constant(shift - mean * scale))
    factor = op("div", parameters[0], op("sqrt", op("add", parameters[3], epsilon)))
    return op("add", op("mul", op("sub", s.x, parameters[2]), factor), parameters[1])


_OWN_OPERATOR = (
    *("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Relu", "Round"),
    *("Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Tanh"),
)
# Arithmetic on uint8 wraps around, but these mean the same in fp32.
_ON_BYTES_TOO: dict[str, Callable[[NodeReader], Term]] = {
    **dict.fromkeys(("Cast", "CastLike", "Identity"), _cast),
    "And": _chained("min"),
    "Equal": _compared("equal"),
    "Greater": _compared("less", is_swapped=True),
    "GreaterOrEqual": _compared("less_equal", is_swapped=True),
    "IsInf": _is_inf,
    "IsNaN": lambda s: s.op("not_equal", s.x, s.x),
    "Less": _compared("less"),
    "LessOrEqual": _compared("less_equal"),
    "Not": lambda s: s.op("equal", s.x, 0),
    "Or": _chained("max"),
    "Where": lambda s: s.op("where", s.x, s.input(1), s.input(2)),
    "Xor": _compared("not_equal"),
}

TERMS: dict[str, Callable[[NodeReader], Term]] = {
    **{name: _unary(name.lower()) for name in _OWN_OPERATOR},
    **{name: _chained(name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Min", "Max")},
    **_ON_BYTES_TOO,
    "BatchNormalization": _batch_norm,
    "Celu": _celu,
    "Clip": _clip,
    "Dropout": _dropout,
    "Elu": _unary("elu", alpha=1),
    "Gelu": _gelu,
    "HardSigmoid": _unary("hard_sigmoid", alpha=0.2, beta=0.5),
    "HardSwish": _unary("hard_swish"),
    "LeakyRelu": _unary("prelu", alpha=0.01),
    "Mean": lambda s: s.op("div", _chained("add")(s), len(s.node.inputs)),
    "Mish": lambda s: s.op("mul", s.x, s.op("tanh", s.op("softplus", s.x))),
    "Pow": _power,
    "PRelu": lambda s: s.op("prelu", s.x, s.input(1)),
    "Selu": _selu,
    "Softsign": lambda s: s.op("div", s.x, s.op("add", s.op("abs", s.x), 1)),
    "Sum": _chained("add"),
    "Swish": lambda s: _swish(s, 1),
    f"{MICROSOFT}.BiasGelu": lambda s: s.op("gelu", _biased(s)),
    f"{MICROSOFT}.FastGelu": lambda s: s.op("gelu_tanh", _biased(s)),
    f"{MICROSOFT}.Gelu": _unary("gelu"),
    f"{MICROSOFT}.QuickGelu": lambda s: _swish(s, 1.702),
}


def full_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def formula(node: ir.Node, rewriter: Rewriter) -> Formula:
    reader, y = NodeReader(node, rewriter), node.outputs[0]
    if rewriter.facts.is_from_sizes(y):
        raise Refusal("it computes with sizes, which are on the host")
    if len(node.inputs) > MAX_OPERANDS:
        raise Refusal(f"it has more than {MAX_OPERANDS} inputs")
    term = TERMS[full_name(node)](reader)
    if not any(isinstance(leaf, Read) for leaf in leaves(term)):
        raise Refusal("its inputs are all constant")
    source, stored = reader.source, reader.stored
    rounds = source in FLOATS and stored not in (source, DType.fp32, DType.boolean)
    shape = rewriter.tensor_shape(y, among=reader.dtypes)
    return Formula([node], term, shape, stored, rewriter, rounds)
