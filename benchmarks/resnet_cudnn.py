"""A ResNet in fp16 on an NVIDIA GPU: our session with I/O binding, beside PyTorch on cuDNN.

The peer has BatchNorm folded, channels-last tensors, `cudnn.benchmark` and a CUDA graph. Both sides
start from the same fp32, channels-first input on the GPU, and are timed by wall clock for each
synchronized call.
"""

from collections.abc import Callable

import click
import numpy as np
import torch

import ckconv_ort as ck
from ckconv_ort.accuracy import relative_error
from ckconv_ort.commands.timing import bind, time_alternately
from ckconv_ort.commands.verify import TOLERANCES
from ckconv_ort.problem import DType
from ckconv_ort.runtime import copies
from ckconv_ort.runtime.devices import resolve_device
from models import resnet, torch_resnet


def folded(name: str) -> torch.nn.Module:
    network = torch_resnet.module(name, pretrained=False)
    layers = [network.architecture.stem]
    for block in network.architecture.blocks:
        layers += filter(None, (*block.branch, block.shortcut))
    for layer in layers:
        conv, norm = network.get_submodule(layer.conv), network.get_submodule(layer.norm)
        network.set_submodule(layer.conv, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
        network.set_submodule(layer.norm, torch.nn.Identity())
    return network.to("cuda", torch.float16, memory_format=torch.channels_last)


def captured(network: torch.nn.Module, x: torch.Tensor) -> Callable[[], torch.Tensor]:
    def forward() -> torch.Tensor:
        return network(x.to(torch.float16, memory_format=torch.channels_last)).float()

    for _ in range(3):
        forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = forward()

    def replay(_operands: object = forward) -> torch.Tensor:
        # The default argument keeps alive the input and weights that the graph points to.
        graph.replay()
        torch.cuda.synchronize()
        return y

    return replay


@click.command()
@click.option("--model", "name", type=click.Choice(resnet.NAMES), default="resnet50")
@click.option("--batch", "batches", type=int, multiple=True, default=(1, 32))
@click.option("--seconds", default=3.0)
def main(name: str, batches: tuple[int, ...], seconds: float) -> None:
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    device = resolve_device("cuda")
    optimized = ck.optimize(resnet.build(name, pretrained=False), dtype="fp16").model
    session, peer = ck.session(optimized, "cuda"), folded(name)
    print(f"{name} on {device.name}; PyTorch {torch.__version__}")
    print("batch  ckconv ms  cuDNN ms  speed  error (ckconv, cuDNN)")
    for batch in batches:
        x = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        expected = torch_resnet.module(name, pretrained=False)(torch.from_numpy(x)).numpy()
        binding = bind(session, {"x": x}, device)
        replay = captured(peer, torch.from_numpy(x).cuda())

        def ours(binding: object = binding) -> None:
            session.run_with_iobinding(binding)

        ours()
        outputs = copies.to_numpy(binding.get_outputs()[0]), replay().cpu().numpy()
        errors = [relative_error(output, expected) for output in outputs]
        if max(errors) > TOLERANCES[DType.fp16]:
            raise click.ClickException(f"wrong results at batch {batch}: errors {errors}")
        ms = time_alternately({"ours": ours, "peer": replay}, seconds)
        print(
            f"{batch:5}  {ms['ours']:9.3f}  {ms['peer']:8.3f}  {ms['peer'] / ms['ours']:4.2f}x  "
            f"{errors[0]:.1e}, {errors[1]:.1e}"
        )


if __name__ == "__main__":
    main()
