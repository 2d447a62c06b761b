"""Whole models of the zoo in fp32 on the CPU, beside the stock runtime with all its optimizations.

Each result is checked first. Both sides have the same threads and default settings, and take turns;
the table has the medians. CKCONV_MODELS_DIR names a folder of ready models.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import onnxruntime as ort

import ckconv_ort as ck
from benchmarks.cpu_common import (
    mean_cells,
    options_for,
    print_header,
    race,
    threads_option,
    timing_cells,
)
from benchmarks.table import print_row
from ckconv_ort.dispatch.accuracy import relative_error
from ckconv_ort.ops import DType
from models import zoo
from models.feeds import Feeds

_CONVOLUTIONS = {"Conv", "FusedConv", "NhwcFusedConv", "ConvTranspose"}
# Their time holds that of the nodes inside.
_CONTROL_FLOW = {"If", "Loop", "Scan"}
_MEMORY_MODEL, _MEMORY_BATCH = "resnet50", 32
# Both sides import the same modules. Unlike getrusage, VmHWM does not start from the parent's peak.
_PEAK_MEMORY = """import pathlib, sys, numpy, onnxruntime
model, library, threads, batch = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
if library:
    options.register_custom_ops_library(library)
session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
for _ in range(2):
    session.run(None, {"x": numpy.ones((int(batch), 3, 224, 224), numpy.float32)})
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])"""


def _files(name: str, folder: Path) -> tuple[Path, Path]:
    """The original model and the optimized one."""
    original, optimized = zoo.ready(name) or folder / "in.onnx", folder / "out.onnx"
    if original.parent == folder:
        zoo.write(name, original)
    ck.optimize(original, strict=True).save(optimized)
    return original, optimized


def _stock(model: Path, options: ort.SessionOptions) -> ort.InferenceSession:
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def _convolution_share(model: Path, feeds: Feeds, folder: Path) -> float:
    """Of the time in the stock runtime's kernels, on one thread."""
    options = options_for(1)
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = _stock(model, options)
    for _ in range(2):
        session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    # The first run also allocates.
    warm = max(event["ts"] for event in events if event["name"] == "model_run")
    kernels = [
        (event["args"]["op_name"], event["dur"])
        for event in events
        if event["name"].endswith("_kernel_time") and event["ts"] >= warm
    ]
    total = sum(time for op, time in kernels if op not in _CONTROL_FLOW)
    return float(sum(time for op, time in kernels if op in _CONVOLUTIONS) / total)


def _time(
    name: str, files: tuple[Path, Path], feeds: Feeds, threads: int, seconds: float
) -> tuple[float, float]:
    peer = partial(_stock(files[0], options_for(threads)).run, None, feeds)
    ours = partial(ck.session(files[1], "cpu", options_for(threads)).run, None, feeds)
    if (error := max(map(relative_error, ours(), peer()))) > DType.fp32.record.model_tolerance:
        raise click.ClickException(f"{name} is wrong: its relative error is {error:.1e}")
    return race(ours, peer, seconds)


def _print_memory(folder: Path, threads: int) -> None:
    original, optimized = _files(_MEMORY_MODEL, folder)
    peer, ours = (
        int(
            subprocess.check_output(
                [sys.executable, "-c", _PEAK_MEMORY, *map(str, (*side, threads, _MEMORY_BATCH))]
            )
        )
        for side in ((original, ""), (optimized, ck.get_library_path()))
    )
    click.echo(
        f"Peak memory of {_MEMORY_MODEL} at batch {_MEMORY_BATCH} with {threads} threads: "
        f"ckconv {ours >> 10} MiB, the peer {peer >> 10} MiB"
    )


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(zoo.NAMES))
@threads_option
@click.option("--batch", type=click.IntRange(1), default=1, show_default=True)
@click.option("--seconds", default=2.0, show_default=True, help="The least for each timing.")
@click.option("--memory", is_flag=True, help="Measure the peak memory of ResNet-50 instead.")
def main(
    names: tuple[str, ...], thread_counts: tuple[int, ...], batch: int, seconds: float, memory: bool
) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if memory:
            return _print_memory(folder, max(thread_counts))
        columns = ["model", "peer's time in convolutions"]
        print_header(f"onnxruntime {ort.__version__}; batch {batch}", columns, thread_counts)
        heavy = []
        for name in names or zoo.NAMES:
            files, feeds = _files(name, folder), zoo.inputs(name, batch=batch)
            share = _convolution_share(files[0], feeds, folder)
            times = [_time(name, files, feeds, threads, seconds) for threads in thread_counts]
            print_row(name, f"{share:.0%}", *timing_cells(times))
            if share >= 0.5:
                heavy.append(times)
        if heavy:
            print_row(f"geometric mean of {len(heavy)}", "half or more", *mean_cells(heavy))


if __name__ == "__main__":
    main()
