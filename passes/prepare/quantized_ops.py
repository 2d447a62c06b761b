"""The pass that spells the ops of a QOperator model in QuantizeLinear and DequantizeLinear."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from ckconv_ort.passes.analysis import nodes
from ckconv_ort.passes.analysis.attributes import get_float, get_int
from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import (
    MICROSOFT,
    Names,
    Refusal,
    label,
    optional_input,
    required_input,
)
from ckconv_ort.passes.analysis.quantization import DEQUANTIZE, QUANTIZE, constant_parameters
from ckconv_ort.passes.prepare.fused import STAYS_WHOLE
from ckconv_ort.passes.prepare.selection import SelectivePass
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.editing import remove_unread, take_over, unlisted_outputs

_FLOAT = ir.DataType.FLOAT
_BYTES = (ir.DataType.UINT8, ir.DataType.INT8)


class SplitQuantizedOps(SelectivePass):
    """Turns each accepted `QLinearConv`, `QLinearAdd` and their kin into the QDQ form.

    The float op in the middle keeps the node's name. `DynamicQuantizeLinear` is spelled out too,
    and activations of 16 bits become floats that are rounded to the same steps.
    """

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not any(map(self._wants, model.graph.all_nodes())):
            return ir.passes.PassResult(model, modified=False)
        facts, names, count = Facts(model), Names(model), 0
        with unlisted_outputs(model):
            for node in list(model.graph.all_nodes()):
                facts.visit(node)  # Nothing was known behind an op that is not standard.
                if self._wants(node):
                    op = Builder(node, names, nodes.opset(model))
                    count += self._split(_Splitter(node, op, facts))
        if count:
            self.report.notes.append(f"Spelled {count} of the quantized ops in the QDQ form.")
        return ir.passes.PassResult(model, modified=bool(count))

    def _wants(self, node: ir.Node) -> bool:
        return _spelling_of(node) is not None and self.accepts(node)

    def _split(self, splitter: "_Splitter") -> bool:
        node, added = splitter.node, splitter.op.added
        spelling = _spelling_of(node)
        assert spelling is not None
        try:
            results = spelling(splitter)
        except Refusal as refusal:
            self.report.notes.append(f"{node.op_type} {label(node)!r} {STAYS_WHOLE} {refusal}.")
            remove_unread(each.outputs[0] for each in added)
            return False
        for each in added:
            splitter.facts.visit(each)
        for old, new in zip(node.outputs, results, strict=True):
            take_over(old, new)
        remove_unread([*node.outputs, *results])
        return True


class _Splitter:
    """Inputs are given by their places. A tensor's scale and zero point follow it."""

    def __init__(self, node: ir.Node, op: Builder, facts: Facts) -> None:
        self.node, self.op, self.facts = node, op, facts

    def scale(self, place: int) -> ir.Value:
        scale = required_input(self.node, place)
        return (
            scale if self.facts.dtype(scale) == _FLOAT else self.op("Cast", scale, to=int(_FLOAT))
        )

    def real(self, place: int, axis: int | None = None) -> ir.Value:
        """`axis` is the one that may have a scale for each place."""
        scale, zero = self.scale(place + 1), optional_input(self.node, place + 2)
        shape = self.facts.shape(required_input(self.node, place + 1))
        if shape is None or (set(shape) - {1} and (axis is None or len(shape) > 1)):
            raise Refusal("it has no single scale, or one for each channel")
        zeros = self.facts.shape(zero) if zero else ()
        if zero and set(shape) <= {1} and (zeros is None or set(zeros) - {1}):
            if axis is None or zeros is None or len(zeros) > 1:
                raise Refusal("it has no single zero point, or one for each channel")
            scale = self.op("Expand", scale, self.op("Shape", zero))
        elif set(shape) <= {1}:
            scale, zero = self._scalar(scale), zero and self._scalar(zero)
        elif zero is not None and self.facts.shape(zero) != shape:
            zero = self.op("Expand", zero, self.op("Shape", scale))
        inputs = required_input(self.node, place), scale, *filter(None, [zero])
        return self.op(DEQUANTIZE, *inputs, axis=axis or 0)

    def quantized(self, y: ir.Value, place: int, like: int = 0) -> list[ir.Value]:
        """`place` is that of the scale. With no zero point the type is that of the input `like`."""
        if (zero := optional_input(self.node, place + 1)) is None:
            if (dtype := self.facts.dtype(required_input(self.node, like))) is None:
                raise Refusal("its type is not known")
            zero = self.op.constant(0, dtype)
        return [self.op(QUANTIZE, y, self._scalar(self.scale(place)), self._scalar(zero))]

    def core(self, op_type: str, *inputs: ir.Value, without: Sequence[str] = ()) -> ir.Value:
        """The float op, with the node's name and attributes."""
        if get_int(self.node, "channels_last", 0):
            raise Refusal("it has its channels last")
        dropped = {"channels_last", *without}
        kept = {name: a for name, a in self.node.attributes.items() if name not in dropped}
        (y,) = self.op.node(op_type, inputs, kept)
        core = self.op.added[-1]
        core.name, core.doc_string = label(self.node), self.node.doc_string
        core.metadata_props.update(self.node.metadata_props)
        return y

    def bias(self, place: int) -> list[ir.Value]:
        """It counts in the product of the two factors' scales."""
        if (bias := optional_input(self.node, place)) is None:
            return []
        step = self.op("Mul", self.scale(1), self.scale(4))
        return [self.op("Mul", self.op("Cast", bias, to=int(_FLOAT)), step)]

    def _scalar(self, value: ir.Value) -> ir.Value:
        return value if self.facts.shape(value) == () else self.op("Squeeze", value)


def _unary(op_type: str, s: _Splitter) -> list[ir.Value]:
    return s.quantized(s.core(op_type, s.real(0)), 3)


def _binary(op_type: str, s: _Splitter) -> list[ir.Value]:
    return s.quantized(s.core(op_type, s.real(0), s.real(3)), 6)


def _conv(s: _Splitter) -> list[ir.Value]:
    return s.quantized(s.core("Conv", s.real(0), s.real(3, axis=0), *s.bias(8)), 6)


def _matmul(s: _Splitter) -> list[ir.Value]:
    return s.quantized(s.core("MatMul", s.real(0), s.real(3, axis=-1)), 6)


def _gemm(s: _Splitter) -> list[ir.Value]:
    y = s.core("Gemm", s.real(0), s.real(3, axis=1 - get_int(s.node, "transB", 0)), *s.bias(6))
    s.op.added[-1].attributes.add(ir.AttrFloat32("beta", get_float(s.node, "alpha", 1.0)))
    return s.quantized(y, 7) if optional_input(s.node, 7) else [y]


def _concat(s: _Splitter) -> list[ir.Value]:
    parts = (s.real(place) for place in range(2, len(s.node.inputs), 3))
    return s.quantized(s.core("Concat", *parts), 0, like=2)


def _where(s: _Splitter) -> list[ir.Value]:
    return s.quantized(s.core("Where", required_input(s.node, 0), s.real(1), s.real(4)), 7, like=1)


def _softmax(s: _Splitter) -> list[ir.Value]:
    x, axis = s.real(0), get_int(s.node, "axis", -1)
    last_axis = len(s.facts.shape(required_input(s.node, 0)) or ()) - 1
    if get_int(s.node, "opset", 13) >= 13 or axis in (-1, last_axis):
        return s.quantized(s.core("Softmax", x, without=["opset"]), 3)
    rows = s.core("Softmax", s.op("Flatten", x, axis=axis), without=["opset", "axis"])
    return s.quantized(s.op("Reshape", rows, s.op("Shape", required_input(s.node, 0))), 3)


def _standard(s: _Splitter) -> list[ir.Value]:
    """The runtime's own QuantizeLinear and DequantizeLinear."""
    stored = optional_input(s.node, 2 if s.node.op_type == QUANTIZE else 0)
    is_known = stored is None or s.facts.dtype(stored) in (*_BYTES, ir.DataType.INT32)
    if not is_known or s.facts.dtype(required_input(s.node, 1)) != _FLOAT:
        raise Refusal("the standard op lacks its types")
    return [s.core(s.node.op_type, *filter(None, s.node.inputs))]


def _from_16_bits(s: _Splitter) -> list[ir.Value]:
    """A DequantizeLinear, with the QuantizeLinear before it, in arithmetic."""
    op, node, q = s.op, s.node, required_input(s.node, 0)
    if s.facts.dtype(required_input(node, 1)) != _FLOAT:
        raise Refusal("its scale is not fp32")
    scale, zero = (op.constant(each, _FLOAT) for each in constant_parameters(node, s.facts))
    source = q.producer()
    if source is None or source.op_type != QUANTIZE or source.inputs[1:] != node.inputs[1:]:
        return [op("Mul", op("Sub", op("Cast", q, to=int(_FLOAT)), zero), scale)]
    if s.facts.shape(required_input(node, 1)) not in ((), (1,)):
        raise Refusal("it has several scales")
    dtype = s.facts.dtype(required_input(node, 2)) or _FLOAT
    bounds = (op("Sub", op.constant(bound, _FLOAT), zero) for bound in (dtype.min, dtype.max))
    steps = op("Round", op("Div", required_input(source, 0), scale))
    return [op("Mul", op("Clip", steps, *bounds), scale)]


def _dynamic(s: _Splitter) -> list[ir.Value]:
    """The range keeps its axes for as long as it can, since our kernels write no scalar."""
    op, x = s.op, required_input(s.node, 0)
    zero, one, most = (op.constant(number, _FLOAT) for number in (0, 1, 255))
    low, high = op("Min", op("ReduceMin", x), zero), op("Max", op("ReduceMax", x), zero)
    scale = op("Where", op("Equal", low, high), one, op("Div", op("Sub", high, low), most))
    zero_point = op(QUANTIZE, op("Div", op("Neg", low), scale), one)
    for reader, place in list(s.node.outputs[1].uses()) if len(s.node.outputs) > 1 else ():
        if _scales_tensors(reader, s.facts):
            reader.replace_input_with(place, op("Reshape", scale, [1]))
    scale, zero_point = op("Squeeze", scale), op("Squeeze", zero_point)
    return [s.core(QUANTIZE, x, scale, zero_point), scale, zero_point][: len(s.node.outputs)]


def _scales_tensors(node: ir.Node, facts: Facts) -> bool:
    """Whether it is a Mul whose result may have an axis, as all that it multiplies has one."""
    return nodes.standard_op(node) == "Mul" and all(
        nodes.standard_op(each) == "Mul" and any(v and facts.shape(v) for v in each.inputs)
        for each in node.outputs[0].consumers()
    )


_UNARY = "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"
_Spelling = Callable[[_Splitter], list[ir.Value]]
_SPELLINGS: dict[tuple[str, str], _Spelling] = {
    ("", "DynamicQuantizeLinear"): _dynamic,
    ("", "QLinearConv"): _conv,
    ("", "QLinearMatMul"): _matmul,
    **{(MICROSOFT, f"QLinear{name}"): partial(_unary, name) for name in _UNARY},
    **{(MICROSOFT, f"QLinear{name}"): partial(_binary, name) for name in ("Add", "Mul")},
    **{(MICROSOFT, name): _standard for name in (QUANTIZE, DEQUANTIZE)},
    (MICROSOFT, "QGemm"): _gemm,
    (MICROSOFT, "QLinearConcat"): _concat,
    (MICROSOFT, "QLinearConv"): _conv,
    (MICROSOFT, "QLinearSoftmax"): _softmax,
    (MICROSOFT, "QLinearWhere"): _where,
}


def _spelling_of(node: ir.Node) -> _Spelling | None:
    if node.op_type in (QUANTIZE, DEQUANTIZE) and node.domain in ("", MICROSOFT):
        zero = nodes.stored_tensor(value) if (value := optional_input(node, 2)) else None
        if zero is not None and zero.dtype in (ir.DataType.INT16, ir.DataType.UINT16):
            is_constant = nodes.stored_tensor(required_input(node, 0)) is not None
            is_spelled = node.op_type == DEQUANTIZE and (node.domain or not is_constant)
            return _from_16_bits if is_spelled else None
    return _SPELLINGS.get((node.domain, node.op_type))
