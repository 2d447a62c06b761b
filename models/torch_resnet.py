"""The same ResNets in PyTorch, to time beside cuDNN."""

import torch
from torch import nn

from models.architecture import ARCHITECTURES, NORM_EPSILON, Architecture, Layer
from models.resnet import weights


def _conv(layer: Layer) -> nn.Conv2d:
    channels = layer.in_channels, layer.out_channels
    return nn.Conv2d(*channels, layer.size, layer.stride, layer.pad, bias=False)


class ResNet(nn.Module):  # type: ignore[misc]
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self._add_layer(architecture.stem)
        for block in architecture.blocks:
            for layer in filter(None, (*block.branch, block.shortcut)):
                self._add_layer(layer)
        self.fc = nn.Linear(architecture.features, architecture.classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(self._run(self.architecture.stem, x).relu_(), 3, 2, 1)
        for block in self.architecture.blocks:
            y = x
            for layer in block.branch[:-1]:
                y = self._run(layer, y).relu_()
            y = self._run(block.branch[-1], y)
            y += self._run(block.shortcut, x) if block.shortcut else x
            x = y.relu_()
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))

    def _run(self, layer: Layer, x: torch.Tensor) -> torch.Tensor:
        return self.get_submodule(layer.norm)(self.get_submodule(layer.conv)(x))

    def _add_layer(self, layer: Layer) -> None:
        self._add_at(layer.conv, _conv(layer))
        self._add_at(layer.norm, nn.BatchNorm2d(layer.out_channels, NORM_EPSILON))

    def _add_at(self, path: str, module: nn.Module) -> None:
        *parents, leaf = path.split(".")
        owner = self
        for parent in parents:
            if not hasattr(owner, parent):
                owner.add_module(parent, nn.Module())
            owner = getattr(owner, parent)
        owner.add_module(leaf, module)


def module(name: str, *, pretrained: bool) -> ResNet:
    """The network in evaluation mode, with the weights that `models.resnet.build` gives it."""
    state = {key: torch.from_numpy(array) for key, array in weights(name, pretrained).items()}
    network = ResNet(ARCHITECTURES[name])
    network.load_state_dict(state)
    network.eval()
    return network
