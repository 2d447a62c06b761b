"""Which tiles the Triton convolutions take."""

from collections.abc import Iterator

from ckconv_ort.kernels.faults import Fault, is_power_of_two
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile, power_of_two
from ckconv_ort.problem import ConvProblem

LEAST_PRODUCT_SIDE = 16
MAX_STAGES = 8
MAX_WARPS = 32
_MAX_THREADS = 1024
_MAX_SUMS_PER_LANE = 256


def faults(tile: Tile) -> Iterator[Fault]:
    """Those that hold for every problem and target."""
    for field, value in vars(tile).items():
        if type(value) is not int or value < 1:
            yield Fault(field, f"{field} is {value!r}", "use a whole number from 1 on")
        elif value > (most := {"stages": MAX_STAGES, "warps": MAX_WARPS}.get(field, value)):
            yield Fault(field, f"{field} is {value}, more than {most}", f"use {most}")
        elif field != "stages" and not is_power_of_two(value):
            yield Fault(field, f"{field} is {value}, no power of two", f"use {power_of_two(value)}")


def mismatch(tile: Tile, problem: ConvProblem, target: Target) -> str | None:
    """Why a tile without faults cannot run `problem` on `target`."""
    if (threads := tile.warps * target.wave_size) > _MAX_THREADS:
        return f"{tile.warps} warps are {threads} threads on {target.name}, over {_MAX_THREADS}"
    if (sums := tile.rows * tile.columns // threads) > _MAX_SUMS_PER_LANE:
        return f"each lane would hold {sums} sums, and has registers for {_MAX_SUMS_PER_LANE}"
    if problem.is_depthwise:
        return None if tile.depth == 1 else "a depthwise convolution takes a depth of 1"
    if min(tile.rows, tile.columns, tile.depth) < LEAST_PRODUCT_SIDE:
        return f"a matrix product takes rows, columns and depth from {LEAST_PRODUCT_SIDE} on"
    # The least that Triton takes for pipelined loads. Compiling gives the exact figure.
    needed = max(tile.stages - 1, 1) * (tile.rows + tile.columns) * tile.depth * problem.dtype.size
    if needed > target.shared_bytes:
        has = f"{target.name} has {target.shared_bytes}"
        return f"its stages need {needed} bytes of shared memory, and {has}"
    return None
