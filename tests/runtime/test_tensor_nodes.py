"""Aliases, inferred shapes, sizes on the host and loops."""

import numpy as np
import onnxruntime
import pytest
from kernels.tensor_cases import EACH_OP, GELU, concat, elementwise, reshape, resize, transpose
from onnx import TensorProto, helper
from runtime.nodes import (
    counting,
    model,
    node,
    open_on,
    placement,
    profiling_options,
    quiet_options,
)
from runtime.test_providers import CPU_PROVIDER, provider_of

import ckconv_ort
from ckconv_ort import ops
from ckconv_ort.ops import ConvProblem, DType
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.copies import device_value, to_numpy

F32, I64 = DType.fp32, TensorProto.INT64
NEGATE = elementwise("neg 0", (-1, -1, -1)).problem
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_an_alias_runs_as_its_op(device):
    nodes = [
        node(NEGATE, ["x"], "negated", alias=ops.OPS["CkElementwise"].aliases),
        node(concat(0, (-1, -1, -1), (-1, -1, -1)).problem, ["x", "negated"], "y", alias=1),
    ]
    session = ckconv_ort.session(model(nodes, {"x": F32}, {"y": F32}), device, quiet_options(True))
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], np.concatenate([X, -X]))


ALIASED = [op for op in ops.OPS.values() if op.aliases]


@pytest.mark.parametrize(
    ("op_type", "last"), [(op.name, op.aliases) for op in ALIASED if op.has_cpu_kernel]
)
def test_the_library_knows_each_ops_last_alias_and_no_more(op_type, last):
    for alias, reason in [(last, "is missing"), (last + 1, "not a registered function/op")]:
        bare = helper.make_node(f"{op_type}_{alias}", ["x", "x"], ["y"], domain=ops.DOMAIN)
        with pytest.raises(ckconv_ort.CkConvError, match=reason):
            ckconv_ort.session(model([bare], {"x": F32}, {"y": F32}), "cpu", quiet_options(True))


@pytest.mark.parametrize(
    ("op_type", "last"), [(op.name, op.aliases) for op in ALIASED if not op.has_cpu_kernel]
)
def test_so_it_does_for_the_ops_that_only_a_gpu_has(op_type, last, tmp_path):
    options = quiet_options(True)
    options.add_session_config_entry("ckconv.pack", str(tmp_path))
    options.register_custom_ops_library(ckconv_ort.get_library_path())
    for alias, reason in [(last, "NOT_IMPLEMENTED"), (last + 1, "not a registered function/op")]:
        dtype = F32 if F32 in ops.OPS[op_type].dtypes else ops.DType.uint8
        outputs = {y.name: dtype if y.type == "dtype" else F32 for y in ops.OPS[op_type].outputs}
        bare = helper.make_node(f"{op_type}_{alias}", ["x", "x"], outputs, domain=ops.DOMAIN)
        source = model([bare], {"x": dtype}, outputs).SerializeToString()
        with pytest.raises(Exception, match=reason):
            onnxruntime.InferenceSession(source, options)


@pytest.mark.parametrize(
    ("entry", "reason"), [("1", "not a registered"), ("-1", "not a number"), ("2x", "not a number")]
)
def test_the_options_may_leave_aliases_out(entry, reason):
    options = quiet_options(True)
    options.add_session_config_entry("ckconv.last_alias", entry)
    aliased = model([node(NEGATE, ["x"], "y", alias=2)], {"x": F32}, {"y": F32})
    with pytest.raises(Exception, match=reason):
        ckconv_ort.session(aliased, "cpu", options)


def inferred(problem, *shapes):
    """A size that was given a fresh name is None."""
    inputs = {f"x{i}": s if isinstance(s, tuple) else (F32, s) for i, s in enumerate(shapes)}
    [y] = open_on(model([node(problem, list(inputs), "y")], inputs, {"y": F32})).get_outputs()
    return [None if str(size).startswith("ckconv_") else size for size in y.shape]


@pytest.mark.parametrize(
    ("name", "shapes", "expected"),
    [
        ("gate", [["n", 5, "w", 19], ["n", 1, 1, 19], None], ["n", 5, None, 19]),
        ("gate", [["n", 5, 7, 19], ["m", 1, 1, 19], None], [None, 5, 7, 19]),
        ("gate", [[1, 5, 7, 19], None, None], [None, 5, 7, 19]),
        ("concat-channels", [["n", 5, "w", 19], None, None], ["n", 5, None, 28]),
        ("slice", [["n", 5, "w", 19]], ["n", 2, None, 11]),
        ("pad", [["n", 5, "w", 19]], [None, 6, None, 24]),
        ("shuffle", [None], [None, None, None, 10, 3]),
        ("shuffle", [[4, 4]], [None, None, None, 10, 3]),
        ("reshape", [["n", 6], (I64, [3])], [None, None, None]),
        ("resize", [["n", 5, "w", 19]], ["n", 10, None, 19]),
        ("resize-to", [["n", 5, 7, 19], (I64, [4])], ["n", None, None, 19]),
        ("mean", [["n", "h", "w", 19]], ["n", 1, 1, 19]),
    ],
)
def test_inferred_shapes(name, shapes, expected):
    assert inferred(EACH_OP[name].problem, *shapes) == expected


def test_a_moved_batch_loses_its_name():
    assert inferred(transpose((-1, -1), (1, 0)).problem, ["n", "m"]) == [None, None]


@pytest.mark.parametrize(
    ("problem", "inputs", "expected"),
    [
        (ConvProblem(F32, 4, 5, epilogue=GELU), {"w": X[0, [0] * 5], "b": X.flat[:5]}, [2, 3, 5]),
        (reshape((), ()).problem, {"sizes": np.array([4, -1])}, [4, 6]),
    ],
    ids=["gemm", "reshape"],
)
def test_an_unknown_rank_stays_unknown(problem, inputs, expected):
    types = {"x": F32} | {k: helper.np_dtype_to_tensor_dtype(v.dtype) for k, v in inputs.items()}
    nodes = [node(problem, list(types), "y"), helper.make_node("Shape", ["y"], ["shape"])]
    session = open_on(model(nodes, types, {"shape": I64}))
    assert list(session.run(None, inputs | {"x": X})[0]) == expected


@pytest.mark.parametrize(
    ("opset", "bounds"),
    [
        *((opset, {}) for opset in (11, 13, 19, 21)),
        (15, {"start": 1}),
        (17, {"start": -9, "end": -1}),
        (17, {"start": 2, "end": 1}),
    ],
)
def test_the_shape_of_our_tensor_costs_no_copy(opset, bounds, device, tmp_path):
    nodes = [
        node(NEGATE, ["x"], "negated"),
        helper.make_node("Shape", ["negated"], ["ours"], **bounds),
        helper.make_node("Shape", ["other"], ["theirs"], **bounds),
        helper.make_node("Add", ["ours", "theirs"], ["y"]),
    ]
    shapes = model(nodes, {"x": F32, "other": F32}, {"y": I64})
    shapes.opset_import[0].version = opset
    session = ckconv_ort.session(shapes, device, profiling_options(tmp_path))
    with counting() as counts:
        (y,) = session.run(None, {"x": X, "other": X})
    assert list(y) == [2 * size for size in X.shape[bounds.get("start") : bounds.get("end")]]
    assert "device_to_host" not in counts
    if provider_of(device) == ckconv_ort.get_ep_name():
        placed = {on for op, on in placement(session) if op == "Shape"}
        assert placed == {CPU_PROVIDER, provider_of(device)}


def test_sizes_reach_our_nodes_without_a_copy_or_a_wait(device):
    nodes = [
        node(NEGATE, ["x"], "negated"),
        helper.make_node("Shape", ["negated"], ["shape"]),
        helper.make_node("Mul", ["shape", "factors"], ["sizes"]),
        node(resize((-1, -1, -1), "nearest", "asymmetric").problem, ["negated", "sizes"], "long"),
        helper.make_node("Shape", ["long"], ["long_shape"]),
        node(reshape((), ()).problem, ["long", "flat_shape"], "flat"),
        node(reshape((), ()).problem, ["flat", "long_shape"], "again"),
        node(NEGATE, ["again"], "y"),
    ]
    constants = {"factors": np.array([1, 2, 1]), "flat_shape": np.array([-1])}
    session = ckconv_ort.session(model(nodes, {"x": F32}, {"y": F32}, constants), device)
    y = device_value(np.zeros((2, 6, 4), np.float32), resolve_device(device))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", device_value(X, resolve_device(device)))
    binding.bind_ortvalue_output("y", y)
    with counting() as counts:
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(to_numpy(y), X.repeat(2, axis=1))
    assert counts.pop("cpu" if device == "cpu" else "triton") == 3
    assert counts == ({"syncs": 1} if provider_of(device) == ckconv_ort.get_ep_name() else {})


def test_our_nodes_run_inside_a_loop(device):
    def infos(**types):
        shapes = {name: None if kind == F32 else [] for name, kind in types.items()}
        return [helper.make_tensor_value_info(n, int(types[n]), shapes[n]) for n in types]

    subtract = elementwise("sub 0 1", (-1, -1, -1), (-1, -1, -1)).problem
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["go"], ["go_on"]),
            node(subtract, ["carried", "negated"], "next"),
            helper.make_node("Shape", ["next"], ["shape"]),
            node(reshape((), ()).problem, ["negated", "shape"], "each"),
        ],
        "body",
        infos(trip=I64, go=TensorProto.BOOL, carried=F32),
        infos(go_on=TensorProto.BOOL, next=F32, each=F32),
    )
    nodes = [
        node(NEGATE, ["x"], "negated"),
        helper.make_node("Loop", ["trips", "", "negated"], ["last", "all"], body=body),
        node(NEGATE, ["last"], "y"),
    ]
    looped = model(nodes, {"x": F32, "trips": (I64, [])}, {"y": F32, "all": F32})
    y, stacked = ckconv_ort.session(looped, device).run(None, {"x": X, "trips": np.array(4)})
    np.testing.assert_array_equal(y, -3 * X)
    np.testing.assert_array_equal(stacked, np.stack([-X] * 4))
