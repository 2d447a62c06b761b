"""Estimates a kernel's time on a GPU, present or not. See docs/internals/selection.md."""

import math
from typing import NamedTuple

from ckconv_ort.kernels.costs import Costs
from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.plan.tiling import Tiling, Workgroup
from ckconv_ort.kernels.targets import Target


class Estimate(NamedTuple):
    """Not a measurement."""

    seconds: float
    loaded_bytes: int
    bound: str  # matrix, shared memory, loads, instructions, latency or memory.
    workgroups: int
    occupancy: int  # Workgroups that a compute unit holds at once.
    waves: int  # How often the busiest unit fills up with them.
    padding: float  # The share of the matrix work that is wasted.


def estimate(tiling: Tiling, rows: int, splits: int, target: Target) -> Estimate:
    card, costs, group = target.card, target.costs, tiling.workgroup
    tiles, whole_steps = tiling.tiles_and_steps(rows)
    workgroups, steps, own_tiles = math.ceil(tiles * splits), ceil_div(whole_steps, splits), 1
    if tiling.resident:
        own_tiles = ceil_div(workgroups, tiling.resident)
        workgroups, steps = min(workgroups, tiling.resident), own_tiles * whole_steps
    occupancy = _occupancy(group, target)
    queue = ceil_div(workgroups, card.compute_units)
    waves = ceil_div(queue, occupancy)

    instructions = thread_instructions(group, steps, own_tiles, costs)
    unit_flops = card.teraflops * 1e3 / card.compute_units
    if group.byte_type in target.matrix_tiles:
        unit_flops *= costs.byte_speed
    matrix = steps * group.operations / unit_flops
    fetched = steps * group.loaded_bytes
    ragged = steps * group.ragged_bytes * costs.ragged_traffic
    waits = costs.load_wait * (1 + (steps - 1) / group.steps_in_flight)
    latency = waits + instructions * costs.instruction_wait + matrix * costs.matrix_wait
    bandwidth = costs.share_of_memory_peak * card.terabytes_per_second * 1e3
    limits = {
        "matrix": queue * matrix,
        # A kernel that has none loads through the first-level cache, which is the same store.
        "shared memory": queue * (fetched + steps * group.matrix_bytes) / costs.shared_bytes,
        "loads": queue * (fetched * bool(group.shared_bytes) + ragged) / costs.cache_bytes,
        "instructions": queue * instructions * group.threads / costs.lane_instructions,
        "latency": waves * latency,
        "memory": rows * tiling.totals.row_bytes / bandwidth,
    }
    # The limits overlap, but not fully where they are alike.
    nanoseconds = costs.launch + sum([time * time * time for time in limits.values()]) ** (1 / 3)
    # Another kernel adds these up or copies them.
    if passed_bytes := tiling.partial_bytes(rows, splits) + rows * tiling.copied_row_bytes:
        traffic = costs.partial_traffic * passed_bytes / bandwidth
        rounds = ceil_div(splits, tiling.splits_added_at_once)
        nanoseconds += costs.second_pass + traffic + rounds * costs.partial_wait
    operations = workgroups * steps * group.operations
    return Estimate(
        seconds=nanoseconds * 1e-9,
        loaded_bytes=workgroups * fetched,
        bound=max(limits, key=limits.__getitem__),
        workgroups=workgroups,
        occupancy=occupancy,
        waves=waves,
        padding=max(1 - rows * tiling.totals.row_operations / operations, 0) if operations else 0,
    )


def thread_instructions(group: Workgroup, steps: int, tiles: int, costs: Costs) -> float:
    finishing = group.sums * group.finishing * tiles * costs.for_a_sum
    arithmetic = (group.products * costs.for_a_product * steps + finishing) / group.threads
    for_a_load = costs.for_a_load * (1 + group.gathered * (costs.gathering - 1))
    in_a_step = costs.for_a_step + group.thread_loads * for_a_load
    return costs.at_the_start + steps * in_a_step + arithmetic


def _occupancy(group: Workgroup, target: Target) -> int:
    registers = min(32 + 1.5 * (group.sums / group.threads + group.thread_loads), 256)
    by_threads = target.unit_threads // group.threads
    by_registers = int(target.unit_registers * target.wave_size / (registers * group.threads))
    by_shared = target.shared_bytes // max(group.shared_bytes, 1)
    return max(min(by_threads, by_registers, by_shared), 1)
