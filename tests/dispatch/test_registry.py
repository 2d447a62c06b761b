"""The registry, its files, and `ckconv kernels`."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ckconv_ort import CkConvError
from ckconv_ort.cli import main
from ckconv_ort.dispatch import CkConfig, Registry, TritonConfig, convolution, name_of
from ckconv_ort.kernels.selection.candidates import ranked
from ckconv_ort.kernels.targets import find_target
from support.devices import require_amd_compiler

SAMPLES = Path(__file__).parent / "registries"
# The sessions of other tests compile this one.
USUAL = CkConfig(warp_tile="32x32x16", vector_sizes="8x8x8")
LARGE, TRITON = replace(USUAL, tile="128x128x64"), TritonConfig(16, 16, 16)
LINE = "convfp16 -n 2 -c 16 -H 8 -W 8 -k 16 -y 1 -x 1 -F 1"


def layer(channels=256, **words):
    sizes = {"in_channels": channels, "out_channels": channels, "image": (14, 14), "filter": 1}
    return convolution(**sizes | words)


@pytest.fixture
def kernels(capfd, tmp_path, monkeypatch):
    """Runs `ckconv kernels` in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(["kernels", *map(str, arguments)]), *capfd.readouterr())


def test_adding_keeps_each_config_once_and_corrects_only_when_asked():
    registry, wrong = Registry([USUAL, TRITON, USUAL]), replace(USUAL, tile="1x64x64")
    with pytest.raises(CkConvError, match=r"M of 1.*1x64x64 -> 64x64x64"):
        registry.add(wrong)
    assert not registry.corrections
    assert registry.add(wrong, correct=True) == USUAL == registry[name_of(USUAL)]
    assert list(registry) == [USUAL, TRITON]
    assert [each.changes for each in registry.corrections] == [{"tile": ((1, 64, 64), USUAL.tile)}]


def test_filtering():
    other = CkConfig("gfx90a", "bwd_data", pipeline="mem")
    registry = Registry([USUAL, LARGE, other, TRITON])
    assert list(registry.filter(target="gfx90a", direction="bwdd")) == [other, TRITON]
    assert list(registry.filter(tile=[128, 128, 64])) == [LARGE]
    assert list(registry.filter(rows="16")) == [TRITON]
    assert list(registry.filter(lambda c: c != USUAL, pipeline="compv3")) == [LARGE]
    with pytest.raises(CkConvError, match="no field 'tiles'"):
        registry.filter(tiles=1)


def test_selecting_by_the_cost_model_or_a_heuristic():
    registry = Registry([replace(USUAL, dtype="bf16"), USUAL, LARGE])
    assert registry.valid(layer()) == [USUAL, LARGE]
    assert (registry.select(layer()), registry.select(layer(batch=2048))) == (USUAL, LARGE)
    assert registry.select(layer(), heuristic=lambda _, config: -config.tile[0]) == LARGE
    with pytest.raises(CkConvError, match="for 2, A's vector of 8 does not divide"):
        registry.select(layer(3))
    registry.add(CkConfig("gfx90a"))
    with pytest.raises(CkConvError, match=r"name a target.*gfx942 and gfx90a"):
        registry.select(layer())
    assert registry.select(layer(), "gfx90a") == CkConfig("gfx90a")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201", "sm_90"])
def test_the_built_in_configs_offer_a_choice_and_survive_a_file(target):
    registry = Registry.builtin(target)
    assert list(Registry.from_json(registry.to_json())) == list(registry)
    for problem in layer(), layer(groups=256), layer(dtype="fp32", direction="backward_weight"):
        valid = registry.valid(problem, target)
        assert len(valid) > 5
        best = ranked(problem, find_target(target), valid)[0][1].config
        assert registry.select(problem, target) == best


def test_the_dispatchers_files_open_and_are_written_with_its_keys():
    path = SAMPLES / "dispatcher.json"
    with pytest.raises(CkConvError, match=r"kernels\[2\] \(grouped_conv_forward.*M of 1"):
        Registry.load(path)
    registry = Registry.load(path, correct=True)
    assert [config.tile for config in registry] == [(64, 128, 64), (16, 64, 128), (16, 64, 64)]
    assert [str(each) for each in registry.corrections] == ["tile 1x64x64 -> 16x64x64"]
    theirs, ours = (json.loads(t)["kernels"][0] for t in (path.read_text(), registry.to_json()))
    assert (ours["signature"], ours["arch"]) == (theirs["signature"], theirs["arch"])
    assert ours["algorithm"].items() >= theirs["algorithm"].items()

    from_cpp = Registry.load(SAMPLES / "dispatcher_cpp.json")
    assert (from_cpp.name, *map(name_of, from_cpp)) == (
        "from_cpp",
        "gfx950_bwd_weight_bf16_2d_128x128x32_2x2x1_32x32x16_v4x8x8_compv3_merge2",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding, tmp_path):
    text = (SAMPLES.parents[1] / "samples/registry-v1.json").read_text()
    (tmp_path / "saved.json").write_text(text, encoding, newline="\r\n")
    assert Registry.load(tmp_path / "saved.json").to_json() == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[]", "no registry"),
        ('{"kernels": {}}', "not a list"),
        ('{"kernels": [], "ckconv_registry_version": 2}', "version is 2"),
        ('{"kernels": [{"algorithm": {"tile_m": NaN}}]}', "tile_m is nan"),
        ('{"kernels": [3]}', "not a JSON object"),
        ('{"kernels": [{"algorithm": {"tile_M": 64}}]}', "did you mean tile_m"),
        ('{"kernels": [{"algorithm": {"tile_m": 64, "tile_m": 128}}]}', "two values"),
        ('{"kernels": [{"algorithm": {"two_stage": true}}]}', "two_stage is not supported"),
        ('{"kernels": [{"signature": {"dtype_in": "fp16", "dtype_out": "fp32"}}]}', "one dtype"),
        ('{"kernels": [{"signature": {"dtype": "bf8"}}, {}]}', "bf8.*E5M2.*1 more"),
        ('{"triton_kernels": [{"triton": {"rows": 64}}]}', "needs rows and columns"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    with pytest.raises(CkConvError, match=message):
        Registry.from_json(text)


def test_correcting_reports_what_it_must_drop():
    registry = Registry.from_json('{"kernels": [{"arch": "gfx908"}, {}]}', correct=True)
    assert (len(registry), len(registry.corrections)) == (1, 1)
    assert [reason[:11] for reason in registry.dropped] == ["kernels[0]:"]


def test_building_makes_each_kernel_once():
    require_amd_compiler()
    registry = Registry([USUAL, replace(USUAL, rank=1), replace(USUAL, dtype="bf16"), TRITON])
    problems = [layer(16), layer(16, batch=3)]
    usual, alike, other_type, triton = registry.build(problems)
    assert usual.problems == triton.problems == tuple(problems)
    assert usual.resources == alike.resources != triton.resources
    assert usual.resources.shared_bytes == USUAL.lds_bytes
    assert other_type.skipped == "it is for bf16, not fp16"
    assert "compiled for a problem" in Registry([TRITON]).build()[0].skipped


def test_a_dask_cluster_builds_into_our_cache(kernels, tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setenv("CKCONV_CACHE_DIR", str(tmp_path / "ours"))
    Registry([TRITON, replace(TRITON, rows=32)]).save("sweep.json")
    scope = "sweep.json", "--target=sm_90", "--problem", LINE
    assert "2 configs, 0 built" in kernels("list", *scope)[1]
    elsewhere = {"CKCONV_CACHE_DIR": str(tmp_path / "theirs")}
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=1, env=elsewhere, **local) as cluster:
        status, out, errors = kernels("build", *scope, "--dask", cluster.scheduler_address)
    assert (status, out.splitlines()[-1]) == (0, "2 built, 0 failed, 0 skipped")
    assert "compiling kernels" in errors
    assert len([*(tmp_path / "theirs").rglob("image")]) == 2
    shutil.rmtree(tmp_path / "theirs")
    (listed,) = json.loads(kernels("list", *scope, "--json")[1])["problems"]
    assert all(kernel["resources"]["registers"] > 0 for kernel in listed["kernels"])


def test_a_kernel_that_does_not_compile_fails_the_command(kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("CKCONV_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CKCONV_CLANG", "absent")
    Registry([USUAL]).save("one.json")
    status, out, _ = kernels("build", "one.json", "--jobs=1")
    assert status == 1
    assert "CKCONV_CLANG names absent" in out


def test_check_shows_each_fault_and_the_nearest_valid_config(kernels):
    status, out, _ = kernels("check", SAMPLES / "dispatcher.json", "--json")
    *valid, wrong = json.loads(out)["kernels"]
    assert (status, [entry["faults"] for entry in valid]) == (1, [[], []])
    assert wrong["faults"][0]["fix"] == "use 16"
    assert wrong["nearest_valid"]["config"]["algorithm"]["tile_m"] == 16


def test_export_corrects_and_filters_and_spares_its_input(kernels):
    shutil.copy(SAMPLES / "dispatcher.json", "in.json")
    status, out, _ = kernels("export", "in.json", "--correct", "--problem", LINE, "-o", "out.json")
    assert status == 0
    assert "tile 1x64x64 -> 16x64x64" in out
    assert [config.tile[0] for config in Registry.load("out.json")] == [64, 16]
    assert kernels("export", "in.json", "--correct", "-o", "in.json")[0] == 2
    assert Path("in.json").read_text() == (SAMPLES / "dispatcher.json").read_text()


def test_add_keeps_all_else_in_the_file(kernels):
    shutil.copy(SAMPLES / "dispatcher_cpp.json", "in.json")
    before = json.loads(Path("in.json").read_text())
    assert kernels("add", "in.json", "tile=1x64x64")[0] == 2
    assert "added" in kernels("add", "in.json", "tile=1x64x64", "--correct")[1]
    assert "already holds" in kernels("add", "in.json", "tile=32x64x64")[1]
    after = json.loads(Path("in.json").read_text())
    assert after["kernels"].pop()["algorithm"]["tile_m"] == 32
    assert after == before | {"ckconv_registry_version": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("list", "or a --target"),
        ("list absent.json", "cannot read absent.json"),
        ("list --target gfx942 --where pipeline", "not of the form"),
        ("list --target gfx942 --dtype int4", "int4"),
        ("select --target gfx942", "needs a --problem"),
        ("build --target sm_90", "nothing to build: a Triton config is compiled for a problem"),
        ("add new.json tiles=1", "no field 'tiles'"),
        ("export --target gfx942 -o absent/out.json", "cannot write"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, kernels):
    status, out, errors = kernels(*arguments.split())
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_the_examples_of_the_manual_run(kernels):
    require_amd_compiler()
    manual = (Path(__file__).parents[2] / "docs/reference/registry.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    commands = re.findall(r"^ckconv kernels (.*)", manual, re.MULTILINE)
    assert [kernels(*shlex.split(command))[0] for command in commands] == [0] * 6
    assert {config.pipeline for config in Registry.load("mem.json")} == {"mem"}


def test_the_command_says_what_it_ignores_of_a_problem(kernels):
    line = "convfp16 -n 1 -c 64 -k 64 -F 1 -S 85"
    status, output, _ = kernels("select", "--target", "gfx942", "--problem", line)
    assert status == 0 and "note: ignored: -S 85" in output
