"""`optimize` with sample inputs: it finds the nodes that need a wider type."""

import itertools
import json
import math

import numpy as np
import onnx
import pytest

import ckconv_ort as ck
from ckconv_ort.tools.precision.bisection import MOST_PROBES, Bisection
from support.graphs import noise, parse, relative_error, run

EYE = np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1)
TURN = np.linalg.qr(noise(8, 8))[0].astype(np.float32).reshape(8, 8, 1, 1)


def feed(seed, size=1):
    return {"x": size * np.random.default_rng(seed).standard_normal((1, 8, 6, 6), np.float32)}


def build(body, outputs="float[?,?,?,?] y", inputs="", **weights):
    text = f"(float[1,8,6,6] x {inputs}) => ({outputs}) {{ {body} }}"
    return parse(text, w=TURN, ones=[1] * 8, zeros=[0] * 8, **weights)


def turns(source, result, count):
    names = [source, *(f"{result}{index}" for index in range(count - 1)), result]
    return " ".join(f"{y} = Conv({x}, w)" for x, y in itertools.pairwise(names))


def cancelling():
    """One of 12 convolutions adds 500 to its result, and the next takes that away."""
    body = f"{turns('x', 'a', 7)}  up = Conv(a, eye, lift)  down = Conv(up, eye, drop)"
    lift = np.full(8, 500, np.float32)
    return build(f"{body}  {turns('down', 'y', 3)}", eye=EYE, lift=lift, drop=-lift)


def overflowing(gain):
    body = """a = Conv(x, w)  up = Conv(a, large)  r = Relu(up)  s = Add(r, up)
        n = InstanceNormalization <epsilon = 1e-20> (s, ones, zeros)  y = Conv(n, w)"""
    return build(body, large=TURN * np.float32(gain))


def search(model, inputs=None, others=(), dtype="fp16", **keywords):
    """What must hold of every search."""
    result = ck.optimize(model, dtype, inputs=inputs or feed(0), **keywords)
    found = result.report.precision
    assert found.error <= found.tolerance / 2
    assert all(fate.replaced for fate in result.report.convolutions)
    assert result.report.copies == ck.optimize(model).report.copies
    assert ck.optimize(model, dtype, node_dtypes=found.node_dtypes).model == result.model
    ours = ck.session(result.model, "cpu")
    for each in others:
        for actual, expected in zip(ours.run(None, each), run(model, each), strict=True):
            assert relative_error(actual, expected) <= found.tolerance
    return result.report


def causes(report):
    return {each.name: (each.dtype, each.cause) for each in report.precision.widened}


@pytest.mark.parametrize(("dtype", "tolerance"), [("fp16", 1e-2), ("bf16", 8e-2)])
def test_a_model_that_is_fine_takes_one_trial(dtype, tolerance):
    found = search(build(turns("x", "y", 3)), [feed(0), feed(1)], dtype=dtype).precision
    assert (found.widened, found.share, found.trials, found.samples) == ((), 1, 1, 2)
    assert found.tolerance == tolerance and found.error > 0


def test_it_finds_the_two_nodes_that_lose_precision():
    report = search(cancelling(), others=[feed(1), feed(2)])
    assert causes(report) == dict.fromkeys(("up", "down"), ("fp32", "error"))
    assert report.precision.share == pytest.approx(10 / 12)
    assert "83% of the arithmetic is in 16 bits" in str(report)
    assert "fp32 for up: in 16 bits, it alone would add an error of" in report.in_full()


def test_a_tighter_tolerance_leaves_less_in_16_bits():
    model = build(turns("x", "y", 8))
    assert 0 < search(model, others=[feed(1)], tolerance=1.5e-3).precision.share < 1


@pytest.mark.parametrize("gain", [3e4, 5e3], ids=["overflows", "leaves no headroom"])
def test_bf16_serves_where_only_the_range_is_too_large(gain):
    report = search(overflowing(gain), others=[feed(1), feed(2, size=8)])
    assert causes(report) == {"up": ("bf16", "range")}
    assert (report.precision.share, report.precision.trials) == (1, 1)


def test_fp32_serves_where_bf16_is_too_coarse():
    (node,) = search(overflowing(3e4), others=[feed(1)], tolerance=2e-3).precision.widened
    assert (node.name, node.dtype) == ("up", "fp32")
    assert "fp16 ends at 65504" in node.reason and "would add an error" in node.reason


def test_any_sample_may_show_the_range():
    assert causes(search(overflowing(100), feed(0))) == {}
    assert "up" in causes(search(overflowing(100), [feed(0), feed(1, size=300), feed(2)]))


def test_values_too_small_for_fp16():
    body = """a = Conv(x, small)  b = Conv(a, small)  c = Conv(b, large)  y = Conv(c, large)"""
    model = build(body, small=TURN / 1000, large=TURN * 1000)
    assert causes(search(model, others=[feed(1)], tolerance=2e-2)) == dict.fromkeys(
        "bc", ("bf16", "range")
    )


def test_a_sum_that_overflows_between_products_that_do_not():
    body = """a = Conv(x, large)  b = Conv(x, large)  s = Add(a, b)
        n = InstanceNormalization(s, ones, zeros)  y = Conv(n, w)"""
    peak = np.abs(run(build("y = Conv(x, w)"), feed(0))[0]).max()
    model = build(body, large=TURN * np.float32(8000 / peak))
    assert causes(search(model, others=[feed(0, size=7)])) == {"s": ("fp32", "range")}


@pytest.mark.parametrize("gain", [1e6, 1e-9])
def test_weights_that_fp16_cannot_hold_stay_on_the_gpu(gain):
    model = overflowing(gain)
    assert not all(fate.replaced for fate in ck.optimize(model, "fp16").report.convolutions)
    assert causes(search(model, others=[feed(1)], strict=True)) == {"up": ("bf16", "weights")}


def with_a_length(decoders):
    body = f"""durations = Conv(x, w)  size = Abs(durations)  whole = Ceil(size)
        total = ReduceSum <keepdims = 0> (whole)  steps = Range(zero, total, one)
        {turns("x", "y", decoders)}"""
    return build(body, "float[?] steps, float[?,?,?,?] y", zero=0, one=1)


def test_what_decides_a_size_stays_wide_though_the_samples_are_lucky():
    report = search(with_a_length(2), others=map(feed, range(1, 40)))
    assert causes(report) == {"durations": ("fp32", "size")}


def test_it_warns_where_most_of_the_model_decides_a_size():
    model = build("y = Conv(x, w)  on = Greater(y, two)  at = NonZero(on)", "int64[?,?] at", two=2)
    assert "decides the size of 'at' (NonZero)" in str(search(model))


def test_a_random_model_is_compared_with_one_seed_and_stays_random():
    model = build("a = Conv(x, w)  r = RandomNormalLike(a)  s = Add(a, r)  y = Conv(s, w)")
    result = ck.optimize(model, "fp16", inputs=[feed(0), feed(1)])
    assert result.report.precision.share == 1 and "had one seed" in str(result.report)
    assert result.model == ck.optimize(model, "fp16").model


def test_a_branch_that_no_sample_takes_stays_wide():
    body = """y = If(flag) <
        then_branch = yes () => (float[?,?,?,?] a) { a = Conv(x, w) },
        else_branch = no () => (float[?,?,?,?] b) { b = Conv(x, w) }>"""
    model = build(body, inputs=", bool flag")
    yes, no = (feed(0) | {"flag": np.array(flag)} for flag in (True, False))
    assert causes(search(model, yes)) == {"b": ("fp32", "unreached")}
    assert causes(search(model, [yes, no])) == {}


def test_an_overflow_inside_a_loop_is_found_by_its_error():
    body = """a = Conv(x, w)  y = Loop(twice, , a) <body = step (int64 i, bool go, float[1,8,6,6] p)
        => (bool again, float[1,8,6,6] q) { again = Identity(go)  q = Conv(p, large) }>"""
    report = search(build(body, large=TURN * 300, twice=np.array(2)), others=[feed(1)])
    assert causes(report) == {"q": ("fp32", "error")}
    assert "ranges were not measured" in str(report)


def test_the_users_types_are_kept():
    report = search(cancelling(), node_dtypes={"a?": "fp32", "up": "tf32"})
    assert report.precision.node_dtypes == {"a?": "fp32", "up": "tf32", "down": "fp32"}
    with pytest.raises(ck.CkConvError, match=r"with all other products in fp32, 'y' is .* off"):
        search(cancelling(), node_dtypes={"up": "fp16"})


def test_a_tolerance_that_fp32_barely_meets():
    model = build("a = Conv(x, w)  b = Tanh(a)  y = Conv(b, w)")
    floor = ck.optimize(model, "fp16", inputs=feed(0), tolerance=1e-5).report.precision.error
    report = ck.optimize(model, "fp16", inputs=feed(0), tolerance=1.5 * floor).report
    assert report.precision.share == 0 and "leaves little margin" in str(report)


def test_an_fp16_model_whose_values_only_the_stock_cpu_can_hold():
    body = "a = Conv(x, large)  b = Conv(a, large)  c = Conv(b, small)  y = Conv(c, small)"
    weights = {"large": np.float16(TURN * 60), "small": np.float16(TURN / 60)}
    model = parse(f"(float16[1,8,6,6] x) => (float16[1,8,6,6] y) {{ {body} }}", **weights)
    sample, other = ({"x": np.float16(feed(seed, size=20)["x"])} for seed in (0, 1))
    assert causes(search(model, sample, [other])) == dict.fromkeys("bc", ("bf16", "range"))


def test_quantized_products_are_not_searched():
    body = """up = Conv(x, large)  n = InstanceNormalization(up, ones, zeros)
        q = QuantizeLinear(n, step, middle)  d = DequantizeLinear(q, step, middle)
        v = DequantizeLinear(whole, step)  y = Conv(d, v)"""
    numbers = {"whole": np.int8(TURN * 100), "middle": np.array(128, np.uint8)}
    model = build(body, large=TURN * 3e4, step=0.03, **numbers)
    assert causes(search(model, tolerance=5e-2)) == {"up": ("bf16", "range")}


def test_each_kind_of_product_counts_by_its_arithmetic():
    body = """a = Conv(x, w)  b = ConvTranspose <strides = [2, 2]> (a, doubling)
        c = MatMul(b, matrix)  f = Flatten(c)  y = Gemm <transB = 1> (f, rows)"""
    weights = {"doubling": (8, 4, 2, 2), "matrix": (12, 5), "rows": (3, 240)}
    model = build(body, "float[1,3] y", **weights)
    work = {"a": 36 * 64, "b": 36 * 128, "c": 48 * 60, "y": 720}
    for name, count in work.items():
        share = search(model, node_dtypes={name: "fp32"}).precision.share
        assert share == pytest.approx(1 - count / sum(work.values()))


def test_a_model_with_nothing_to_replace_is_unchanged():
    model = build("y = Relu(x)")
    assert "The model is unchanged." in ck.optimize(model, "fp16", inputs=feed(0)).report.notes


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tolerance": 1e-12}, "the tolerance 1e-12 cannot be met: with all products in fp32"),
        ({"tolerance": 0}, "a positive number"),
        ({"tolerance": math.nan}, "a positive number"),
        ({"tolerance": 1e-2, "inputs": None}, "needs sample inputs"),
        ({"dtype": None}, "need the dtype fp16 or bf16"),
        ({"inputs": []}, "is empty"),
        ({"inputs": feed(0)["x"]}, "maps input names to arrays"),
        ({"inputs": [feed(0), {}]}, "sample 1 lacks the input 'x'"),
        ({"inputs": {"x": np.zeros((1, 8, 6, 6))}}, "takes float32, not float64"),
        ({"inputs": feed(0, size=0)}, "only empty or constant outputs"),
        ({"inputs": feed(0, size=math.nan)}, "only NaN or infinity for 'y'"),
        ({"node_dtypes": ["y"]}, "takes a mapping"),
    ],
)
def test_what_cannot_be_done_is_said(keywords, message):
    model = build("a = Conv(x, w)  b = Tanh(a)  y = Conv(b, w)")
    with pytest.raises(ck.CkConvError, match=message):
        ck.optimize(model, **{"dtype": "fp16", "inputs": feed(0)} | keywords)


def bisect(errors, work, joint=lambda _: 0):
    runs = []

    def error_with(names):
        runs.append(names)
        return math.hypot(joint(names), *(errors.get(name, 1e-4) for name in names))

    wide = Bisection(work, error_with, 0, 5e-3).stay_wide([list(work)])
    names = {name for stretch in wide for name in stretch.names}
    assert error_with([name for name in work if name not in names]) <= 5e-3
    return names, len(set(map(frozenset, runs)))


def test_a_thousand_nodes_take_few_runs():
    names, runs = bisect({"70": 1, "800": math.inf}, dict.fromkeys(map(str, range(1000)), 1))
    assert {"70", "800"} <= names and len(names) <= 60 and runs <= MOST_PROBES + 3


def test_of_two_that_do_not_both_fit_the_costlier_is_narrow():
    assert bisect({"a": 4e-3, "b": 4e-3}, {"a": 2, "b": 3})[0] == {"a"}


def test_a_little_arithmetic_does_not_use_up_the_margin():
    errors, work = {"a": 1, "b": 4e-3, "c": 1e-3}, {"a": 5, "b": 5, "c": 90}
    assert bisect(errors, work)[0] == {"a", "b"}


def test_errors_that_do_not_just_add_up_are_caught():
    work = dict.fromkeys("abcd", 1)
    names, _ = bisect({}, work, joint=lambda names: {"a", "d"} <= set(names))
    assert names in ({"a"}, {"d"})


def test_the_command_and_passing_its_report_back(ckconv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(overflowing(3e4), "m.onnx")
    np.savez("a.npz", **feed(0))
    np.savez("b.npz", **feed(1))
    optimize = "optimize", "m.onnx", "--dtype", "fp16", "-o"
    status, out, _ = ckconv(*optimize, "1.onnx", "--inputs=a.npz", "--inputs=b.npz", "--json")
    assert status == 0 and json.loads(out)["precision"]["samples"] == 2
    (tmp_path / "report.json").write_text(out)
    (tmp_path / "types.json").write_text('{"up": "bf16"}')
    for given in ("report.json", "types.json", "u?=bf16"):
        assert ckconv(*optimize, "2.onnx", "--node-dtype", given)[0] == 0
        assert onnx.load("2.onnx") == onnx.load("1.onnx")

    status, _, errors = ckconv(*optimize, "3.onnx", "--inputs=a.npz", "--tolerance=1e-12")
    assert status == 1 and "cannot be met" in errors and not (tmp_path / "3.onnx").exists()
    (tmp_path / "list.json").write_text("[]")
    (tmp_path / "cut.json").write_text("{")
    for given in ("up", "none=fp32", "up=fp64", "missing.json", "list.json", "cut.json"):
        status, _, errors = ckconv(*optimize, "3.onnx", "--node-dtype", given)
        assert status == 2 and errors.count("\n") == 1, given
