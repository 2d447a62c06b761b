"""The builder's networks, and what the passes make of them."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from models import resnet
from models.__main__ import main
from support.graphs import noise, op_types, relative_error, run, same_outputs


@pytest.mark.parametrize(("name", "convolutions"), [("tiny", 6), ("resnet18", 20)])
def test_only_our_ops_remain_at_any_size(name, convolutions):
    model = resnet.build(name, pretrained=False, dynamic_image=True)
    feeds = {"x": noise(1, 3, 37, 50)}, {"x": noise(2, 3, 32, 32)}
    result = same_outputs(model, *feeds, tolerance=1e-4)
    assert [fate.replaced for fate in result.report.convolutions] == [True] * convolutions
    assert {node.domain for node in result.model.graph.node} == {"ai.ckconv"}
    assert op_types(result.model).count("CkLayout") == 1


@pytest.mark.parametrize(
    "name", ["tiny", "resnet18", pytest.param("resnet50", marks=pytest.mark.full)]
)
def test_mirroring_a_filter_moves_the_seeded_output(name):
    model = resnet.build(name, pretrained=False)
    size = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
    feed = {"x": noise(1, 3, size, size)}
    (expected,) = run(model, feed)
    assert 0.1 < expected.std() < 10
    filters = [tensor for tensor in model.graph.initializer if tensor.dims[2:] in ([3, 3], [7, 7])]
    for tensor in (filters[0], filters[len(filters) // 2], filters[-1]):
        original = tensor.raw_data
        tensor.raw_data = onnx.numpy_helper.to_array(tensor)[..., ::-1].tobytes()
        assert relative_error(run(model, feed)[0], expected) > 1e-2
        tensor.raw_data = original


def test_a_seed_fixes_the_weights():
    first, again, other = (resnet.weights("tiny", False, seed=seed) for seed in (0, 0, 1))
    assert all(np.array_equal(first[key], again[key]) for key in first)
    assert not np.array_equal(first["conv1.weight"], other["conv1.weight"])


def test_weights_that_cannot_be_had(monkeypatch, tmp_path):
    def offline(*arguments):
        raise ConnectionError("no route\nto the hub")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(resnet.WeightsUnavailableError, match=r"resnet18\.a1_in1k: no route$"):
        resnet.build("resnet18", pretrained=True)
    result = CliRunner().invoke(main, ["resnet18", "-o", str(tmp_path / "m.onnx")])
    assert result.exit_code == 1
    assert "--seeded" in result.output


def test_the_command_writes_a_model(tmp_path):
    result = CliRunner().invoke(main, ["tiny", "--seeded", "-o", str(tmp_path / "m.onnx")])
    assert result.exit_code == 0
    assert run(tmp_path / "m.onnx", {"x": noise(3, 3, 32, 32)})[0].shape == (3, 16)
