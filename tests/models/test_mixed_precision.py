"""The search for types on two applications that fail in fp16. `-s` prints the figures."""

import copy
import itertools
import os
import time

import numpy as np
import onnx
import onnxruntime
import pytest

import ckconv_ort as ck
from ckconv_ort.tools.verify.comparison import relative_error
from models import published, zoo

pytestmark = pytest.mark.full

VAE = "sd_vae_decoder"
# As in SDXL's, the residual stream leaps at the upsamplings. The norms undo that for all else.
GAINS = {"late": (100, 30, 30), "early": (30_000, 2, 2)}
VOWELS, CONSONANTS = (14, 18, 21, 27, 33, 39, 51, 54, 59, 61, 74), (15, 17, 19, 23, 24, 25, 26, 31)


def sentence(seed):
    """Made-up words, with the voice's usual noise."""
    random = np.random.default_rng(seed)
    syllables = [[random.choice(CONSONANTS), random.choice(VOWELS)] for _ in range(4 + seed % 5)]
    spoken = [x for i, pair in enumerate(syllables) for x in ([*pair, 3] if i % 2 else pair)]
    ids = [*(x for phoneme in (1, *spoken) for x in (phoneme, 0)), 2]
    scales = np.float32([0.667, 1, 0.8])
    return {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": scales}


def overflowing_vae(path, gains):
    torch = pytest.importorskip("torch")
    from models import torch_export

    network, scale, gains = torch_export.build(VAE, seeded=True, small=True), 1, iter(gains)
    with torch.no_grad():
        for before, layer in itertools.pairwise(network):
            if isinstance(before, torch.nn.Upsample):
                scale *= (gain := next(gains))
                layer.weight *= gain
                layer.bias *= scale
            elif hasattr(layer, "shortcut"):
                layer.second[-1].weight *= scale
                layer.second[-1].bias *= scale
                if hasattr(layer.shortcut, "bias"):
                    layer.shortcut.bias *= scale
    torch_export.export(network, zoo.inputs(VAE, small=True), path, "torchscript", "none")


def with_seeds(model):
    for node in model.graph.node:
        if node.op_type.startswith("Random"):
            node.attribute.append(onnx.helper.make_attribute("seed", 7.0))
    return model


def errors(original, result, feeds, device):
    stock = onnxruntime.InferenceSession(with_seeds(onnx.load(original)).SerializeToString())
    ours = ck.session(with_seeds(copy.deepcopy(result.model)), device)
    return [relative_error(ours.run(None, each), stock.run(None, each)) for each in feeds]


def check(original, samples, others, device, least_share):
    start = time.process_time()
    mixed = ck.optimize(original, "fp16", inputs=samples, strict=True)
    found, seconds = mixed.report.precision, time.process_time() - start
    narrow = max(errors(original, ck.optimize(original, "fp16"), samples, device))
    worst = max(errors(original, mixed, others, device))
    print(f"\n{mixed.report}\n{found.trials} trials in {seconds:.0f} s of CPU time.")
    print(f"On {device}: all in fp16 {narrow:.1e}; mixed, on {len(others)} others {worst:.1e}.")

    assert narrow > 1e-2 > worst
    assert found.error <= 5e-3 and found.share > least_share and found.trials <= 28
    assert mixed.report.copies.total() <= ck.optimize(original).report.copies.total()
    assert ck.optimize(original, "fp16", node_dtypes=found.node_dtypes).model == mixed.model
    return found


@pytest.mark.parametrize("device", ["cpu", "cuda", "hip"], indirect=True)
def test_piper(device, tmp_path):
    if not (path := zoo.ready("piper_ljspeech")):
        try:
            zoo.write("piper_ljspeech", path := tmp_path / "piper.onnx")
        except published.WeightsUnavailableError as absent:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(absent))
    samples = [zoo.inputs("piper_ljspeech"), sentence(0)]
    others = [zoo.inputs("piper_ljspeech", small=True), *map(sentence, range(1, 12))]
    found = check(path, samples, others, device, least_share=0.6)
    assert {each.cause for each in found.widened} == {"size", "error"}


@pytest.mark.parametrize("device", ["cpu", "cuda", "hip"], indirect=True)
@pytest.mark.parametrize("gains", GAINS)
def test_a_vae_that_overflows(gains, device, tmp_path):
    overflowing_vae(path := tmp_path / "vae.onnx", GAINS[gains])
    sample, random = zoo.inputs(VAE, small=True), np.random.default_rng(1)
    others = [
        {"x": size * random.standard_normal(sample["x"].shape, np.float32)}
        for size in (0.5, 1, 1, 1, 2, 4)
    ]
    found = check(path, [sample], others, device, least_share=0.6)
    assert "bf16" in found.node_dtypes.values()
