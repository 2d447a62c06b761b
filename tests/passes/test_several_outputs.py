"""A rule may end in an op with several outputs. None of ours has them, so this declares one."""

import functools
from dataclasses import dataclass

import onnx_ir as ir
import pytest

from ckconv_ort import ops
from ckconv_ort.ops.bodies import node, stored, wide
from ckconv_ort.ops.declaration import RESULT, Attribute, Op, Operand
from ckconv_ort.passes.rewriting.matches import Free, Input, Match, Output
from ckconv_ort.passes.rules import RULES
from ckconv_ort.runtime.probing import source_name
from support.graphs import op_types, parse, same_outputs

AXIS, HALF = Attribute("axis", bounds=(0, 5)), Attribute("half")
HALVES = Op("CkHalves", "", (AXIS, HALF), outputs=(RESULT, Operand("R", ops.DType.fp32)))


@dataclass(frozen=True)
class HalvesProblem(ops.TensorProblem):
    dtype: ops.DType
    axis: int
    half: int

    op = HALVES

    def fallback(self, opset):
        x, axes, half = wide("X"), node("Mul", "@axis", [1]), node("Mul", "@half", [1])
        return [stored(node("Slice", x, [0], half, axes)), node("Slice", x, half, half * 2, axes)]


def halves(split, rewriter):
    (x,), shape = split.inputs, rewriter.shape(split.outputs[0])

    @functools.cache
    def emit(layout):
        problem = HalvesProblem(rewriter.held_dtype(x), layout.position(1, len(shape)), shape[1])
        shapes = [layout.arrange(shape)] * 2
        return rewriter.add_outputs(problem, [rewriter.fetch(x, layout)], shapes, split)

    outputs = [
        Output(y, shape, Free.chosen, lambda layout, y=y: emit(layout)[y.index()])
        for y in split.outputs
    ]
    return Match([split], [Input(x, Free.chosen)], outputs)


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    monkeypatch.setitem(ops.Problem.by_op_name, HALVES.name, (HALVES, HalvesProblem))
    monkeypatch.setitem(ops.OPS, HALVES.name, HALVES)
    monkeypatch.setitem(RULES, "Split", halves)


def rewritten(body, dtype=None):
    text = f"""(float[2,4,3,5] x) => (float[2,2,3,5] y) {{
        c = Conv(x, w)  a, b = Split <axis = 1> (c)  {body} }}"""
    model = parse(text, w=(4, 4, 1, 1), v=(2, 2, 1, 1))
    return same_outputs(model, dtype=dtype, tolerance=2e-3 if dtype else 2e-5).model


@pytest.mark.parametrize(
    "body",
    [
        "p = Conv(a, v)  q = Conv(b, v)  y = Sub(p, q)",
        "p = Conv(a, v)  q = Atan(b)  y = Sub(p, q)",
        "y = Conv(a, v)",
        "y = Identity(b)",
    ],
)
def test_one_node_serves_all_readers(body):
    types = op_types(rewritten(body))
    assert types.count("CkHalves") == 1 and "Split" not in types


def test_each_output_has_its_own_type_and_source():
    model = ir.from_proto(rewritten("p = Conv(a, v)  q = Conv(b, v)  y = Sub(p, q)", "fp16"))
    (ours,) = (each for each in model.graph if each.op_type == "CkHalves")
    assert [y.dtype for y in ours.outputs] == [ir.DataType.FLOAT16, ir.DataType.FLOAT]
    assert [y.shape for y in ours.outputs] == [[2, 3, 5, 2]] * 2
    assert list(map(source_name, ours.outputs)) == ["a", "b"]
    assert ours.metadata_props["ckconv.layout.1"] == "channels_last"
