"""What can be counted of a ResNet in fp16 on an AMD target, with no GPU. None of it is a time.

The untuned kernels run in the simulator, and their result is checked first.
"""

import math

import click
import numpy as np
import onnxruntime as ort

import ckconv_ort as ck
from benchmarks.table import print_head, print_row
from ckconv_ort.dispatch.accuracy import relative_error
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.jit.resources import resources
from ckconv_ort.kernels.pack import compiled_plans
from ckconv_ort.kernels.plan.launch import Binary, Kernel
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.model.loading import load_model
from ckconv_ort.ops import ConvProblem, DType, GlobalAverageProblem, PoolProblem, Problem
from ckconv_ort.ops.workload import DYNAMIC, Workload
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.model_problems import expected_workloads
from models import resnet

_TARGET = "gfx942"
# Of v_mfma_f32_32x32x8_f16, which a warp tile of 32 by 32 runs.
_INSTRUCTION_OPERATIONS = 2 * 32 * 32 * 8


def _least_loaded_bytes(workload: Workload[Problem]) -> int:
    """Each input that the op's result depends on, read once. The layout change is apart."""
    problem = workload.problem
    if DYNAMIC in (workload.batch, *workload.image):
        raise click.ClickException(f"the sizes of {problem} are not known")
    pixels = workload.batch * math.prod(workload.image)
    if isinstance(problem, PoolProblem | GlobalAverageProblem):
        return pixels * problem.channels * problem.dtype.size
    if not isinstance(problem, ConvProblem):
        return 0
    run = Workload(problem, image=workload.image).one_run(workload.batch)
    x = min(pixels, run.rows * problem.window.taps) * problem.in_channels
    z = problem.epilogue.residual * run.rows * problem.out_channels
    return (x + z + run.weights) * problem.dtype.size


def _operations(workload: Workload[Problem]) -> int:
    if not isinstance(workload.problem, ConvProblem):
        return 0
    return (
        Workload(workload.problem, image=workload.image).one_run(max(workload.batch, 0)).operations
    )


def _binaries(workloads: list[Workload[Problem]]) -> dict[Kernel, Binary]:
    _, binaries = compiled_plans(workloads, find_target(_TARGET))
    if {k.config.warp_tile[:2] for k in binaries if isinstance(k, CkInstance)} != {(32, 32)}:
        raise click.ClickException("the instances run matrix instructions of several sizes")
    return binaries


@click.command(help=__doc__)
@click.option("--model", "name", type=click.Choice(resnet.NAMES), default="resnet50")
@click.option("--batch", "batches", type=click.IntRange(1), multiple=True, default=(1, 32))
def main(name: str, batches: tuple[int, ...]) -> None:
    original = resnet.build(name, pretrained=False, image_size=224)
    optimized = ck.optimize(original, dtype="fp16").model
    stock = ort.InferenceSession(original.SerializeToString(), providers=["CPUExecutionProvider"])
    titles = "launches", "CK Tile instances", "spills", "padding", "bytes loaded", "the least"
    print_head(f"{name} on {_TARGET}", *titles)
    for batch in batches:
        x = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        shapes = {"x": x.shape}
        session = ck.session(optimized, f"sim:{_TARGET}", shapes=shapes)
        # The first run alone packs weights, which costs the same at any batch.
        session.run(None, {"x": x[:1]})
        simulator.clear_launch_log()
        before = simulator.counters()
        (y,) = session.run(None, {"x": x})
        counts = simulator.counters() - before
        (expected,) = stock.run(None, {"x": x})
        if (error := relative_error(y, expected)) > DType.fp16.record.model_tolerance:
            raise click.ClickException(f"batch {batch} is wrong: its relative error is {error:.1e}")

        workloads = expected_workloads(load_model(optimized), shapes)
        kernels = _binaries(workloads)
        spills = sum(resources(each).spilled_bytes > 0 for each in kernels.values())
        executed = counts.matrix_instructions * _INSTRUCTION_OPERATIONS
        least = x.nbytes + sum(map(_least_loaded_bytes, workloads))
        print_row(
            f"batch {batch}",
            len(simulator.launch_log()),
            sum(isinstance(kernel, CkInstance) for kernel in kernels),
            spills,
            f"{1 - sum(map(_operations, workloads)) / executed:.1%}",
            f"{counts.bytes_loaded / 1e6:,.0f} MB",
            f"{least / 1e6:,.0f} MB, so {counts.bytes_loaded / least:.1f}x",
        )


if __name__ == "__main__":
    main()
