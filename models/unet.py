"""A U-Net of three levels, each with another geometry of transposed convolution."""

import torch
from torch import nn

_CLASSES = 2


def _stage(in_channels: int, channels: int) -> nn.Sequential:
    layers = []
    for source in (in_channels, channels):
        conv = nn.Conv2d(source, channels, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(channels), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList([_stage(3, 16), _stage(16, 32), _stage(32, 64)])
        self.bottom = _stage(64, 128)
        self.upsamplers = nn.ModuleList(
            [
                nn.ConvTranspose2d(128, 64, 2, stride=2),
                nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1),
                nn.ConvTranspose2d(32, 16, 3, stride=2, padding=1, output_padding=1),
            ]
        )
        self.decoders = nn.ModuleList([_stage(128, 64), _stage(64, 32), _stage(32, 16)])
        self.head = nn.Conv2d(16, _CLASSES, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), upsampler(x)], 1))
        return self.head(x)
