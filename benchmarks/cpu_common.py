"""What the CPU benchmarks share: taking turns with a peer, and the table."""

import time
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import click
import onnxruntime as ort

from benchmarks.table import figure, print_head
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.tools.bench.timing import time_alternately

_NAP_SECONDS = 0.005
_MOST_NAPS = 200

threads_option = click.option(
    "--threads",
    "thread_counts",
    type=click.IntRange(1),
    multiple=True,
    default=(1, 2),
    show_default=True,
    help="Repeat it for each column of the table.",
)


def options_for(threads: int) -> ort.SessionOptions:
    """The runtime's defaults, which are all graph optimizations and threads that spin."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return options


def race(
    ours: Callable[[], object], peer: Callable[[], object], seconds: float
) -> tuple[float, float]:
    """Our median milliseconds, and the peer's."""
    times = time_alternately({"ours": ours, "peer": peer}, seconds, 0.05, _wait_until_idle)
    return times["ours"], times["peer"]


def _wait_until_idle() -> None:
    """A pool spins for a while after its last task, and would take cores from the other side."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return
    raise click.ClickException("a thread pool never stops spinning, so no timing would be fair")


def print_header(peer: str, first_columns: Sequence[str], thread_counts: Sequence[int]) -> None:
    click.echo(f"{resolve_device('cpu').name}; fp32; the peer is {peer}\n")
    columns = list(first_columns)
    for threads in thread_counts:
        columns += ["peer ms", "ckconv ms", f"{threads} thread{'s' * (threads > 1)}"]
    print_head(*columns)


def timing_cells(times: Sequence[tuple[float, float]]) -> list[str]:
    """For each result of `race`: the peer's time, ours, and our speed."""
    return [
        cell for ours, peer in times for cell in (figure(peer), figure(ours), f"{peer / ours:.2f}x")
    ]


def mean_cells(rows: Sequence[Sequence[tuple[float, float]]]) -> list[str]:
    """The geometric mean of our speed, in the columns of `timing_cells`."""
    speeds = ([peer / ours for ours, peer in column] for column in zip(*rows, strict=True))
    return [cell for column in speeds for cell in ("", "", f"{geometric_mean(column):.2f}x")]
