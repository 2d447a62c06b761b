"""Single convolutions on an NVIDIA GPU, beside cuDNN with `cudnn.benchmark`.

Each result is checked first. The sides take turns, timed by events around bursts that a graph
replays, with a warm cache. Our time holds the helper passes, and the bias, which the peer leaves
out. The floor is the larger of operations over the measured peak and bytes over the measured
bandwidth.
"""

import random
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import get_args

import click
import torch

from benchmarks import cudnn, shapes
from benchmarks.table import figure, print_head, print_row
from ckconv_ort.dispatch.describe import in_direction
from ckconv_ort.dispatch.retyping import with_dtype
from ckconv_ort.dispatch.tensors import input_types
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.selection import candidates
from ckconv_ort.kernels.selection.candidates import Candidate
from ckconv_ort.kernels.selection.lookup import Tuning
from ckconv_ort.ops import Direction, DType
from ckconv_ort.ops.workload import Workload
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.devices import Device
from ckconv_ort.tuning.isolated_runner import IsolatedRunner
from ckconv_ort.tuning.tuner import candidates_to_try, run_searches

_SAMPLE, _BATCHES = 60, (1, 32)
_CONFIGS, _TIMEOUT_SECONDS = 10, 120
# The peer may round partial sums, and is only checked for computing the same thing.
_PEERS_SLACK = 20
# A card's clock sinks under load, so a single turn would favour whoever goes first.
_TURNS, _BURSTS_IN_A_TURN = 5, 20

Row = tuple[str, str, Workload]  # What it is averaged with, and its name.


def rows_of(table: str, dtype: str) -> list[Row]:
    if table == "yardstick":
        return [
            (direction, layer.name, with_dtype(in_direction(layer, direction), dtype))
            for direction in get_args(Direction)
            for layer in shapes.yardstick(DType.fp16)
        ]
    layers = dict.fromkeys((each.problem, each.image) for each in shapes.models(DType.fp16))
    sample = random.Random(0).sample(list(layers), _SAMPLE)
    workloads = (with_dtype(Workload(p, n, image), dtype) for n in _BATCHES for p, image in sample)
    return [(f"batch {each.batch}", str(each), each) for each in workloads]


def _picks(workloads: Sequence[Workload], device: Device, tune: bool) -> list[list[Candidate]]:
    """For each workload the untuned pick, and the tuner's if it is asked for."""
    with (
        tempfile.TemporaryDirectory() as folder,
        IsolatedRunner(str(device), _TIMEOUT_SECONDS) as runner,
    ):
        path = Path(folder, "tuning.json")
        tunings = [Tuning.of_device(device, path)]
        if tune:
            offered = {
                each: candidates_to_try(each, tunings[0].target, _CONFIGS) for each in workloads
            }
            run_searches(offered, [runner], tunings[0], path)
            tunings.append(Tuning.of_device(device, path))
    picks = [[tuning.best(each) for tuning in tunings] for each in workloads]
    compile_all(
        kernel
        for workload, (untuned, *_) in zip(workloads, picks, strict=True)
        for kernel in candidates.variant_of(workload.problem, tunings[0].target, untuned).kernels
    )
    return picks


def _times(workload: Workload, picks: Sequence[Candidate], device: Device) -> list[float]:
    """The peer's milliseconds, then those of each pick."""
    problem, types = workload.problem, input_types(workload)
    with Trial(workload, device) as trial:
        tensors = {n: cudnn.on_gpu(array, types[n].dtype) for n, array in trial.inputs.items()}
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            exact = cudnn.convolution(workload, {n: t.float() for n, t in tensors.items()})()

        def check(who: str, result: torch.Tensor, expected: torch.Tensor, most: float) -> None:
            error = float((result.float() - expected).norm() / expected.norm())
            if not error <= most:
                raise click.ClickException(f"{who} is off by {error:.1e}: {workload}")

        for pick in picks:
            ours = cudnn.on_gpu(trial.output(pick), problem.dtype)
            check(str(pick), ours, exact + tensors.get("b", 0), trial.tolerance)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=problem.tf32):
            peer = cudnn.convolution(workload, tensors)
            check("the peer", peer(), exact, _PEERS_SLACK * trial.tolerance)
            peers_turns = []
            our_turns: dict[Candidate, list[float]] = {pick: [] for pick in picks}
            for _ in range(_TURNS):
                peers_turns.append(cudnn.milliseconds(peer, _BURSTS_IN_A_TURN))
                for pick, turns in our_turns.items():
                    turns.append(trial.time(pick, repeats=_BURSTS_IN_A_TURN).mean)
        return [median(peers_turns), *(median(our_turns[pick]) for pick in picks)]


@click.command(help=__doc__)
@click.argument("table", type=click.Choice(["yardstick", "models"]), default="yardstick")
@click.option("--dtype", type=click.Choice(["fp16", "bf16", "tf32"]), default="fp16")
@click.option("--tune", is_flag=True, help="Add a column for the tuner's picks.")
def main(table: str, dtype: str, tune: bool) -> None:
    device, rows = resolve_device("cuda"), rows_of(table, dtype)
    picks = _picks([workload for *_, workload in rows], device, tune)
    torch.backends.cuda.matmul.allow_tf32 = True
    peak, bandwidth = cudnn.ceilings(rows[0][2].problem.dtype)
    click.echo(f"{device.name}; {dtype}; {peak / 1e9:.0f} TFLOP/s and {bandwidth / 1e9:.2f} TB/s")
    click.echo(f"The peer is {cudnn.version()}\n")
    ours = ["untuned", "tuned"][: 1 + tune]
    print_head("", "layer", "floor us", "peer us", *(f"{c} us" for c in ours), *ours, "kernels")
    speeds = defaultdict(list)
    for (group, name, workload), own in zip(rows, picks, strict=True):
        peer, *times = _times(workload, own, device)
        floor = max(workload.operations / peak, workload.least_bytes / bandwidth)
        speeds[group].append([peer / ms for ms in times])
        microseconds = (figure(ms * 1e3) for ms in (floor, peer, *times))
        ratios = (f"{speed:.2f}x" for speed in speeds[group][-1])
        print_row(group, name, *microseconds, *ratios, ", ".join(map(str, dict.fromkeys(own))))
    for group, found in speeds.items():
        for name, summary in ("geometric mean", geometric_mean), ("least", min):
            cells = (f"{summary(column):.2f}x" for column in zip(*found, strict=True))
            print_row(group, name, *[""] * (2 + len(ours)), *cells, "")


if __name__ == "__main__":
    main()
