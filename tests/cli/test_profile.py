"""`ckconv profile` and dispatch.profile, and the examples of docs/guides/profiling.md."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ckconv_ort import CkConvError, dispatch
from ckconv_ort.base.paths import installed
from ckconv_ort.dispatch import measuring, runners
from support.devices import require

MIOPEN = "convfp16 -n 4 -c 16 -H 10 -W 11 -k 24 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2"
SIZES = "2 1 4 24 16 3 3 10 11 2 2 1 1 1 1 1 1"
WEIGHT = f"ckProfiler grouped_conv_bwd_weight 1 2 1 2 0 1 {SIZES}"
TIMES = {"least_ms", "mean_ms", "tflops", "gbps"}
DOCS = (Path(__file__).parents[2] / "docs/guides/profiling.md").read_text()


def profiles(ckconv, *arguments, status=0):
    actual, out, err = ckconv("profile", *arguments, "--json")
    assert actual == status, err
    assert json.loads(out)["passed"] == (status == 0)
    return json.loads(out)["profiles"]


@pytest.fixture
def registry(tmp_path):
    """Of the weight gradient's first instance, and of two that cannot run it."""
    require("sim")
    (profile,) = dispatch.profile(f"{WEIGHT} 1", device="sim", instance=0)
    config = profile.best.config
    others = replace(config, target="gfx90a"), replace(config, direction="forward")
    dispatch.Registry([*others, config]).save(tmp_path / "registry.json")
    return tmp_path / "registry.json"


def test_a_pasted_line_as_separate_words(ckconv, device):
    words = (
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {MIOPEN} -h 1 -i 2".split()
    )
    one = () if device == "cpu" else ("--instance", 0)
    found = profiles(ckconv, "--device", device, *words, *one, "--warmup", 1)
    directions = [each["convolution"]["direction"] for each in found]
    assert directions == ["forward", "backward_data", "backward_weight"]
    for each in found:
        assert (each["convolution"]["batch"], each["convolution"]["image"]) == (4, [10, 11])
        assert "ignored: -h 1" in each["notes"]
        assert all(0 < row["error"] < 1e-3 for row in each["measurements"])
        if device == "sim":
            assert all(TIMES.isdisjoint(row) for row in each["measurements"])
            assert each["best"]["counts"]["matrix_instructions"] > 0
        else:
            assert each["best"].keys() >= TIMES
            assert each["best"]["mean_ms"] == min(row["mean_ms"] for row in each["measurements"])


def test_the_text_names_the_best(ckconv, device):
    one = () if device == "cpu" else ("--instance", 0)
    status, out, _ = ckconv("profile", f"{WEIGHT} -1", "--device", device, "--repeats", 2, *one)
    title, header, row, last = out.splitlines()
    assert status == 0 and title.startswith("backward_weight fp16 N=4 G=1 C=16 K=24 image=10x11")
    assert row.split()[1] in last
    if device == "sim":
        assert last.startswith("fewest instructions: #0") and not re.search(r"\bms\b|/s", out)
    else:
        assert last.startswith("best: #0") and "TFLOP/s" in header


def test_a_registry_and_the_sweep_of_split_k(ckconv, registry):
    def splits(*arguments):
        (found,) = profiles(ckconv, *arguments, "--device", "sim", "--registry", registry)
        assert {row["instance"] for row in found["measurements"]} == {0}
        return [row["split_k"] for row in found["measurements"]]

    assert splits(f"{WEIGHT} all") == [1, 2]
    assert splits(f"{WEIGHT} 3") == [3]
    assert splits(*f"{WEIGHT} 3".split(), "--split-k", 5) == [5]
    assert len(chosen := splits(*f"{WEIGHT} -1".split())) == 1
    assert splits(f"{WEIGHT} all", "--split-k", 0) == chosen


@pytest.mark.full
def test_every_valid_instance_is_tried():
    require("sim")
    words = {"in_channels": 16, "out_channels": 16, "groups": 16, "image": (9, 9), "filter": 3}
    depthwise = dispatch.convolution(**words)
    (profile,) = dispatch.profile(depthwise, device="sim")
    valid = dispatch.Registry.builtin("gfx942", depthwise).valid(depthwise, "gfx942")
    assert [each.config for each in profile.measurements] == valid and len(valid) > 1
    assert profile.passed


def test_a_fast_and_wrong_candidate_never_wins(ckconv, registry, monkeypatch):
    right = runners.GpuRunner.variant

    def lazy(runner, candidate):
        """Without a split, it adds up partial sums that nothing has written."""
        variant = right(runner, candidate)
        return replace(variant, launches=variant.launches[candidate.split_k == 1 :])

    monkeypatch.setattr(runners.GpuRunner, "variant", lazy)
    arguments = f"{WEIGHT} all", "--device", "sim", "--registry", registry
    (found,) = profiles(ckconv, *arguments, status=1)
    wrong, second = found["measurements"]
    assert wrong["failure"].startswith("wrong result") and found["best"] == second
    status, out, _ = ckconv("profile", *arguments, "--split-k", 1)
    assert status == 1 and "FAILED: wrong result" in out and out.endswith("no instance passed\n")


def test_a_candidate_that_does_not_compile_is_a_row(ckconv, monkeypatch):
    require("sim")
    monkeypatch.setattr(measuring, "cached", lambda _: None)
    failing = lambda kernels: ((k, CkConvError("no room")) for k in kernels)  # noqa: E731
    monkeypatch.setattr(measuring, "compile_each", failing)
    (found,) = profiles(ckconv, f"{WEIGHT} 1", "--device", "sim", status=1)
    assert {row["failure"] for row in found["measurements"]} == {"no room"}


def test_files_and_the_standard_input(ckconv, tmp_path, monkeypatch):
    (table := tmp_path / "my shapes.csv").write_text("name;C;K;input_spatial;filter\none;4;4;9;3\n")
    (log := tmp_path / "log").write_text(f"{MIOPEN} -F 1\n{WEIGHT} 4\n")
    quick = "--device", "cpu", "--repeats", 1
    found = profiles(ckconv, table, log, *quick, "--dtype", "bf16")
    assert [(each["name"], each["convolution"]["dtype"]) for each in found] == [
        ("one", "bf16"),
        *[("", "bf16")] * 2,
    ]
    assert found[1]["notes"] == ["run channels-last: a change from NCHW is not included"]
    assert found[2]["notes"] == ["the CPU has one instance, and no split-K"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table.read_bytes())))
    assert len(profiles(ckconv, "-", *quick, "--direction", "all")) == 3


def test_a_depthwise_weight_gradient_runs_in_the_lines_layout():
    (profile,) = dispatch.profile(f"{MIOPEN} -k 16 -g 16 -F 4", device="cpu", repeats=1)
    assert profile.passed and profile.notes == ("ignored: -k 24", "reads NCHW as it lies")


def test_the_counts_of_runs_and_the_flush_reach_the_timer(ckconv, monkeypatch):
    seen = []
    monkeypatch.setattr(runners.CpuRunner, "time", lambda _, *rest: seen.append(rest) or [1.0, 3.0])
    for options in ("", "-i 7", "-i 7 --repeats 9 --warmup 0 --flush"):
        (found,) = profiles(ckconv, *f"{MIOPEN} -F 1 --device cpu {options}".split())
    assert seen == [(None, 5, 50, False), (None, 5, 7, False), (None, 0, 9, True)]
    assert (found["best"]["least_ms"], found["best"]["mean_ms"]) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("convint8 -n 1 -F 4", "no kernels for a weight gradient in int8"),
        (f"{MIOPEN} --dtype bf8", "no kernels for bf8"),
        (f"{MIOPEN} --devise sim", "--device"),
        (f"{MIOPEN} --split-k some", "is not all, auto or a count"),
        (f"{MIOPEN} --device sim --split-k 65536", "split-K is 65536"),
        (f"{MIOPEN} --direction up", "direction is 'up', not forward, backward_data, backward_w"),
        ("grouped_conv_fwd_clamp", "not grouped_conv_fwd_clamp"),
        (f"{MIOPEN} --dtype fp16 -u 1 --dtype bf16", "--dtype takes one value"),
        (f"{MIOPEN} --device sim --instance 999", "no instance 999"),
        (f"{MIOPEN} --device cpu --instance 0", "the CPU picks its own kernel"),
        (f"{MIOPEN} --device sim --registry absent.json", "absent.json"),
        (f"{MIOPEN} -i 0", "cannot time 0 repeats"),
        (f"{MIOPEN} -n 0", "an empty batch"),
        (f"{MIOPEN} -n 2000000000 -H 999", "GiB, and this machine has"),
        ("absent.csv", "there is no file absent.csv"),
        (".", "cannot read .: Is a directory"),
    ],
)
def test_bad_input_is_one_line_and_status_2(ckconv, arguments, reason):
    status, out, err = ckconv("profile", *arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert reason in err


def test_a_registry_with_no_instance_for_the_problem(ckconv, registry):
    arguments = MIOPEN, "--dtype", "bf16", "--device", "sim", "--registry", registry
    status, _, err = ckconv("profile", *arguments)
    assert status == 2 and "no config of the registry can run this" in err


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", DOCS, re.M | re.S)


@pytest.mark.parametrize("number", range(len(examples("python"))))
def test_the_python_examples(number):
    code = examples("python")[number]
    assert "assert" in code
    exec(code, {})


def test_the_shell_examples(ckconv, tmp_path, monkeypatch):
    require("sim")
    monkeypatch.chdir(tmp_path)
    Path("shapes.csv").write_text(*examples("csv"))
    for line in "".join(examples("sh")).splitlines():
        status, out, err = ckconv(*shlex.split(line)[1:])
        assert status == 0 and out, err


def test_times_on_hip_with_the_simulator_as_its_driver(registry, tmp_path):
    """Its events count an instruction as a nanosecond."""
    (tmp_path / "libamdhip64.so.7").symlink_to(installed("lib/libckconv_sim.so"))
    command = [sys.executable, "-m", "ckconv_ort", "profile", f"{WEIGHT} all", "--repeats", "2"]
    command += ["--device", "hip", "--registry", registry, "--json"]
    output = subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    (timed,) = json.loads(output)["profiles"]
    (counted,) = dispatch.profile(
        f"{WEIGHT} all", device="sim", registry=dispatch.Registry.load(registry)
    )
    expected = [each.counts.instructions * 1e-6 for each in counted.measurements]
    assert [row["mean_ms"] for row in timed["measurements"]] == pytest.approx(expected)
    assert timed["best"]["mean_ms"] == pytest.approx(min(expected))
