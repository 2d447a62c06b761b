"""Holds the simulator to a budget: it pays a quarter of a minute for each CK Tile instance."""

from pathlib import Path

import pytest

from ckconv_ort.ops import ConvProblem, DType
from kernels.tensor_cases import DENSE_EPILOGUES

# The type, whether there are three axes, and whether a group's input and output channels are
# multiples of 8. With the direction, these fix an instance; geometry and clamp are free.
QUICK = {
    (DType.fp16, False, True, True),
    (DType.fp32, False, False, False),
    (DType.bf16, True, True, True),
}
HEAVY_QUANTIZED = (
    "test_weights_may_change_between_runs",
    "test_a_product_reads_every_fp8_number",
)
QUICK_QUANTIZED = {"3x3", "residual", "stem", "depthwise", "depthwise_odd", "fp8_3x3"}


def _mark_on_sim(problem):
    """The mark that a convolution needs there, if any."""
    if problem.direction == "forward" and not (problem.tf32 or problem.epilogue.expression):
        return None
    if problem.groups == problem.in_channels > 1:
        return None
    if problem.epilogue.expression:
        return None if problem == DENSE_EPILOGUES["forward"].problem else pytest.mark.full
    is_3d = problem.window.rank == 3
    aligned = [n // problem.groups % 8 == 0 for n in (problem.in_channels, problem.out_channels)]
    if is_3d and (problem.tf32 or aligned[0] != aligned[1]):
        return pytest.mark.skip(reason="this instance is left to real devices")
    is_quick = not problem.tf32 and (problem.dtype, is_3d, *aligned) in QUICK
    return None if is_quick else pytest.mark.full


def _is_heavy_and_quantized(item, parameters):
    """Each of these products compiles up to three instances."""
    if item.originalname in HEAVY_QUANTIZED:
        return True
    problem = getattr(parameters.get("quantized"), "problem", None)
    return (
        isinstance(problem, ConvProblem) and item.callspec.id.split("-")[-1] not in QUICK_QUANTIZED
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent != Path(__file__).parent:
            continue
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("device") == "sim" and _is_heavy_and_quantized(item, parameters):
            item.add_marker(pytest.mark.full)
        problem = getattr(parameters.get("case"), "problem", None)
        if parameters.get("device") != "sim" or not isinstance(problem, ConvProblem):
            continue
        if mark := _mark_on_sim(problem):
            item.add_marker(mark)
