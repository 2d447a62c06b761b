"""The manual's examples, links and lists. The pages in TESTED_ELSEWHERE need more than a model."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from runtime import foreign
from runtime.nodes import counting

import ckconv_ort as ck
from ckconv_ort import cli
from ckconv_ort.kernels.targets import TARGETS
from ckconv_ort.runtime.choice import resolve_device
from support import manual
from support.devices import require
from support.graphs import noise, parse, relative_error, run

PAGES = list(manual.PAGES)
TESTED_ELSEWHERE = {"convolution", "models", "profiling", "registry", "scripting", "training"}
TESTED_ELSEWHERE |= {"base-kernels", "ck-names", "shipping"}
X = noise(2, 3, 224, 224)


def network():
    graph = """(float[n,3,224,224] x) => (float[n,8] y) {
        sums = Conv <strides = [32, 32]> (x, weights)
        positive = Relu(sums)
        mean = GlobalAveragePool(positive)
        y = Flatten(mean)
    }"""
    return parse(graph, weights=noise(8, 3, 3, 3))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CKCONV_TUNING_DB", str(tmp_path / "tuning.json"))
    onnx.save(network(), "m.onnx")
    ck.optimize("m.onnx").save("m.ck.onnx")
    np.savez("sample.npz", x=X)
    shutil.copy(manual.ROOT / "tests/samples/tuning-v1.json", "other-machine.json")


def pages_with(examples):
    return [page for page in PAGES if page not in TESTED_ELSEWHERE and examples(page)]


def python_of(page):
    return [block for block in manual.blocks(page, "python") if "import torch" not in block]


def commands_of(page):
    lines = (shlex.split(line, comments=True) for line in manual.commands(page))
    return [words[1:] for words in lines if words[:1] == ["ckconv"]]


def run_python(page):
    exec("".join(python_of(page)), names := {})
    return names


@pytest.mark.parametrize("page", pages_with(python_of))
def test_the_python_examples_open_a_right_session(folder, page):
    session = run_python(page)["session"]
    assert relative_error(*session.run(None, {"x": X}), *run(network(), {"x": X})) < 1e-4


@pytest.mark.parametrize("page", pages_with(commands_of))
def test_the_commands(folder, ckconv, page):
    require("sim")
    here = resolve_device("auto").kind
    for words in commands_of(page):
        status, out, errors = ckconv(*words)
        if (words[0] == "tune" and here == "cpu") or ("hip" in words and here != "hip"):
            assert status == 2 and re.search("GPU|no hip device", errors), (words, errors)
        else:
            assert status == 0 and out, (words, errors)


def test_the_traced_convolution(folder, ckconv):
    require("sim")
    run_python("convolution")
    for words in commands_of("convolution"):
        status, _, errors = ckconv(*words)
        assert status == 0, (words, errors)
    (signature,) = re.findall(r"^op .*", manual.text("convolution"), re.MULTILINE)
    assert signature in Path("pack/manifest.txt").read_text().splitlines()


@pytest.mark.full
def test_the_shipped_pack_runs_on_every_radeon(folder, ckconv, tmp_path, monkeypatch):
    """test_install.py has that page's commands for our wheel."""
    require("sim")
    for words in commands_of("shipping"):
        status, _, errors = ckconv(*words)
        assert status == 0, (words, errors)
    monkeypatch.setenv("CKCONV_CACHE_DIR", str(cache := tmp_path / "customer's"))
    open_model, (expected,) = run_python("shipping")["open_model"], run(network(), {"x": X})
    for target in filter(re.compile("gfx1").match, TARGETS):
        session, own = open_model(f"sim:{target}"), target in ("gfx1100", "gfx1201")
        with counting() as counts:
            assert relative_error(*session.run(None, {"x": X}), expected) < 1e-2
        assert ("triton" in counts, "hip" in counts) == (own, not own), target
        assert session.ckconv_kernels == ("model" if own else "base")
    assert not cache.exists()


@pytest.mark.full
@pytest.mark.long
def test_the_guide_installs_the_base_kernels_that_it_builds(folder, ckconv):
    require("sim")
    (words,) = (words for words in commands_of("base-kernels") if words[0] == "base-kernels")
    assert ckconv(*words)[0] == 0
    (line,) = (line for line in manual.commands("base-kernels") if "ckconv_base_kernels" in line)
    subprocess.run(f"{sys.executable} -m {line} --no-deps --target site", shell=True, check=True)
    assert list(Path("site").glob("ckconv_base_kernels_gfx11_generic/*"))


def test_the_stream_example_on_the_simulator(folder):
    require("sim")
    stream = foreign.simulated_stream()
    x, y = foreign.Simulated(X.shape).queue_write(X, stream), foreign.Simulated((2, 8))
    session = run_python("hosts")["queue_a_run"]("sim", stream.value, x, y)
    assert np.isnan(y.read()).all()
    del session
    assert relative_error(y.read(), *run(network(), {"x": X})) < 1e-4


def test_the_stream_example_with_pytorch(folder):
    if resolve_device("auto").kind == "cpu" or not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("it needs PyTorch on a GPU")
    exec("".join(manual.blocks("hosts", "python")), names := {})
    names["stream"].synchronize()
    x, y = (names[name].cpu().numpy() for name in "xy")
    assert relative_error(y, *run(network(), {"x": x})) < 1e-4


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    path, text = manual.path(page), manual.text(page)
    for file, anchor in re.findall(r"[^[]\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = path.parent / file if file else path
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    named = re.findall(r"`((?:ckconv_ort|csrc|passes|tests|examples|models)/[\w./]*)`", text)
    assert [name for name in named if not (manual.ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/\w+/([\w-]+)\.md\)", manual.text("README"))) == set(PAGES[1:])


def test_every_public_name_and_command_is_described():
    api = manual.text("api")
    assert [name for name in ck.__all__ if f"`{name}" not in api] == []
    for name, listed in re.findall(
        r"^\| `(\w+)\(([^).]*)\)`", api.partition("\n## ")[0], re.MULTILINE
    ):
        parameters = inspect.signature(getattr(ck, name)).parameters
        assert re.findall(r"(?:^|, )(\w+)", listed) == list(parameters)
    assert [
        name for name in cli.ckconv.commands if f"`ckconv {name}" not in manual.text("cli")
    ] == []


def test_the_install_beside_a_rocm_build_names_every_other_dependency():
    project = tomllib.loads(Path(manual.ROOT, "pyproject.toml").read_text())["project"]
    needed = {re.match(r"[\w-]+", each)[0] for each in project["dependencies"]}
    assert set(manual.commands("amd")[-1].split()[2:]) == needed - {"onnxruntime"} | {"triton"}
