"""Backward data and backward weight in fp32 on the CPU, beside PyTorch's oneDNN in channels last.

The problems are those of yardstick.csv, with the batch capped at 8. Each result is checked first.
As in training, the weights are an input of every run on both sides, and each allocates its result.
"""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import click
import numpy as np
import torch
from onnx import TensorProto, helper

import ckconv_ort as ck
from benchmarks import shapes
from benchmarks.cpu_common import (
    mean_cells,
    options_for,
    print_header,
    race,
    threads_option,
    timing_cells,
)
from benchmarks.table import print_row
from ckconv_ort import ops
from ckconv_ort.dispatch.accuracy import relative_error
from ckconv_ort.model.inputs import Feeds
from ckconv_ort.ops import ConvProblem, Direction, DType

_LAYERS = {layer.name: layer for layer in shapes.yardstick(DType.fp32)}
_LARGEST_BATCH = 8
_INPUTS: dict[Direction, tuple[str, ...]] = {
    "backward_data": ("dy", "w", "x"),
    "backward_weight": ("dy", "x"),
}
# Each side may be 2e-5 from the exact result.
_TOLERANCE = 4e-5


def _keep_freed_memory() -> None:
    """Else PyTorch faults in a large result's pages on every call; the runtime has an arena."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_trim_threshold, 2**31 - 1)
    libc.mallopt(m_mmap_max, 0)


def _tensors(layer: shapes.Layer) -> Feeds:
    """All channels-last."""
    problem, batch = layer.problem, min(layer.batch, _LARGEST_BATCH)
    channels, filters, window = problem.in_channels, problem.out_channels, problem.window
    sizes = {
        "dy": (batch, *window.output_image(layer.image), filters),
        "w": (filters, *window.filter, channels // problem.groups),
        "x": (batch, *layer.image, channels),
    }
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in sizes.items()}


def _ours(problem: ConvProblem, tensors: Feeds, threads: int) -> Callable[[], Any]:
    feeds = {name: tensors[name] for name in _INPUTS[problem.direction]}
    op_type, attributes = ops.encode(problem)
    node = helper.make_node(op_type, list(feeds), ["y"], domain=ops.DOMAIN)
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    graph = helper.make_graph(
        [node],
        "gradient",
        [helper.make_tensor_value_info(k, TensorProto.FLOAT, v.shape) for k, v in feeds.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(ops.DOMAIN, ops.DOMAIN_VERSION)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    session = ck.session(model, "cpu", options_for(threads))
    return lambda: session.run(None, feeds)[0]


def _peer(problem: ConvProblem, tensors: Feeds) -> Callable[[], Any]:
    dy, x, w = (torch.from_numpy(tensors[name]).movedim(-1, 1) for name in ("dy", "x", "w"))
    window, is_data = problem.window, problem.direction == "backward_data"
    backward = partial(
        torch.ops.aten.convolution_backward,
        *(dy, x, w, None, window.strides, window.pads_begin, window.dilations),
        transposed=False,
        output_padding=[0] * window.rank,
        groups=problem.groups,
        output_mask=[is_data, not is_data, False],
    )
    return lambda: backward()[0 if is_data else 1]


def _time(
    problem: ConvProblem, tensors: Feeds, threads: int, seconds: float
) -> tuple[float, float]:
    torch.set_num_threads(threads)
    ours, peer = _ours(problem, tensors, threads), _peer(problem, tensors)
    if (error := relative_error(ours(), peer().movedim(1, -1).numpy())) > _TOLERANCE:
        raise click.ClickException(f"{problem} is wrong: its relative error is {error:.1e}")
    return race(ours, peer, seconds)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_LAYERS)))
@threads_option
@click.option("--direction", "directions", type=click.Choice(list(_INPUTS)), multiple=True)
@click.option("--seconds", default=0.5, show_default=True, help="The least for each timing.")
def main(
    names: tuple[str, ...],
    thread_counts: tuple[int, ...],
    directions: tuple[Direction, ...],
    seconds: float,
) -> None:
    if not torch.backends.mkldnn.is_available():
        raise click.ClickException("this PyTorch has no oneDNN")
    _keep_freed_memory()
    print_header(f"PyTorch {torch.__version__}", ["problem", "direction"], thread_counts)
    for direction in directions or _INPUTS:
        label, rows = direction.replace("_", " "), []
        for name in names or _LAYERS:
            problem = replace(_LAYERS[name].problem, direction=direction)
            tensors = _tensors(_LAYERS[name])
            rows.append([_time(problem, tensors, threads, seconds) for threads in thread_counts])
            print_row(name, label, *timing_cells(rows[-1]))
        print_row("geometric mean", label, *mean_cells(rows))


if __name__ == "__main__":
    main()
