"""Each form, split and kind of load of the base kernels' quantized ops."""

import numpy as np
import pytest
from kernels import quantized_cases as cases
from kernels.base.test_products import (
    FULL,
    compiled_forms,
    form,
    on_gpus,
    run_only,
    runs_at_odd_addresses,
)
from kernels.quantized_cases import FNUZ, FP8, I8, RESIDUAL, SILU, SUMS, U8, conv, transposed
from runtime.nodes import counting

from ckconv_ort.kernels import pack
from ckconv_ort.kernels.primitives.program import SHORT, assemble
from support import reference
from support.quantized_op import check_quantized
from support.single_op import SingleOp

_NEGATIONS = "".join(f"neg {value}, " for value in range(3, 28))
# More steps than the short machine has instructions.
LONG = cases.ending(U8, f"neg 0, {_NEGATIONS}quantize_uint8 28 1 2", "scalar", "scalar")


def dense(channels, filters, *others, make=conv, image=(13, 11), **settings):
    return make((channels, filters), image, (3, 3), *others, **{"pads": 1} | settings)


def depthwise(channels, *others, make=conv, filter_=(3, 5), **settings):
    return make((channels,) * 2, (7, 9), filter_, *others, groups=channels, pads=1, **settings)


def _forms():
    """A case for each, with ragged edges on all sides."""
    for tile, filters in {(64, 64, 128): 56, (128, 32, 64): 24, (128, 128, 64): 120}.items():
        yield form("ConvForward", I8, *tile), dense(48, filters, RESIDUAL, U8, "xw")
    yield form("ConvForward", FP8, 64, 64, 128), dense(48, 72, cases.fp8_residual(FNUZ), FNUZ, "")
    yield form("DepthwiseForward", I8, 4, 4, 3), depthwise(24, RESIDUAL, U8, "xw")
    for others in (RESIDUAL, I8, "xw"), (cases.fp8_residual(FP8), FP8, ""):
        dtype, backward = others[1], {"make": transposed, "strides": 2}
        case = dense(48, 80, *others, image=(7, 6), **backward)
        yield form("ConvBackwardData", dtype, 64, 64, 128), case
        for width, channels in (4, 12), (1, 7):
            case = depthwise(channels, *others, filter_=(4, 2), strides=2)
            yield form("DepthwiseForward", dtype, width, 1, 3), case
            yield (
                form("DepthwiseBackwardData", dtype, width),
                depthwise(channels, *others, **backward),
            )


FORMS = dict(_forms())
QUICK_FORMS = (
    form("ConvForward", I8, 64, 64, 128),
    form("ConvBackwardData", FP8, 64, 64, 128),
    form("DepthwiseForward", I8, 4, 4, 3),
)


def launches_of(case, device):
    """Of one run, after the weights have been prepared."""
    check_quantized(case, device)
    op = SingleOp(case.problem, inputs := case.inputs(), device)
    y = op.run(inputs, reference.evaluate(case.problem, inputs).shape)
    with counting() as counts:
        op.run(inputs, y.shape)
    return counts["hip"]


def some(table, *quick):
    return [
        pytest.param(case, id=name, marks=() if name in quick else FULL)
        for name, case in table.items()
    ]


def test_each_form_of_a_convolution_has_a_case():
    assert compiled_forms(are_quantized=True) == FORMS.keys()


@on_gpus
@pytest.mark.parametrize("name", some({name: name for name in FORMS}, *QUICK_FORMS))
def test_each_form_of_a_convolution(name, device, monkeypatch):
    run_only(monkeypatch, name)
    assert launches_of(FORMS[name], device) == 1


@on_gpus
@pytest.mark.parametrize("is_wide", [False, pytest.param(True, marks=FULL)], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    "case", some(cases.CONVS | cases.ELEMENTWISE, "eights", "long_sum", "gate", "fp8_dequantize")
)
def test_the_cases_of_every_back_end(case, is_wide, device, monkeypatch):
    if is_wide:
        monkeypatch.setattr(pack, "MAX_NARROW_BYTES", 0)
    check_quantized(case, device)


SECOND_PASSES = {
    "split": dense(272, 40, SILU, image=(5, 4)),
    "split-odd-groups": dense(522, 74, SUMS, U8, "xw", image=(5, 4), groups=2),
    "split-phases": dense(800, 24, make=transposed, image=(3, 2), strides=2, zeros="xw"),
    "split-fp8": dense(144, 37, cases.TO_FP32, FP8, "", image=(5, 4)),
    "long-expression": dense(16, 40, LONG),
    "long-depthwise": depthwise(8, LONG),
}


@on_gpus
@pytest.mark.parametrize("case", some(SECOND_PASSES, "split"))
def test_a_second_pass_finishes_the_sums(case, device):
    assert launches_of(case, device) == 2


@on_gpus
@pytest.mark.parametrize(
    "case",
    some(
        {
            "dense": dense(32, 56, SUMS, U8, "xw"),
            "transposed": dense(32, 48, SUMS, U8, "xw", make=transposed, image=(4, 3)),
            "depthwise": depthwise(8, SUMS, U8, "xw", filter_=(3, 3)),
            "long-filter": conv((4, 4), (400,), (301,), SUMS, U8, "xw", groups=4),
        },
        "dense",
    ),
)
@pytest.mark.parametrize(("x", "xz", "w", "wz"), [(255, 0, -128, 127), (0, 255, -128, 127)])
def test_the_largest_differences_sum_exactly(case, x, xz, w, wz, device):
    inputs = case.inputs()
    for name, value in {"x": x, "xz": xz, "w": w, "wz": wz}.items():
        inputs[name][...] = value
    expected = reference.evaluate(case.problem, inputs)
    y = SingleOp(case.problem, inputs, device).run(inputs, expected.shape)
    np.testing.assert_array_equal(y, expected)


@on_gpus
@pytest.mark.parametrize(
    "case",
    some(
        {
            "dense": dense(32, 56, RESIDUAL, U8, "xw", image=(5, 4)),
            "transposed": dense(32, 16, RESIDUAL, make=transposed, image=(3, 4), strides=2),
            "depthwise": depthwise(8, RESIDUAL, U8, "xw"),
            "elementwise": cases.ELEMENTWISE["gate"],
        },
        "dense",
    ),
)
def test_an_input_at_an_odd_address(case, device):
    expected = reference.evaluate(case.problem, inputs := case.inputs())
    for y in runs_at_odd_addresses(case.problem, inputs, device):
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("ending", [cases.REQUANTIZE, RESIDUAL, SILU])
def test_a_usual_epilogue_fits_the_short_machine(ending):
    expression, operands = ending["epilogue"].expression, ending["epilogue"].operands
    code = assemble(expression, 1 + len(operands), holds_first=True)
    assert SHORT.runs(code)
    assert len(code) <= len(expression) + 1
