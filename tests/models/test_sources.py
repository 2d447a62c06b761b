"""Where the zoo's files and inputs come from."""

import numpy as np
import pytest
from click.testing import CliRunner

from models import published, zoo
from models.__main__ import main


def test_a_published_model_is_fetched_once(monkeypatch, tmp_path):
    monkeypatch.delenv(zoo.FOLDER_VARIABLE, raising=False)
    monkeypatch.setenv("CKCONV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(published.FETCHERS, "silero_vad", [b"again", b"first"].pop)
    for name in ("a.onnx", "b.onnx"):
        zoo.write("silero_vad", tmp_path / name)
        assert (tmp_path / name).read_bytes() == b"first"


def test_a_folder_stands_in_for_the_network(monkeypatch, tmp_path):
    monkeypatch.setenv(zoo.FOLDER_VARIABLE, str(tmp_path))
    for name in ("piper_ljspeech.onnx", "unet.dynamo.onnx"):
        (tmp_path / name).write_bytes(b"carried")
    assert (zoo.ready("unet"), zoo.ready("unet", "dynamo")) == (None, tmp_path / "unet.dynamo.onnx")
    files = ["-o", str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "m.npz")]
    assert CliRunner().invoke(main, ["piper_ljspeech", *files]).exit_code == 0
    assert (tmp_path / "m.onnx").read_bytes() == b"carried"
    with np.load(tmp_path / "m.npz") as inputs:
        assert inputs["scales"].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("silero_vad --seeded", "no seeded form"),
        ("silero_vad --exporter dynamo", "no exporter"),
        ("silero_vad", "which is no folder"),
        ("unet --exporter builder", "choose from resnet18"),
    ],
)
def test_what_cannot_be_written(arguments, cause, monkeypatch, tmp_path):
    monkeypatch.setenv(zoo.FOLDER_VARIABLE, str(tmp_path / "absent"))
    result = CliRunner().invoke(main, [*arguments.split(), "-o", str(tmp_path / "m.onnx")])
    assert result.exit_code != 0
    assert cause in result.output
    assert list(tmp_path.iterdir()) == []
