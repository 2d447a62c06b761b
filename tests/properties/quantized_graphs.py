"""Seeded random quantized models. Scales are powers of two, so that most results are exact."""

import contextlib
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.levels import open_at

FP8S = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz
MICROSOFT = "com.microsoft"


def code(kind):
    return helper.np_dtype_to_tensor_dtype(np.dtype(kind))


class Tensor(NamedTuple):
    """An activation: its bytes, their parameters and the real numbers."""

    q: str
    scale: str
    zero: str
    real: str
    step: float
    shape: tuple

    @property
    def triple(self):
        return self.q, self.scale, self.zero


class Grower:
    """Adds steps, and takes back each that the stock runtime cannot run."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(10, 11, 12, 13, 13, 15, 17, 18, 19, 19, 20, 21, 21, 22, 23)
        is_new = self.opset >= 19
        self.kind = self.pick(np.int8, np.int8, np.uint8, np.uint8, *FP8S[: 2 * is_new])
        self.float = np.float16 if is_new and self.chance(0.2) else np.float32
        self.nodes, self.constants, self.defaults, self.outputs, self.weights = [], [], [], [], []
        self.is_exact, self.count = self.float is np.float32, 0
        image = [self.pick(3, 4, 5) for _ in range(self.pick(1, 2, 2, 2, 3))]
        shape = 2, self.pick(3, 4, 8), *image
        self.declared = [self.pick(2, "N"), shape[1], *self.pick(image, image, "DHW"[: len(image)])]
        self.feed = {"x": (self.random.integers(-40, 40, shape) / 16).astype(self.float)}
        self.tensors = [self.quantize("x")]
        wanted = self.pick(3, 4, 5, 7)
        for attempt in range(20):
            if len(self.tensors) < wanted:
                self.attempt(self.pick(*STEPS) if attempt else Grower.conv)
        last = self.tensors[-1]
        self.outputs.append(last.q if self.kind not in FP8S and self.chance(0.2) else last.real)

    def attempt(self, step):
        lists = self.nodes, self.constants, self.defaults, self.outputs, self.weights, self.tensors
        lengths, was_exact = [*map(len, lists)], self.is_exact
        with contextlib.suppress(Rejected):
            x = self.tensors[-1] if self.chance(0.8) else self.pick(*self.tensors)
            self.tensors.append(step(self, x))
            return
        self.is_exact = was_exact
        for each, length in zip(lists, lengths, strict=True):
            del each[length:]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share):
        return self.random.random() < share

    def name(self, stem):
        self.count += 1
        return f"{stem}_{self.count}"

    def constant(self, data, kind=None):
        tensor = numpy_helper.from_array(
            np.asarray(data).astype(kind or self.float), self.name("c")
        )
        self.constants.append(tensor)
        if kind is not np.int64 and self.chance(0.015):
            self.defaults.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
        return tensor.name

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name(op_type) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, f"n_{names[0]}", **attributes))
        return names if outputs > 1 else names[0]

    def model(self, outputs):
        x = helper.make_tensor_value_info("x", code(self.float), self.declared)
        graph = helper.make_graph(self.nodes, "g", [x, *self.defaults], outputs, self.constants)
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def values(self, *names):
        try:
            session = open_at(self.model([onnx.ValueInfoProto(name=name) for name in names]))
            arrays = session.run(None, self.feed)
        except Exception as error:
            raise Rejected from error
        if not all(0 < array.size < 5000 and np.isfinite(array).all() for array in arrays):
            raise Rejected
        return arrays

    def finished(self):
        names = [*dict.fromkeys(self.outputs)]
        pairs = zip(names, self.values(*names), strict=True)
        declare = helper.make_tensor_value_info
        return self.model([declare(name, code(a.dtype), [None] * a.ndim) for name, a in pairs])

    def parameters(self, step, may_omit=False):
        """Zero points are even, as the runtime's kernels differ in whether they round first."""
        shape = [1] if self.chance(0.1) else []
        zero = self.pick(0, 0, -128, -20, 6) + 128 * (self.kind is np.uint8)
        scale = self.constant(np.full(shape, step))
        if self.kind is np.uint8 and may_omit and self.chance(0.15):
            return scale, ""
        return scale, self.constant(np.full(shape, zero * (self.kind not in FP8S)), self.kind)

    def quantize(self, real, like=None):
        (array,) = self.values(real)
        step = 2.0 ** (math.ceil(math.log2(float(np.abs(array).max()) or 1)) - self.pick(6, 7, 8))
        if like and self.chance(0.7):
            scale, zero, step = like.scale, like.zero, like.step
        else:
            scale, zero = self.parameters(step, may_omit=True)
        if self.chance(0.05) and real != "x":
            self.outputs.append(real)
        q = self.op("QuantizeLinear", real, scale, *filter(None, [zero]))
        return self.dequantize(q, scale, zero, step)

    def dequantize(self, q, scale, zero, step):
        real = self.op("DequantizeLinear", q, scale, *filter(None, [zero]))
        shape = self.values(real)[0].shape
        if self.chance(0.12):
            self.outputs.append(self.pick(real, real if self.kind in FP8S else q))
        if self.chance(0.08):
            op_type, source = self.pick("Shape", "Size"), self.pick(real, q)
            self.outputs.append(self.op(op_type, real if self.kind in FP8S else source))
        return Tensor(q, scale, zero, real, step, shape)

    def requantized(self, op_type, *inputs, step, after=(), **attributes):
        """A QOperator op, whose last inputs are the parameters of its result."""
        scale, zero = self.parameters(step)
        return self.dequantize(
            self.op(op_type, *inputs, scale, zero, *after, **attributes), scale, zero, step
        )

    def weight(self, shape, axis):
        """The names of its bytes, scales and zero points, and the scales."""
        kind = self.kind if self.kind in FP8S else self.pick(np.int8, np.int8, np.uint8)
        each = self.pick((), (1,), (shape[axis],), (shape[axis],))
        steps, middle = 2.0 ** -self.random.integers(5, 7, each), 128 * (kind is np.uint8)
        zeros = self.pick(np.zeros(each), np.full(each, 4), self.random.integers(-5, 5, each))
        zeros = zeros * (kind not in FP8S and self.chance(0.5)) + middle
        data = self.constant(self.random.integers(-16, 17, shape) + middle, kind)
        return (data, self.constant(steps), self.constant(zeros, kind)), steps

    def along(self, axis):
        return {"axis": axis} if self.opset >= 13 else {}

    def real_weight(self, shape, axis):
        if (shared := [name for name, of in self.weights if of == shape]) and self.chance(0.7):
            return shared[0]
        form, axis = self.pick(*"......tqrf"), axis if self.chance(0.9) else 0
        stored = shape[::-1] if form == "t" else shape
        axis = len(shape) - 1 - axis % len(shape) if form == "t" else axis
        (w, *parameters), _ = self.weight(stored, axis)
        if form in "qf":
            w = self.constant(self.random.integers(-16, 17, shape) / 64)
        if form == "q":
            w = self.op("QuantizeLinear", w, *parameters, **self.along(axis))
        elif self.kind is np.int8 and self.chance(0.2):
            del parameters[1]
        if form != "f":
            w = self.op("DequantizeLinear", w, *parameters, **self.along(axis))
        if form == "t":
            w = self.op("Transpose", w)
        elif form == "r":
            w = self.op("Reshape", w, self.constant(shape, np.int64))
        self.weights.append((w, shape))
        if self.chance(0.04) and math.prod(shape) < 1000:
            self.outputs.append(w)
        return w

    def bias(self, x, *shape):
        whole, step = self.random.integers(-300, 300, shape), x.step / 32
        if self.chance(0.4):
            return self.constant(whole * step)
        return self.op("DequantizeLinear", self.constant(whole, np.int32), self.constant(step))

    def window(self, x):
        if (rank := len(x.shape) - 2) < 1:
            raise Rejected
        taps = [self.pick(1, 2, 3, 3) for _ in range(rank)]
        pads = {"pads": [self.pick(0, n // 2, n // 2) for n in taps * 2]}
        padding = self.pick(
            pads, pads, {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        )
        return {"kernel_shape": taps, "strides": [self.pick(1, 1, 2)] * rank, **padding}

    def geometry(self, x):
        window, channels = self.window(x), x.shape[1]
        group = self.pick(1, 1, channels, 2 - channels % 2)
        shape = self.pick(channels, channels, 2 * group), channels // group, *window["kernel_shape"]
        if "pads" in window and self.chance(0.2):
            window["dilations"] = [2] * (len(shape) - 2)
        return shape, {"group": group, **window}

    def tail(self, y):
        """Float ops behind a product, and the QuantizeLinear."""
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            shape = self.values(y)[0].shape
            peers = [each.real for each in self.tensors if each.shape == shape]
            gains = self.constant(
                self.random.integers(
                    -2, 3, shape[self.pick(1, -1) :][:1] + (1,) * self.pick(0, len(shape[2:]))
                )
            )
            match self.pick("Relu", "Relu", "LeakyRelu", "Clip", "Add", "Mul", "Max", "Neg"):
                case "Add" | "Mul" | "Max" as op_type:
                    y = self.op(op_type, y, self.pick(gains, *peers, *peers))
                case "Clip" if self.opset > 10:
                    y = self.op(
                        "Clip", y, self.constant(self.pick(0, -1)), self.constant(self.pick(1, 6))
                    )
                case "LeakyRelu":
                    y = self.op("LeakyRelu", y, alpha=0.25)
                case op_type:
                    y = self.op(op_type, y)
        return self.quantize(y)

    def conv(self, x):
        shape, attributes = self.geometry(x)
        bias = [self.bias(x, shape[0])] if self.chance(0.6) else []
        real = self.op("Abs", x.real) if self.chance(0.1) else x.real
        return self.tail(self.op("Conv", real, self.real_weight(shape, 0), *bias, **attributes))

    def conv_transpose(self, x):
        (_, _, *taps), attributes = self.geometry(x)
        shape = x.shape[1], self.pick(1, 2, 4), *taps
        bias = [self.bias(x, shape[1] * attributes["group"])] if self.chance(0.6) else []
        return self.tail(
            self.op("ConvTranspose", x.real, self.real_weight(shape, 1), *bias, **attributes)
        )

    def gemm(self, x):
        rows, turned, columns = self.op("Flatten", x.real), self.pick(0, 1), self.pick(1, 4, 6)
        if turns_rows := self.chance(0.2):
            rows = self.op("Transpose", rows)
        w = self.real_weight((math.prod(x.shape[1:]), columns)[:: 1 - 2 * turned], 1 - turned)
        bias = (
            [self.bias(x, *self.pick([columns], [1, columns], [], [1]))] if self.chance(0.7) else []
        )
        factors = {
            "alpha": self.pick(1.0, 1.0, 0.5, -2.0, 0.0),
            "beta": self.pick(1.0, 1.0, 0.5, 0.0),
        }
        rows = self.quantize(rows, x).real
        return self.tail(
            self.op("Gemm", rows, w, *bias, transA=int(turns_rows), transB=turned, **factors)
        )

    def matmul(self, x):
        inner = x.shape[-1]
        shape = self.pick((inner, inner), (inner, 4), (inner, 1), (inner,), (1, inner, 3))
        return self.tail(
            self.op("MatMul", x.real, self.real_weight(shape, self.pick(-1, len(shape) - 1)))
        )

    def peer(self, x):
        return self.pick(*(each for each in self.tensors if each.shape == x.shape))

    def elementwise(self, x):
        other = self.peer(x).real if self.chance(0.7) else self.real_weight(x.shape[-1:], 0)
        return self.tail(self.op(self.pick("Add", "Sub", "Mul", "Min"), x.real, other))

    def inexact(self, x):
        self.is_exact = False
        op_type = self.pick("Sigmoid", "Tanh", "Softmax", "GlobalAveragePool", "AveragePool")
        attributes = self.window(x) if op_type == "AveragePool" else {}
        if self.chance(0.5):
            return self.quantize(self.op(op_type, x.real, **attributes), x)
        if op_type == "Softmax":
            attributes = {"opset": self.pick(11, 13), "axis": self.pick(1, -1)}
        step = x.step if "Pool" in op_type else 2**-8
        return self.requantized(
            f"QLinear{op_type}", *x.triple, step=step, domain=MICROSOFT, **attributes
        )

    def move(self, x):
        on_bytes, rank = self.chance(0.3), len(x.shape)
        y, ints = x.q if on_bytes else x.real, lambda *numbers: self.constant(numbers, np.int64)
        match op_type := self.pick(*MOVES):
            case "MaxPool":
                y = self.op(op_type, y, **self.window(x))
            case "Concat":
                y = self.op(
                    op_type, y, y if on_bytes else self.peer(x).real, axis=self.pick(1, rank - 1)
                )
            case "Transpose":
                y = self.op(op_type, y, perm=[0, *(1 + self.random.permutation(rank - 1))])
            case "Reshape":
                y = self.op(op_type, y, ints(*self.pick([-1], [0, 0, -1], [0, -1, 1, 1])))
            case "Slice":
                y = self.op(
                    op_type, y, ints(1), ints(99), ints(self.pick(1, -1)), ints(self.pick(1, 2))
                )
            case "Split":
                count = {"num_outputs": 2} if self.opset >= 18 else {}
                y = self.pick(*self.op(op_type, y, outputs=2, axis=1, **count))
            case "Pad":
                pads, mode = (
                    [0] * (rank - 1) + [1],
                    self.pick("constant", "constant", "edge", "reflect"),
                )
                y = self.op(op_type, y, ints(*pads, *pads), mode=mode)
            case "Resize":
                scales = self.constant([1, 1] + [2] * (rank - 2), np.float32)
                y = self.op(
                    op_type, y, *[self.constant([], np.float32)] * (self.opset > 10), scales
                )
            case "Gather":
                y = self.op(op_type, y, ints(1, 0, 1), axis=self.pick(1, -1))
            case _:
                y = self.op(op_type, y)
        return self.dequantize(y, x.scale, x.zero, x.step) if on_bytes else self.quantize(y, x)

    def per_axis(self, x):
        axis = self.pick(1, -1)
        steps = x.step * 2.0 ** self.random.integers(0, 3, x.shape[axis])
        zeros = self.random.integers(0, 20, steps.shape) * 2 * (self.kind not in FP8S)
        parameters = self.constant(steps), self.constant(zeros, self.kind)
        q = self.op("QuantizeLinear", x.real, *parameters, axis=axis)
        return self.conv(x._replace(real=self.op("DequantizeLinear", q, *parameters, axis=axis)))

    def qlinear_conv(self, x):
        shape, attributes = self.geometry(x)
        bias = [self.constant(self.random.integers(-300, 300, shape[0]), np.int32)] * self.pick(
            0, 1
        )
        w, _ = self.weight(shape, 0)
        return self.requantized("QLinearConv", *x.triple, *w, step=x.step, after=bias, **attributes)

    def qlinear_matmul(self, x):
        w, _ = self.weight(self.pick((x.shape[-1], 4), (1, x.shape[-1], 4)), -1)
        return self.requantized("QLinearMatMul", *x.triple, *w, step=x.step)

    def qgemm(self, x):
        turned, bias = self.pick(0, 1), self.constant(self.random.integers(-300, 300, 4), np.int32)
        w, _ = self.weight((math.prod(x.shape[1:]), 4)[:: 1 - 2 * turned], 1 - turned)
        inputs = self.op("Flatten", x.q), x.scale, x.zero, *w, self.pick("", bias)
        attributes = {"transB": turned, "alpha": self.pick(1.0, 0.5), "domain": MICROSOFT}
        if self.chance(0.3):
            return self.tail(self.op("QGemm", *inputs, **attributes))
        return self.requantized("QGemm", *inputs, step=2 * x.step, **attributes)

    def qlinear_elementwise(self, x):
        other, step = self.peer(x), 2 * x.step
        if self.chance(0.3):
            data = self.random.integers(0, 100, self.pick((), x.shape[-1:]))
            other = other._replace(q=self.constant(data, self.kind))
        inputs, attributes = [*x.triple, *other.triple], {"domain": MICROSOFT}
        match op_type := self.pick("Add", "Mul", "LeakyRelu", "Where", "Concat"):
            case "Concat" | "Where" if "" in inputs:
                raise Rejected  # The runtime would end the process.
            case "Concat":
                parameters = self.parameters(step)
                y = self.op("QLinearConcat", *parameters, *inputs, axis=1, **attributes)
                return self.dequantize(y, *parameters, step)
            case "LeakyRelu":
                inputs, attributes["alpha"] = x.triple, 0.25
            case "Where":
                inputs.insert(0, self.op("Less", x.real, self.constant(0.25)))
            case "Mul":
                step = 64 * x.step * other.step
        return self.requantized(f"QLinear{op_type}", *inputs, step=step, **attributes)

    def dynamic(self, x):
        self.is_exact = False
        q, scale, zero = self.op("DynamicQuantizeLinear", x.real, outputs=3)
        if self.chance(0.2):
            self.outputs.append(self.pick(scale, zero))
        if self.chance(0.2):
            return self.conv(x._replace(real=self.op("DequantizeLinear", q, scale, zero)))
        shape, attributes = self.geometry(x) if self.chance(0.5) else ((x.shape[-1], 4), {})
        (w, steps, zeros), _ = self.weight(shape, -1)
        sums = self.op(
            "ConvInteger" if attributes else "MatMulInteger", q, w, zero, zeros, **attributes
        )
        return self.tail(self.op("Mul", self.op("Cast", sums, to=1), self.op("Mul", scale, steps)))

    def integer_product(self, x):
        shape, attributes = self.geometry(x) if self.chance(0.5) else ((x.shape[-1], 4), {})
        (w, _, zeros), _ = self.weight(shape, -1)
        sums = self.op(
            "ConvInteger" if attributes else "MatMulInteger",
            x.q,
            w,
            x.zero,
            self.pick(zeros, ""),
            **attributes,
        )
        if self.chance(0.4):
            self.outputs.append(sums)
        return self.tail(
            self.op("Mul", self.op("Cast", sums, to=code(self.float)), self.constant(x.step / 32))
        )

    def body(self, x, inputs=(), outputs=()):
        """It reads the outer bytes, or the outer real numbers."""
        start, exposed, shared = map(len, (self.nodes, self.outputs, self.weights))
        y = self.op("DequantizeLinear", *filter(None, x.triple)) if self.chance(0.5) else x.real
        match self.pick("Conv", "Identity", "Relu", "again"):
            case "Conv" if len(x.shape) > 2:
                shape = x.shape[1], x.shape[1], *[1] * (len(x.shape) - 2)
                y = self.op("Conv", y, self.real_weight(shape, 0))
            case "again" | "Conv":
                q = self.op("QuantizeLinear", y, *filter(None, x.triple[1:]))
                y = self.op("DequantizeLinear", q, *filter(None, x.triple[1:]))
            case op_type:
                y = self.op(op_type, y)
        nodes, self.nodes[start:] = self.nodes[start:], []
        del self.outputs[exposed:], self.weights[shared:]
        outputs = [*outputs, helper.make_tensor_value_info(y, code(self.float), None)]
        return helper.make_graph(nodes, self.name("body"), inputs, outputs)

    def control_flow(self, x):
        if self.chance(0.6):
            condition = self.op(
                "Less", self.op("ReduceMax", "x", keepdims=0), self.constant(self.pick(0, 9))
            )
            return self.tail(
                self.op("If", condition, then_branch=self.body(x), else_branch=self.body(x))
            )
        turn, going = (
            helper.make_tensor_value_info(self.name("v"), code(k), []) for k in (np.int64, bool)
        )
        stack = self.op(
            "Loop", self.constant(2, np.int64), "", body=self.body(x, [turn, going], [going])
        )
        return self.tail(self.op("Gather", stack, self.constant(1, np.int64)))


class Rejected(Exception):
    """The step does not fit."""


MOVES = [
    "MaxPool",
    "Concat",
    "Transpose",
    "Reshape",
    "Slice",
    "Split",
    "Pad",
    "Resize",
    "Gather",
    "Flatten",
    "Identity",
]
STEPS = (
    *(Grower.conv, Grower.conv, Grower.conv_transpose, Grower.gemm, Grower.matmul, Grower.move),
    *(
        Grower.move,
        Grower.move,
        Grower.elementwise,
        Grower.inexact,
        Grower.per_axis,
        Grower.dynamic,
    ),
    *(Grower.qlinear_conv, Grower.qlinear_matmul, Grower.qgemm, Grower.qlinear_elementwise),
    *(Grower.qlinear_elementwise, Grower.integer_product, Grower.control_flow),
)
