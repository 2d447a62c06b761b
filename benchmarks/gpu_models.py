"""Whole models with seeded weights on an NVIDIA GPU, beside `torch.compile` with frozen weights.

Ours run in an inference session with I/O binding, with whatever the tuning database holds. The
peers have channels-last tensors, `cudnn.benchmark` and a CUDA graph; the second is plain PyTorch
with BatchNorm folded. All start from the same fp32, channels-first input on the GPU. Each result is
checked, then they take turns, timed by wall clock for each synchronized call.
"""

import copy
import itertools
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Barrier, RLock
from typing import Any

import click
import torch
from torch.fx.experimental.optimization import fuse

import ckconv_ort as ck
from benchmarks import cudnn
from benchmarks.table import print_head, print_row
from ckconv_ort.ops import DType
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.tools.bench.timing import time_alternately
from models import torch_export, zoo

_MODELS = ("resnet50", "mobilenet_v2", "efficientnet_b0", "resnext50_32x4d", "unet")
_OF_IMAGES = [name for name in zoo.EXPORTED if name not in ("r3d_18", "whisper_tiny_encoder")]
# The type of the tensors, and the one whose accuracy applies.
_TYPES = {"fp16": (DType.fp16,) * 2, "bf16": (DType.bf16,) * 2, "tf32": (DType.fp32, DType.fp16)}
# The peers round more often than we do.
_PEERS_SLACK = 5

_Run = Callable[[], torch.Tensor]


class _Converted(torch.nn.Module):  # type: ignore[misc]
    """A network with another type and layout inside."""

    def __init__(self, network: torch.nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network.to(dtype, memory_format=torch.channels_last), dtype

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.network(x.to(self.dtype, memory_format=torch.channels_last))
        return y.to(torch.float32, memory_format=torch.contiguous_format)


@dataclass(frozen=True)
class _Race:
    """Cases compile in a process each, and use the GPU one at a time."""

    seconds: float
    gpu: "RLock"
    all_compiled: Barrier

    def times(self, name: str, batch: int, dtype: str) -> dict[str, float]:
        try:
            runs = self._checked_runs(name, batch, dtype)
        finally:
            self.all_compiled.wait()
        with self.gpu:
            return time_alternately(runs, self.seconds, turn_seconds=self.seconds / 20)

    def _checked_runs(self, name: str, batch: int, dtype: str) -> dict[str, _Run]:
        torch.set_grad_enabled(False)
        torch.set_num_threads(2)
        os.environ["LOKY_MAX_CPU_COUNT"] = "2"  # The other cases compile too.
        network = torch_export.build(name, seeded=True)
        x = torch.from_numpy(zoo.inputs(name, batch=batch)["x"]).cuda()
        with self.gpu, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = copy.deepcopy(network).cuda()(x)
            torch.cuda.synchronize()
        runs = {"ckconv": _ours(name, network, dtype, x, torch.empty_like(expected))}
        runs |= self._peers(network, x, cudnn.TORCH_TYPES[_TYPES[dtype][0]])
        for who, run in runs.items():
            with self.gpu:
                error = float((run() - expected).norm() / expected.norm())
            most = _TYPES[dtype][1].record.model_tolerance * (
                1 if who == "ckconv" else _PEERS_SLACK
            )
            if not error <= most:
                raise click.ClickException(f"{who} is off by {error:.1e} on {name}, batch {batch}")
        return runs

    def _peers(
        self, network: torch.nn.Module, x: torch.Tensor, dtype: torch.dtype
    ) -> dict[str, _Run]:
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        torch._inductor.config.freezing = True
        torch._inductor.config.compile_threads = 1
        plain = _Converted(fuse(network), dtype).to(x.device).eval()
        compiled = _Converted(network, dtype).to(x.device).eval()
        compiled.compile(backend=self._inductor, fullgraph=True)
        compiled(x)
        with self.gpu:
            return {"compiled": _replayed(compiled, x), "plain": _replayed(plain, x)}

    def _inductor(self, graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> object:
        """Its first call times kernels to choose among them, and needs the GPU to itself."""
        compiled, calls = torch._dynamo.lookup_backend("inductor")(graph, inputs), itertools.count()

        def run(*tensors: torch.Tensor) -> Any:  # noqa: ANN401
            if next(calls):
                return compiled(*tensors)
            with self.gpu:
                results = compiled(*tensors)
                torch.cuda.synchronize()
                return results

        return run


def _ours(
    name: str, network: torch.nn.Module, dtype: str, x: torch.Tensor, y: torch.Tensor
) -> _Run:
    with tempfile.TemporaryDirectory() as folder:
        torch_export.export(name, network, path := Path(folder, "m.onnx"), "torchscript")
        optimized = ck.optimize(path, dtype, strict=True).model
    session = ck.session(optimized, "cuda", shapes={"x": tuple(x.shape)})
    binding = ck.bind(session, {"x": x, "y": y})

    def run() -> torch.Tensor:
        session.run_with_iobinding(binding)
        return y

    return run


def _replayed(network: torch.nn.Module, x: torch.Tensor) -> _Run:
    for _ in range(3):
        network(x)
    replay, stream = cudnn.captured(partial(network, x)), torch.cuda.current_stream()

    def synchronized() -> torch.Tensor:
        y = replay()
        stream.synchronize()
        return y

    return synchronized


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(_OF_IMAGES))
@click.option("--batch", "batches", type=click.IntRange(1), multiple=True, default=(1, 32))
@click.option(
    "--also", multiple=True, type=click.Choice(["bf16", "tf32"]), help="For the first model."
)
@click.option("--seconds", default=1.0, show_default=True, help="The least for each case.")
def main(
    names: tuple[str, ...], batches: tuple[int, ...], also: tuple[str, ...], seconds: float
) -> None:
    names, context = names or _MODELS, multiprocessing.get_context("spawn")
    cases = [
        *itertools.product(names, batches, ["fp16"]),
        *itertools.product(names[:1], batches, also),
    ]
    click.echo(f"{resolve_device('cuda').name}; the peers use {cudnn.version()}\n")
    print_head("model", "batch", "type", "ckconv ms", "compiled ms", "speed", "plain ms", "speed")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        race = _Race(seconds, manager.RLock(), manager.Barrier(len(cases)))
        futures = {case: pool.submit(race.times, *case) for case in cases}
        for case, future in futures.items():
            if failure := future.exception():
                print_row(*case, failure)
                continue
            ours, *peers = future.result().values()
            cells = (cell for ms in peers for cell in (f"{ms:.3f}", f"{ms / ours:.2f}x"))
            print_row(*case, f"{ours:.3f}", *cells)
    sys.exit(any(future.exception() for future in futures.values()))


if __name__ == "__main__":
    main()
