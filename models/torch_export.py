"""Exports the zoo's PyTorch networks as people do."""

import warnings
from pathlib import Path

import torch
from torch import nn

from models import resnet, torch_seeded
from models.feeds import feeds
from models.unet import UNet

_OPTIONS = {
    "torchscript": {"dynamo": False, "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}},
    "dynamo": {
        "dynamo": True,
        "dynamic_shapes": ({0: "batch"},),
        "external_data": False,
        "verbose": False,
    },
}


def build(name: str, *, seeded: bool) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _network(name, seeded, _example(name)).eval()


def export(name: str, network: nn.Module, path: Path, exporter: str) -> None:
    """Writes the network from "x" to "y", with a dynamic batch."""
    with warnings.catch_warnings(), torch.no_grad():
        # The older exporter is deprecated, and most files in the wild still come from it.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        torch.onnx.export(
            network,
            (_example(name),),
            str(path),
            input_names=["x"],
            output_names=["y"],
            **_OPTIONS[exporter],
        )


def _example(name: str) -> torch.Tensor:
    # With a batch of 1, the dynamo exporter would take the batch for a constant.
    return torch.from_numpy(feeds(name, small=False, batch=2)["x"])


def _network(name: str, seeded: bool, sample: torch.Tensor) -> nn.Module:
    if name == "unet":
        network = UNet()
    elif name == "whisper_tiny_encoder":
        from models import whisper

        network = whisper.Encoder()
        if not seeded:
            network.load_state_dict(whisper.published_weights())
            return network
    else:
        from torchvision.models import get_model

        network = get_model(name)
        if name in resnet.NAMES:
            state = resnet.weights(name, pretrained=not seeded)
            network.load_state_dict({key: torch.from_numpy(array) for key, array in state.items()})
            return network
    torch_seeded.seed(network, sample)
    return network
