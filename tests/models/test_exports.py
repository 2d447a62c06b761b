"""ResNets as both PyTorch exporters write them, rewritten and run on each device.

On a machine with no network, select the seeded weights with `-k seeded`.
"""

import itertools
import os

import pytest

import ckconv_ort
from models import resnet
from support.graphs import noise, relative_error, run

pytestmark = pytest.mark.full

CASES = itertools.product(
    ["resnet18", "resnet50"], ["torchscript", "dynamo"], ["pretrained", "seeded"]
)


@pytest.fixture(scope="module", params=list(CASES), ids="-".join)
def exported(request, tmp_path_factory):
    """The file, and for two batch sizes a feed with the stock runtime's output."""
    name, exporter, kind = request.param
    pretrained, path = kind == "pretrained", tmp_path_factory.mktemp("export") / "m.onnx"
    try:
        from models import torch_resnet

        torch_resnet.export(name, path, pretrained=pretrained, exporter=exporter)
    except (ModuleNotFoundError, resnet.WeightsUnavailableError) as absent:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(absent))
    feeds = [{"x": noise(batch, 3, 224, 224)} for batch in (1, 3)]
    samples = [(feed, run(path, feed)[0]) for feed in feeds]
    (built,) = run(resnet.build(name, pretrained=pretrained), feeds[0])
    assert relative_error(built, samples[0][1]) < 1e-4, "the builder and PyTorch disagree"
    return path, samples


@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_an_export_runs_on_our_ops_alone(exported, dtype, tolerance, device):
    path, samples = exported
    result = ckconv_ort.optimize(path, dtype)
    assert all(fate.replaced for fate in result.report.convolutions)
    assert {node.domain for node in result.model.graph.node} == {"ai.ckconv"}
    session = ckconv_ort.session(result.model, device=device)
    for feed, expected in samples:
        assert relative_error(session.run(None, feed)[0], expected) < tolerance
