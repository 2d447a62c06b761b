"""Problems as people paste them, and as spreadsheets save them."""

import pytest

from benchmarks import shapes
from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch.describe import convolution, words_of
from ckconv_ort.dispatch.reading import read_requests
from ckconv_ort.ops import ConvProblem, DType, Transposition, Window
from ckconv_ort.ops.workload import Workload

# No two sizes are the same, so that no mix-up passes.
WINDOW = Window((3, 5), (2, 1), (1, 4), (6, 7), (6, 7))
LAYER = Workload(ConvProblem(DType.fp16, 32, 48, 2, WINDOW), 9, (28, 30))
SIZES = "2 2 9 24 16 3 5 28 30 2 1 1 4 6 7 6 7"
CK = f"grouped_conv_fwd 1 1 0 1 2 0 1 {SIZES}"
MIOPEN = "convfp16 -n 9 -c 32 -H 28 -W 30 -k 48 -y 3 -x 5 -p 6 -q 7 -u 2 -v 1 -l 1 -j 4 -g 2 -F 1"
HEADER = "name,N,G,C,K,input_spatial,filter,strides,dilations,pad"
ROW = "mine,9,2,32,48,28x30,3x5,2x1,1x4,6x7"


def workloads(source, *overrides):
    return [request.workload for request in read_requests(source, *overrides)]


def only(source):
    (request,) = read_requests(source)
    return request


@pytest.mark.parametrize(
    "text",
    [
        CK,
        CK.replace("fwd", "fwd_tile"),
        f"$ ./build/bin/ckProfiler {CK} 2>&1 | tee log",
        f'"C:\\Program Files\\ck\\ckProfiler.exe" {CK}  # the slow one',
        CK.replace(" 28 30", " \\\r\n   28 30"),
        MIOPEN,
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {MIOPEN} -m conv -t 1",
        f"[rank0]: 12:01:07 conv1 \x1b[32mMIOpenDriver.exe {MIOPEN}\x1b[0m",
        f'7,"HIP_VISIBLE_DEVICES=1 /opt/rocm/bin/MIOpenDriver {MIOPEN}",0.25',
        f"`{MIOPEN}`",
        MIOPEN.replace(" -k", " ^\n -k").replace(" -p", " `\n-p").replace(" -u", "\n  -u"),
        MIOPEN.replace("-n 9", "\u2014batchsize=9").replace(" -c", "\u00a0\u2013c"),
        f"{MIOPEN} --spatial_dim 2 --conv_stride_d 0 --in_d 1 --trans_output_pad_h 1",
        f"{MIOPEN}\n{MIOPEN} -m conv -t 1; {MIOPEN}  # not conv -n 1\n",
        MIOPEN.replace(" -u", " \\\n> -u"),
        MIOPEN.replace(" -u", " \\ > -u").replace(" -g", " ^\nMore? -g"),
        "> > " + MIOPEN.replace(" -u", "\n> > -u"),
        CK.replace(" 28 30", " `\n>> 28 30"),
        f"{MIOPEN} \\\n  > out.log 2>&1",
        MIOPEN.replace(" -u", " 2>errors -u").replace(" -g", " >log -g"),
        MIOPEN.replace(" -u", "  # strides:\n -u"),
        MIOPEN.replace(" -u", " '-&' 3 -u").replace(" -g", " -\\& 3 -g"),
        MIOPEN.replace("-n", "-! 1 -n"),
        f"MIOpenDriver {MIOPEN}\nstats: name, n, c, ho, wo, x, y, k, flopCnt, timeMs",
        f"name,model,dtype,command\na,b,fp16,{MIOPEN}",
        f"{HEADER}\n{ROW}",
    ],
)
def test_one_layer_in_many_spellings(text):
    assert workloads(text) == [LAYER]


def test_ckprofilers_codes():
    def read(head, tail=""):
        request = only(f"grouped_conv_{head} 1 2 0 1 {SIZES} {tail}")
        words = words_of(request.workload)
        return words["direction"], words["dtype"], request.layout, request.split_k, request.instance

    assert read("fwd 8 3 0") == ("forward", "tf32", "NGCHW", "all", None)
    assert read("bwd_data 2 0") == ("backward_data", "bf16", "GNHWC", "all", None)
    assert read("bwd_data 3 1", "0 --instance 2") == ("backward_data", "tf32", "NHWGC", "auto", 2)
    assert read("bwd_data 0 1", "-1")[3] == "all"
    assert read("bwd_weight 5 0", "-1") == ("backward_weight", "bf16", "GNCHW", "auto", None)
    assert read("bwd_weight_tile 6 2", "16") == ("backward_weight", "tf32", "NHWGC", 16, None)
    uneven = only("grouped_conv_fwd 0 1 0 1 2 0 1 1 1 2 8 4 3 50 2 1 0 1").workload.problem.window
    assert uneven == Window((3,), (2,), (1,), (0,), (1,))


def test_miopendrivers_defaults_and_directions():
    assert [str(each) for each in workloads("MIOpenDriver conv")] == [
        f"{direction} fp32 N=100 G=1 C=3 K=32 image=32x32 filter=3x3"
        for direction in ("forward", "backward_data", "backward_weight")
    ]
    directions = [each.problem.direction for each in workloads("convbfp16 -F 5")]
    assert directions == ["forward", "backward_weight"]
    deep = only("conv -F 1 --spatial_dim 3 -! 7 -@ 2 -# 3 -$ 1 -^ 2 -I NDHWC -i 4")
    assert deep.workload.problem.window == Window(
        (2, 3, 3), (3, 1, 1), (2, 1, 1), (1, 0, 0), (1, 0, 0)
    )
    assert (deep.workload.image, deep.layout, deep.repeats) == ((7, 32, 32), "NDHWC", 4)


def test_miopendrivers_pad_modes():
    def pads(flags):
        return only(f"conv -F 1 -p 9 -q 9 {flags}").workload.problem.window.pads_end

    assert pads("-z valid") == (0, 0)
    assert pads("-z same -y 5 -x 4 -u 2 -H 31") == (2, 1)
    assert pads("-z same -l 2") == (9, 9)


def test_a_transposed_layer_and_its_gradients():
    line = "conv -m trans -n 1 -c 8 -k 4 -H 5 -W 6 -u 2 -v 2 -p 1 -q 1 -Y 1"
    forward, data, weight = workloads(line)
    window = Window((3, 3), (2, 2), (1, 1), (1, 1), (1, 1))
    plain = ConvProblem(DType.fp32, 4, 8, 1, window)
    assert forward.problem.transposition == Transposition((1, 0))
    assert (forward.problem.in_channels, forward.image, forward.in_image) == (4, (5, 6), (10, 11))
    assert data == Workload(plain, 1, (10, 11))
    assert (weight.problem.direction, weight.out_image) == ("backward_weight", (5, 6))


def test_what_is_passed_over_is_noted():
    log = f"loading\nMIOpenDriver bnormfp16 -n 2\n{MIOPEN} --gpubuffer_check 1 --new -S -1\n"
    assert only(log).notes == (
        "ignored: --gpubuffer_check 1 --new -S -1",
        "lines skipped for holding no convolution: 2, from line 1 on",
    )


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        (f"{MIOPEN} -t 1 -V 0 -b 1 -n 9 -M 1 -U fp16 -I NHWC -f NHWC > log  # -n 2", ()),
        (MIOPEN.replace("-n", "-n 4 -n"), ("ignored: -n 4",)),
        (f"{MIOPEN} --in_d 8 -Y 1 -z same", ("ignored: --in_d 8 -Y 1 -z same",)),
        (f"{MIOPEN} -I NHWC -f NCHW -O NHWC", ("ignored: -f NCHW",)),
        (f"{MIOPEN} --pad_val 1 --in_data x", ("ignored: --pad_val 1 --in_data x",)),
        (f"{MIOPEN} -S 0\n{MIOPEN} -S 85", ("ignored: -S 0", "ignored: -S 85")),
        (f"{MIOPEN} -F 4 -b 1", ("the bias's gradient is not computed", "ignored: -F 1")),
        (f"{MIOPEN}; -u 3", ("ignored after the command: ; -u 3",)),
        (f'"{CK}" --instance 3', ("ignored after the command: --instance 3",)),
        (f"{MIOPEN}; ./bin/MIOpenDriver {MIOPEN}", ()),
        (f"{HEADER},\n{ROW},\n\n", ()),
        (f"{HEADER},pad_h,skip,\n{ROW},2,3,4", ("ignored columns: pad_h, skip, number 13",)),
        (
            f"{MIOPEN}\n{HEADER}\n{ROW}\n#{ROW}\nTotal,9,,,,,,,,",
            ("lines skipped for holding no convolution: 3, from line 1 on",),
        ),
    ],
)
def test_each_dropped_part_has_its_note(text, notes):
    assert only(text).notes == notes


def test_every_command_of_a_line_is_read():
    line = f'["{MIOPEN}", "{MIOPEN} -n 2", "./ckProfiler {CK.replace(" 9 ", " 3 ")}"]'
    assert [each.batch for each in workloads(line)] == [9, 2, 3]


def test_miopendrivers_math_type_and_layouts():
    assert [only(f"conv -F 1 -M {m}").workload.problem.tf32 for m in (0, 1, -1)] == [1, 0, 0]
    assert workloads(f"{MIOPEN} -M 0") == [LAYER]
    assert only(f"{MIOPEN} --in_layout nhwc").layout == "NHWC"


def test_miopens_log_counts_one_group_of_a_transposed_layer():
    line = "./bin/MIOpenDriver conv -n 1 -c 8 -k 4 -u 2 -v 2 -m trans -g 2 -F 1 -t 1"
    typed, logged = only(line), only(f"MIOpen(HIP): Command [LogCmdFindConvolution] {line}")
    assert [words_of(each.workload)["out_channels"] for each in (typed, logged)] == [4, 8]
    assert "write -k 8" in typed.notes[0]
    assert "K is 8" in logged.notes[0] and "no output padding" in logged.notes[1]


def test_other_tools_columns_and_lists():
    def layer(header, row):
        request = only(f"{header}\n{row}")
        assert request.notes == ()
        return str(request.workload).removeprefix("forward ")

    titles = "batch_size,num_groups,data_type,C,K,H,W,kernel_size,stride_w,stride_h,pad_h,pad_w"
    assert layer(titles, "8,2,bf16,4,6,9,10,3,1,2,1,0") == (
        "bf16 N=8 G=2 C=4 K=6 image=9x10 filter=3x3 strides=2x1 pads=1x0"
    )
    header, start = "C,K,input_spatial,filter,pad", "fp16 N=1 G=1 C=4 K=6 image=9x10 filter=3x"
    assert layer(header, '4,6,9x10,3,"1,0"') == f"{start}3 pads=1x0"
    assert layer(header, '4,6,"9,10","(3, 5)","[0, 2]"') == f"{start}5 pads=0x2"
    assert layer(header, '"4,0","6,0",9x10,"3,0","1,00"') == f"{start}3 pads=1x1"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"grouped_conv_bwd_weight 3 2 1 2 0 1 {SIZES} 1", "an fp8 GEMM"),
        (f"grouped_conv_bwd_weight 2 2 1 2 0 1 {SIZES} 1", "bf16 with fp32 weights"),
        ("MIOpenDriver convfp64 -n 1", "no kernels for fp64"),
        (f"{MIOPEN} -T fp32", "no kernel casts its fp16 tensors"),
        ("convbf16 -n 1", "has conv, convfp16, convbfp16, convint8, convfp8, but no convbf16"),
        (f"{MIOPEN} --batch_size 8", "did you mean --batchsize"),
        (f"{MIOPEN} -in_h 8", "did you mean --in_h"),
        (f"{MIOPEN} \\", "continued, but no line follows"),
        ("conv -m trans -c 8 -k 1 -g 8", "write -k 8"),
        ("C,K,input_spatial,filter,pad_h\n4,4,8x8,3,1", "pad_h: the axis w has no value"),
        ("C,K,input_spatial,filter,pad_w\n4,4,8x8,3,1", "pads has 1 values"),
        ("C;K;input_spatial;filter;pad\n4;4;8x8;3;1,0", "two readings: write 1x0 or 1"),
        (f'{HEADER},remark\n{ROW},"a\n{ROW},b', "quotation mark above is not closed"),
        (f"{HEADER},dtype\n{ROW},int4", "line 2: there are no kernels for int4"),
        (CK.removesuffix(" 7"), "takes 24 values where ndim is 2, not 23"),
        (CK.replace("fwd 1 1", "fwd 1 4"), "layout is 4, not 0 to 3"),
        (CK.replace("fwd", "fwd_clamp"), "not grouped_conv_fwd_clamp"),
        (f"{MIOPEN}\n{MIOPEN} -g 5", "line 2: 5 groups do not divide"),
        (f"{MIOPEN} -n", "-n needs a space and a value"),
        (f"{MIOPEN} -n8", "-n8 needs a space and a value"),
        (f"{MIOPEN} -n 1,024", "--batchsize is '1,024'"),
        (f"{MIOPEN} -u 0", "strides holds 0"),
        (f"{MIOPEN} -H 1 -p 0", "spans 3x17, more than the image of 1x30"),
        (f"{MIOPEN} -I NDHWC", "needs --spatial_dim 3"),
        ("MIOpenDriver pool -n 1", "found no convolution"),
        ("shapes.csv", "there is no file shapes.csv"),
        (f"{HEADER.replace('strides', 'stirdes')}\n{ROW}", "did you mean strides"),
        (f"{HEADER.replace(',K', ',Q')}\n{ROW}", "lacks the columns K"),
        (f"{HEADER},stride\n{ROW},1", "strides and stride mean the same"),
        (f"{HEADER}\n{ROW.replace(',2,', ',,')}", "line 2: G holds ''"),
        (f"{HEADER}\n{ROW.replace('48', '1.000')}", "two readings"),
        (f"{HEADER}\n{ROW.replace('48', '1.02E+03')}", "may be rounded"),
        (f"{HEADER}\n{ROW.replace('48', '1,024')}", "has 11 cells"),
        (HEADER + "\n" + ROW.replace("28x30", '"224,224"'), "input_spatial holds '224,224'"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(text, reason):
    with pytest.raises(CkConvError, match=reason):
        read_requests(text)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"{HEADER}\r\n{ROW}\r\n,,,,,\r\n", "utf-8-sig"),
        (f"{HEADER}\r{ROW}\r".replace(",", "\t"), "utf-16"),
        (f"sep=;\nGr\u00f6\u00dfen;;\n\n{HEADER};\n{ROW};\n".replace(",", ";"), "cp1252"),
        (
            f"{HEADER.title().replace('_', ' ')},cudnn_us\n{ROW},\n# end\n".replace(",", " , "),
            "ascii",
        ),
        (f'{HEADER}\n"mine","9.0",2.00,\'32,48,28 \u00d7 30,"=""3X5""",2x1,1x4,6x7', "utf-8"),
        (f"{HEADER}\n{ROW.replace('48', '4.80E+01')}\nTotal,9,2,32,48,,,,,", "utf-8"),
        (f"# mine\r\n{MIOPEN}\r\n", "utf-16"),
    ],
)
def test_files_as_they_are_saved(tmp_path, text, encoding):
    (path := tmp_path / "problems.csv").write_bytes(text.encode(encoding))
    assert workloads(path) == workloads(str(path)) == [LAYER]


def test_thousands_and_workbooks(tmp_path):
    request = only("ndim;C;K;input_spatial;filter\n1;1.024;2 048;66.048;7")
    assert str(request.workload).endswith("C=1024 K=2048 image=66048 filter=7")
    (path := tmp_path / "shapes.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(CkConvError, match="save the sheet as CSV"):
        read_requests(path)


def test_a_type_and_directions_replace_those_of_the_source():
    (workload,) = workloads(MIOPEN, "tf32", ["backward_weight"])
    assert (workload.problem.tf32, workload.problem.direction) == (True, "backward_weight")


def test_the_projects_tables():
    layers, yardstick = list(shapes.models(DType.bf16)), list(shapes.yardstick(DType.fp32))
    assert (len(layers), len(yardstick)) == (366, 23)
    up = next(layer for layer in layers if layer.problem.transposition)
    assert (up.name, up.problem.out_channels, up.in_image) == ("unet", 128, (64, 64))
    for layer in layers:
        assert convolution(**words_of(layer)) == Workload(layer.problem, layer.batch, layer.image)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ({"image": 8}, "not a list of one to three sizes"),
        ({"filter": (3, 3, 3)}, "3 values for an image of 2 axes"),
        ({"batch": 1.5}, "batch holds 1.5"),
        ({"pads": "same"}, "pads has 4 values"),
        ({"dtype": "fp64"}, "no kernels for fp64"),
        ({"direction": "up"}, "direction is 'up'"),
        ({"output_padding": 1}, "only a transposed"),
        ({"direction": "transposed", "pads": 5}, "leave nothing"),
    ],
)
def test_bad_words_are_refused(words, reason):
    with pytest.raises(CkConvError, match=reason):
        convolution(**{"in_channels": 4, "out_channels": 4, "image": (8, 8), "filter": 3} | words)
