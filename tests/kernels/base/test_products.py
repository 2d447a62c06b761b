"""Each form and split of the base kernels' convolutions, products, attention and recurrences."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest
from kernels import matrix_cases, recurrent_cases
from kernels.backward_cases import FORWARD, backward, gradient
from kernels.cases import BF16, FP16, FP32, conv, parameters, typed, with_epilogue
from kernels.matrix_cases import heads
from kernels.tensor_cases import FUSED
from kernels.test_recurrent import check_outputs
from runtime.nodes import counting

from ckconv_ort.kernels import pack
from ckconv_ort.kernels.primitives import ck_convolutions, planning, products
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import FLOATS, Epilogue
from ckconv_ort.ops.expression import Operator, Step
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.copies import device_value, to_numpy
from support import reference
from support.single_op import SingleOp, check

FULL = pytest.mark.full
# One for each kind of product instruction.
_FAMILIES = "sim", "sim:gfx1100", "sim:gfx1201", "sim:gfx90c"
on_gpus = pytest.mark.parametrize(
    "device",
    ["sim:gfx1030", "cuda", "hip", *(pytest.param(name, marks=FULL) for name in _FAMILIES)],
    indirect=True,
)

# More steps than the epilogue's short machine has instructions.
LONG = Epilogue(expression=tuple(Step(Operator.neg, (value,)) for value in range(25)))


def dense(channels, filters, dtype=FP16, image=(13, 11), **settings):
    return conv((channels, filters), image, (3, 3), pads=1, epilogue=FUSED, dtype=dtype, **settings)


def depthwise(channels, dtype=FP16, filter_=(3, 5), **settings):
    settings = {"groups": channels, "pads": 2, "epilogue": FUSED, "dtype": dtype} | settings
    return conv((channels, channels), (7, 9), filter_, **settings)


def form(struct, dtype, *others):
    return f"{struct}<{', '.join(map(str, (f'Type::{dtype.name}', *others)))}>"


def _forms():
    """A case for each, with ragged edges on all sides."""
    tiles = {(64, 64, 128): 56, (128, 32, 64): 24}
    wider = {(64, 32, 128): 24, (256, 16, 64): 3, (128, 64, 64): 56, (128, 128, 64): 120}
    for dtype in FLOATS:
        for tile, filters in (tiles if dtype is BF16 else tiles | wider).items():
            yield form("ConvForward", dtype, *tile), dense(24, filters, dtype)
        for tile, channels in (tiles if dtype is BF16 else tiles | {(128, 128, 64): 120}).items():
            case = backward(dense(channels, 24, dtype, strides=2), "transposed")
            yield form("ConvBackwardData", dtype, *tile), case
        case = gradient(dense(16, 72, dtype, strides=(1, 2)), "backward_weight")
        yield form("ConvBackwardWeight", dtype, 64, 64, 128), case
        yield form("DepthwiseForward", dtype, 4, 1, 3), depthwise(12, dtype, (4, 2), strides=2)
        yield form("DepthwiseForward", dtype, 1, 1, 3), typed(FORWARD["depthwise-gaps"], dtype)
    yield form("DepthwiseForward", FP16, 4, 4, 3), depthwise(24)
    yield form("DepthwiseForward", FP32, 4, 4, 1), depthwise(12, FP32, strides=2, dilations=2)
    for width, name in (4, "depthwise-strided"), (1, "depthwise-multiplier-3d"):
        yield form("DepthwiseBackwardData", FP32, width), backward(FORWARD[name], "transposed")
        yield f"DepthwiseBackwardWeight<{width}>", gradient(FORWARD[name], "backward_weight")


FORMS = dict(_forms())
QUICK_FORMS = (
    form("ConvForward", FP16, 64, 64, 128),
    form("ConvForward", FP32, 128, 128, 64),
    form("ConvBackwardData", FP16, 128, 32, 64),
    form("ConvBackwardWeight", BF16, 64, 64, 128),
    form("DepthwiseForward", FP16, 4, 4, 3),
)


@pytest.fixture(autouse=True)
def _without_ck_tile(monkeypatch):
    monkeypatch.setattr(ck_convolutions, "variants", lambda *_: [])


@pytest.fixture
def _only_wide(monkeypatch):
    monkeypatch.setattr(pack, "MAX_NARROW_BYTES", 0)


def launches_of(case, device, inputs=None):
    """Of a run that is right, and gives the same bits again."""
    inputs = inputs or case.inputs()
    op = SingleOp(case.problem, inputs, device)
    y = op.check(inputs)
    with counting() as counts:
        reference.assert_identical(op.run(inputs, y.shape), y)
    return counts["hip"]


def run_only(monkeypatch, name):
    """At any size, an op then takes its last variant that has this kernel."""
    planned = planning.variants

    def variants(problem, family):
        family = replace(family, unit_registers=2048)  # Vega would leave the largest tile out.
        *_, chosen = (v for v in planned(problem, family) if name in {k.name for k in v.kernels})
        return [replace(chosen, max_rows=None, conditions=())]

    monkeypatch.setattr(planning, "variants", variants)


def compiled_forms(are_quantized):
    names = {getattr(kernel, "name", "") for kernel in planning.base_kernels(find_target("sm_90"))}
    names = {name for name in names if name.startswith(("Conv", "Depthwise"))}
    return {name for name in names if ("::int8" in name or "::fp8" in name) == are_quantized}


def runs_at_odd_addresses(problem, inputs, device):
    """The result with each input in turn one element past an aligned address."""
    gpu, session = resolve_device(device), SingleOp(problem, inputs, device, constants=()).session
    place = ort.OrtDevice.make("gpu", gpu.index, gpu.vendor_id)._get_c_device()
    for name, array in inputs.items():
        binding, shifted = session.io_binding(), device_value(np.insert(array, 0, 0), gpu)
        for other in inputs.keys() - {name}:
            binding.bind_cpu_input(other, inputs[other])
        address = shifted.data_ptr() + array.itemsize
        binding._iobinding.bind_input(name, place, array.dtype, array.shape, address)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        yield to_numpy(binding.get_outputs()[0])


def test_each_form_of_a_convolution_has_a_case():
    assert compiled_forms(are_quantized=False) == FORMS.keys()


@on_gpus
@pytest.mark.parametrize(
    "name", [name if name in QUICK_FORMS else pytest.param(name, marks=FULL) for name in FORMS]
)
def test_each_form_of_a_convolution(name, device, monkeypatch):
    run_only(monkeypatch, name)
    assert launches_of(FORMS[name], device) == 1 + ("Weight" in name)


@on_gpus
@pytest.mark.usefixtures("_only_wide")
@pytest.mark.parametrize(
    ("case", "launches"),
    [
        pytest.param(dense(3, 40, strides=2), 1, id="stem"),
        pytest.param(dense(136, 40, image=(5, 4)), 2, id="split"),
        pytest.param(with_epilogue(dense(8, 37), LONG), 2, id="long-expression", marks=FULL),
        pytest.param(dense(262, 74, image=(5, 4), groups=2), 2, id="split-odd-groups", marks=FULL),
        pytest.param(conv((1000, 37), (), (), batch=1), 2, id="split-gemm", marks=FULL),
        pytest.param(
            backward(dense(24, 400, image=(6, 5), strides=2), "transposed"),
            2,
            id="split-phases",
            marks=FULL,
        ),
        pytest.param(backward(dense(3, 16, strides=2), "transposed"), 1, id="to-rgb", marks=FULL),
        pytest.param(
            gradient(dense(3, 8, image=(40, 31)), "backward_weight"),
            2,
            id="split-batch",
            marks=FULL,
        ),
        pytest.param(depthwise(24), 1, id="depthwise", marks=FULL),
    ],
)
def test_single_loads_splits_and_64_bit_offsets(case, launches, device):
    assert launches_of(case, device) == launches


@on_gpus
@pytest.mark.parametrize("filter_", [(3, 5), (4, 2), (2, 7)], ids=str)
def test_an_infinity_stays_within_its_windows_in_a_strip(filter_, device, monkeypatch):
    run_only(monkeypatch, form("DepthwiseForward", FP16, 4, 4, 3))
    case = with_epilogue(depthwise(8, filter_=filter_), Epilogue())
    inputs = case.inputs()
    inputs["x"][0, 3, 4, 0] = np.inf
    assert (~np.isfinite(check(case, device, inputs))).sum() == np.prod(filter_)


@on_gpus
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(dense(24, 120), id="dense"),
        pytest.param(backward(dense(16, 24, strides=2), "transposed"), id="transposed"),
        pytest.param(depthwise(24), id="depthwise", marks=FULL),
        pytest.param(matrix_cases.BROADCAST, id="matmul"),
        pytest.param(matrix_cases.PLAIN, id="attention"),
    ],
)
def test_an_input_at_an_odd_address(case, device):
    expected = reference.evaluate(case.problem, inputs := case.inputs())
    for y in runs_at_odd_addresses(case.problem, inputs, device):
        reference.assert_close(y, expected, case.problem.dtype)


@FULL
@on_gpus
@pytest.mark.parametrize("case", [dense(16, 24), depthwise(8)], ids=["dense", "depthwise"])
def test_a_weight_gradient_adds_up_the_pieces_of_a_batch(case, device, monkeypatch):
    case = gradient(replace(case, batch=3), "backward_weight")
    inputs = case.inputs()
    monkeypatch.setenv("CKCONV_MAX_TENSOR_BYTES", str(inputs["dy"][0].nbytes))
    assert launches_of(case, device, inputs) == 3 + 1


@on_gpus
@pytest.mark.usefixtures("_only_wide")
@pytest.mark.parametrize(
    "case",
    [
        *parameters({"broadcast": matrix_cases.BROADCAST, "causal": matrix_cases.CAUSAL}),
        *(
            pytest.param(case, id=name, marks=FULL)
            for name, case in {
                **{name: matrix_cases.SMALL[name] for name in ("gemm", "plain", "packed")},
                **matrix_cases.OTHERS,
                "short-bf16-head": heads(BF16, 70, 70, 40),
                "deep-head-narrow-values": matrix_cases.attention(
                    FP16, *map(matrix_cases.seen, [(2, 20, 136), (2, 136, 72), (2, 72, 24)])
                ),
            }.items()
        ),
    ],
)
def test_products_of_activations(case, device):
    assert launches_of(case, device) == 1


@on_gpus
@pytest.mark.usefixtures("_only_wide")
@pytest.mark.parametrize(
    "case",
    [
        *parameters({"gru": recurrent_cases.BRIEF["gru"]}),
        *(
            pytest.param(case, id=name, marks=FULL)
            for name, case in {
                "lstm": recurrent_cases.BRIEF["lstm"],
                **recurrent_cases.FURTHER,
            }.items()
        ),
    ],
)
def test_recurrent_layers(case, device):
    assert launches_of(case, device) == 2
    if case.problem.dtype is not BF16:  # `run` takes no such array.
        check_outputs(SingleOp(case.problem, case.inputs(), device), case.inputs())


@pytest.mark.parametrize("family", ["gfx10-3-generic", "gfx90c", "sm_90"])
def test_a_long_sum_is_split_only_while_its_tiles_are_few(family):
    target = find_target(family)
    variants = products.convolution(dense(512, 128).problem, target)
    splits = [variant.launches[0].grid[1] for variant in variants]
    assert splits == sorted(splits, reverse=True)
    assert splits[0] > splits[-1] == 1
    for variant, count in zip(variants, splits, strict=True):
        if count > 1:
            assert variant.max_rows // 64 * 2 * count <= 2 * target.card.compute_units


@pytest.mark.parametrize("name", FORMS)
def test_the_last_variant_takes_any_size_and_address(name):
    last = planning.variants(FORMS[name].problem, find_target("gfx10-3-generic"))[-1]
    tensors = [x for each in last.launches for x in each.arguments if hasattr(x, "alignment")]
    assert (last.wide, last.conditions, last.max_rows) == (True, (), None)
    assert all(tensor.alignment == tensor.dtype.size for tensor in tensors)
