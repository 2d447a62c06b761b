"""The peer of the GPU benchmarks: PyTorch on cuDNN, with channels last and in a CUDA graph."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch

from ckconv_ort.ops import DType
from ckconv_ort.ops.workload import Workload
from ckconv_ort.runtime.workbench import Array

TORCH_TYPES = {DType.fp32: torch.float32, DType.fp16: torch.float16, DType.bf16: torch.bfloat16}
# As for our own kernels.
_BURST_MS, _LONGEST_BURST = 0.5, 256


def version() -> str:
    return f"cuDNN {torch.backends.cudnn.version()} through PyTorch {torch.__version__}"


def on_gpu(array: Array, dtype: DType) -> torch.Tensor:
    """PyTorch does not know NumPy's bf16, so the bytes travel."""
    return torch.from_numpy(array.view(np.uint8)).cuda().view(TORCH_TYPES[dtype])


def convolution(
    workload: Workload, tensors: Mapping[str, torch.Tensor]
) -> Callable[[], torch.Tensor]:
    """Without the bias. The tensors, named as in a pack, and the result are channels-last."""
    problem, window = workload.problem, workload.problem.window
    # PyTorch has no channels-last form for one axis, so a line becomes an image of one row.
    lift = int(window.rank == 1)
    geometry = {
        "stride": (1,) * lift + window.strides,
        "padding": (0,) * lift + workload.pads_begin,
        "dilation": (1,) * lift + window.dilations,
        "transposed": problem.transposition is not None,
        "output_padding": (0,) * (lift + window.rank),
        "groups": problem.groups,
    }
    if problem.transposition:
        geometry["output_padding"] = (0,) * lift + problem.transposition.output_padding
    shapes = {
        "x": (workload.batch, *workload.in_image, problem.in_channels),
        "w": (problem.out_channels, *window.filter, problem.in_channels // problem.groups),
    }
    given = {n: tensors[n] for n in ("x", "w", "dy") if n in tensors}
    given |= {n: given["dy"].new_empty(shape) for n, shape in shapes.items() if n not in given}
    first = {n: (t.unsqueeze(1) if lift else t).movedim(-1, 1) for n, t in given.items()}

    def run() -> torch.Tensor:
        if problem.is_gradient:
            is_data = problem.direction == "backward_data"
            result = torch.ops.aten.convolution_backward(
                *(first["dy"], first["x"], first["w"], None),
                **geometry,
                output_mask=[is_data, not is_data, False],
            )[not is_data]
        else:
            result = torch.ops.aten.convolution(first["x"], first["w"], None, **geometry)
        return result.movedim(1, -1).squeeze(1) if lift else result.movedim(1, -1)

    return run


def captured(run: Callable[[], torch.Tensor], count: int = 1) -> Callable[[], torch.Tensor]:
    """Replays `count` calls of `run`, which must have run before, and gives the last result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        graph.capture_begin()
        for _ in range(count):
            result = run()
        graph.capture_end()

    def replay(_owner_of_the_tensors: object = run) -> torch.Tensor:
        graph.replay()
        return result

    return replay


def milliseconds(run: Callable[[], torch.Tensor], repeats: int = 20) -> float:
    """The mean for one call, over bursts that a graph replays."""

    def mean_of(count: int, bursts: int) -> float:
        replay = captured(run, count)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(bursts + 1)]
        for mark in marks:
            replay()
            mark.record()
        torch.cuda.synchronize()
        return statistics.fmean(a.elapsed_time(b) / count for a, b in itertools.pairwise(marks))

    run()
    return mean_of(min(math.ceil(_BURST_MS / mean_of(4, 1)), _LONGEST_BURST), repeats)


def ceilings(dtype: DType) -> tuple[float, float]:
    """The operations of a large matrix product and the bytes of a large copy, per millisecond."""
    side, size = 8192, 1 << 30
    matrix = torch.randn(side, side, dtype=TORCH_TYPES[dtype], device="cuda")
    memory = torch.randn(2, size // 4, device="cuda")
    # In a graph, a plain copy would go to the slower copy engine.
    copy = milliseconds(partial(torch.neg, memory[0], out=memory[1]), 3)
    product = milliseconds(partial(torch.mm, matrix, matrix), 3)
    return 2 * side**3 / product, 2 * size / copy
