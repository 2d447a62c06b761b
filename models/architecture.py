"""The layers of each ResNet, under the names that the published weights use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """A square convolution with no bias, and the batch normalization behind it."""

    conv: str
    norm: str
    in_channels: int
    out_channels: int
    size: int
    stride: int = 1

    @property
    def pad(self) -> int:
        return self.size // 2


@dataclass(frozen=True)
class Block:
    """relu(branch(x) + shortcut(x)), with a Relu between the layers of the branch."""

    name: str
    branch: tuple[Layer, ...]
    shortcut: Layer | None


@dataclass(frozen=True)
class Architecture:
    stem: Layer
    blocks: tuple[Block, ...]
    classes: int
    image_size: int

    @property
    def features(self) -> int:
        return self.blocks[-1].branch[-1].out_channels


NORM_EPSILON = 1e-5
NORM_PARAMETERS = ("weight", "bias", "running_mean", "running_var")


def _block(name: str, channels: int, width: int, stride: int, bottleneck: bool) -> Block:
    if bottleneck:
        steps = [(channels, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
    else:
        steps = [(channels, width, 3, stride), (width, width, 3, 1)]
    branch = tuple(
        Layer(f"{name}.conv{index}", f"{name}.bn{index}", *step)
        for index, step in enumerate(steps, 1)
    )
    out_channels = branch[-1].out_channels
    if stride == 1 and channels == out_channels:
        return Block(name, branch, None)
    names = f"{name}.downsample.0", f"{name}.downsample.1"
    return Block(name, branch, Layer(*names, channels, out_channels, 1, stride))


def _stages(width: int, depths: tuple[int, ...], *, bottleneck: bool) -> tuple[Block, ...]:
    blocks: list[Block] = []
    for stage, depth in enumerate(depths):
        for index in range(depth):
            channels = blocks[-1].branch[-1].out_channels if blocks else width
            stride = 2 if stage > 0 and index == 0 else 1
            name = f"layer{stage + 1}.{index}"
            blocks.append(_block(name, channels, width << stage, stride, bottleneck))
    return tuple(blocks)


def _stem(width: int) -> Layer:
    return Layer("conv1", "bn1", 3, width, 7, 2)


ARCHITECTURES = {
    "resnet18": Architecture(_stem(64), _stages(64, (2, 2, 2, 2), bottleneck=False), 1000, 224),
    "resnet50": Architecture(_stem(64), _stages(64, (3, 4, 6, 3), bottleneck=True), 1000, 224),
    "tiny": Architecture(_stem(16), _stages(16, (1, 1), bottleneck=False), 16, 32),
}
