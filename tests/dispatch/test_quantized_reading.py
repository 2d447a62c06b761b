"""int8 and fp8, as AMD's tools, tables and registry files spell them."""

import json

import pytest

from ckconv_ort import CkConvError, dispatch
from ckconv_ort.dispatch.describe import words_of
from ckconv_ort.dispatch.reading import read_requests
from ckconv_ort.dispatch.reading.ck_profiler import arguments_of
from ckconv_ort.kernels.libraries import from_json, to_json
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import DType, decode, encode

SIZES = "2 2 9 24 16 3 5 28 30 2 1 1 4 6 7 6 7"
FLAGS = "-n 9 -c 32 -H 28 -W 30 -k 48 -y 3 -x 5 -p 6 -q 7 -u 2 -v 1 -l 1 -j 4 -g 2"
LAYER = "N=9 G=2 C=32 K=48 image=28x30 filter=3x5 strides=2x1 dilations=1x4 pads=6x7"
SMALL = {"in_channels": 4, "out_channels": 6, "image": (8, 8), "filter": 3}
WIDE = SMALL | {"in_channels": 64, "out_channels": 64}


def forward(code, operation="fwd"):
    return f"grouped_conv_{operation} {code} 1 0 1 2 0 1 {SIZES}"


def table(dtype, out_dtype=""):
    header = "N,G,C,K,input_spatial,filter,strides,dilations,pad,Data Type,out_dtype"
    return f"{header}\n9,2,32,48,28x30,3x5,2x1,1x4,6x7,{dtype},{out_dtype}"


def types_on(target, source, **overrides):
    (request,) = read_requests(source, **overrides)
    workload = request.on(target and find_target(target)).workload
    assert decode(*encode(workload.problem)) == workload.problem
    assert dispatch.convolution(**words_of(workload)) == workload
    direction, types, layer = str(workload).split(" ", 2)
    assert (direction, layer) == ("forward", LAYER)
    return types


@pytest.mark.parametrize(
    ("source", "overrides", "types"),
    [
        (forward(3), {}, "int8->uint8"),
        (forward(1), {"dtype": "i8"}, "int8->uint8"),
        (forward(3), {"out_dtype": "int32"}, "int8->int32"),
        (forward(3), {"dtype": "half"}, "fp16"),
        (f"./bin/MIOpenDriver convint8 {FLAGS} -F 1", {}, "int8->int32"),
        (f"convfp16 {FLAGS} -F 1", {"dtype": "U8", "out_dtype": "f16"}, "uint8->fp16"),
        (table("INT8"), {}, "int8->int32"),
        (table("torch.uint8", "u8"), {}, "uint8"),
        (table("float8_e4m3fn", "bf16"), {}, "fp8->bf16"),
        (table("fp16"), {"dtype": "fp8_ocp"}, "fp8"),
        (table("fp8"), {"dtype": "E4M3FNUZ"}, "fp8_fnuz"),
    ],
)
@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_each_spelling_gives_its_types(source, overrides, types, target):
    assert types_on(target, source, **overrides) == types


@pytest.mark.parametrize(
    ("source", "overrides", "result"),
    [
        (forward(4), {}, ""),
        (f"convfp8 {FLAGS} -F 1 --in_cast_type fp8", {}, ""),
        (table("f8", "fp8"), {}, ""),
        (table("fp8_fnuz"), {"dtype": "e4m3"}, ""),
        (forward(4), {"out_dtype": "fp16"}, "->fp16"),
    ],
)
def test_a_plain_fp8_is_the_one_that_the_gpu_has(source, overrides, result):
    assert types_on("gfx942", source, **overrides) == f"fp8_fnuz{result}"
    for target in "gfx950", "gfx1201", "gfx90a", None:
        assert types_on(target, source, **overrides) == f"fp8{result}"


def test_a_convolution_keeps_its_encoding():
    (request,) = read_requests(layer := dispatch.convolution(**SMALL, dtype="fp8"))
    assert request.on(find_target("gfx942")).workload == layer
    assert layer.problem.dtype is DType.fp8


@pytest.mark.parametrize("mode", ["conv", "trans"])
def test_all_directions_are_those_that_have_kernels(mode):
    flags = f"{FLAGS} -m {mode}"
    floats, found = read_requests(f"convfp16 {flags}"), read_requests(f"convint8 {flags}")
    assert [each.directions for each in found] == [("forward",), ("backward_data",)]
    for ours, theirs in zip(found, floats, strict=False):
        assert "the weight gradient is left out, as it has no 8-bit kernels" in ours.notes
        for size in "in_image", "out_image", "weights", "pads_begin":
            assert getattr(ours.workload, size) == getattr(theirs.workload, size)
        assert ours.workload.problem.direction == theirs.workload.problem.direction
    assert ("as a transposed convolution" in found[1].notes[-1]) == (mode == "conv")


@pytest.mark.parametrize(
    ("source", "overrides", "reason"),
    [
        *((forward(code), {}, "no kernels for .*bf8.*E5M2") for code in (5, 6, 7)),
        ("convbfp8 -n 1", {}, "no kernels for bfp8.*E5M2"),
        ("convfp8 --wei_cast_type bf8", {}, "no kernels for bf8.*E5M2"),
        ("convfp16 -R fp8", {}, "no kernel casts its fp16 tensors: convfp8 takes them in fp8"),
        ("MIOpenDriver convint8x4 -n 1", {}, "no kernels for int8x4"),
        (table("float8_e5m2"), {}, "line 2: .*E5M2"),
        (f"grouped_conv_bwd_weight 4 2 1 2 0 1 {SIZES} 1", {}, "a weight gradient in int8"),
        ("convfp8 -F 4", {}, "a weight gradient in fp8"),
        (table("int8"), {"directions": "bwd_weight"}, "a weight gradient in int8"),
        (forward(3, "fwd_bias_clamp"), {}, "no kernel in int8 adds a bias of the output's shape"),
        (table("int8", "fp8"), {}, "the result of int8 is int32, uint8, .* not fp8"),
        (table("fp8", "int32"), {}, "the result of fp8 is fp8, fp32, fp16 or bf16, not int32"),
        (table("", "uint8"), {}, "uint8 needs 8-bit inputs"),
        (table("int32"), {}, "no kernels for int32"),
    ],
)
def test_what_has_no_kernel_is_named(source, overrides, reason):
    with pytest.raises(CkConvError, match=reason):
        read_requests(source, **overrides)


def test_a_data_gradient_in_8_bits_is_told_its_description():
    advice = "transposed int8->int32 N=1 G=1 C=6 K=4 image=3x3 .* output_padding=1x1"
    with pytest.raises(CkConvError, match=advice):
        dispatch.convolution(**SMALL, strides=2, dtype="int8", direction="backward_data")


def test_the_usage_lists_the_codes_that_run():
    assert "3: int8, 4: fp8, 8: tf32" in arguments_of("grouped_conv_fwd")["dtype"]
    for name in "fwd_bias_clamp", "bwd_weight":
        assert "int8" not in arguments_of(f"grouped_conv_{name}")["dtype"]


@pytest.mark.parametrize(
    ("arch", "word", "dtype", "written"),
    [
        ("gfx942", "fp8", DType.fp8_fnuz, "fp8"),
        ("gfx942", "fp8_fnuz", DType.fp8_fnuz, "fp8"),
        ("gfx942", "e4m3fn", DType.fp8, "fp8_ocp"),
        ("gfx950", "f8", DType.fp8, "fp8"),
        ("gfx1201", "fp8_fnuz", DType.fp8_fnuz, "fp8_fnuz"),
        ("gfx90a", "i8", DType.int8, "int8"),
        ("gfx90a", "uint8", DType.int8, "int8"),
    ],
)
def test_a_registry_file_has_the_dispatchers_word(arch, word, dtype, written):
    config = from_json({"arch": arch, "signature": {"dtype": word}})
    assert config.dtype is dtype and to_json(config)["signature"]["dtype"] == written
    assert from_json(json.loads(json.dumps(to_json(config)))) == config


def test_a_registry_of_two_targets_filters_and_selects_by_each_ones_fp8(ckconv, tmp_path):
    types = {"gfx942": "fp8_fnuz", "gfx950": "fp8_ocp"}
    registry = dispatch.Registry(
        next(iter(dispatch.Registry.builtin(target, dispatch.convolution(**WIDE, dtype=dtype))))
        for target, fp8 in types.items()
        for dtype in (fp8, "int8")
    )
    for word, count in {"fp8": 2, "fp8_fnuz": 1, "e4m3fn": 1, "uint8": 2, "fp16": 0}.items():
        assert len(registry.filter(dtype=word)) == count
    registry.save(path := tmp_path / "registry.json")
    for target, fp8 in types.items():
        line = "convfp8 -c 64 -k 64 -F 1"
        status, out, _ = ckconv("kernels", "select", path, "--target", target, "--problem", line)
        assert status == 0 and f"{target}_forward_{fp8.removesuffix('_ocp')}_2d" in out
