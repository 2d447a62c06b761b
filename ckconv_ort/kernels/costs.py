"""The cost model's constants for each family of GPUs. See docs/internals/selection.md."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Costs:
    """What the cost model fits to timings. The defaults are an H200's. Times are nanoseconds."""

    # If not, a wide choice of Triton's tiles would only cost compile time.
    is_fitted_to_triton: bool = False
    byte_speed: int = 2  # Of 8-bit matrix instructions beside fp16's, as their maker gives it.
    launch: float = 870
    second_pass: float = 810
    load_wait: float = 170  # From asking for a tile until it can be used.
    partial_wait: float = 340
    instruction_wait: float = 0.81  # Between two of one thread.
    matrix_wait: float = 0.81  # The share of a step's matrix work that its workgroup cannot hide.
    # Of one compute unit, in a nanosecond.
    lane_instructions: float = 190
    cache_bytes: float = 100  # From the second-level cache.
    shared_bytes: float = 190
    share_of_memory_peak: float = 0.67
    partial_traffic: float = 1.7
    ragged_traffic: float = 2.8
    # A thread's instructions.
    at_the_start: float = 61
    for_a_step: float = 33
    for_a_load: float = 5.4
    gathering: float = 1  # What a load through the filter's window costs, beside a plain one.
    for_a_sum: float = 7.2
    for_a_product: float = 0.85


NVIDIA = Costs(is_fitted_to_triton=True)
# As `python -m benchmarks.costs` fits them: to CK Tile's times on gfx950, and from there to
# MIOpen's on gfx942 and gfx90a.
CDNA4 = Costs(
    launch=3220,
    second_pass=3000,
    load_wait=590,
    partial_wait=1180,
    instruction_wait=1.17,
    matrix_wait=0.694,
    lane_instructions=113,
    cache_bytes=115,
    shared_bytes=227,
    share_of_memory_peak=0.371,
    partial_traffic=1.7,
    ragged_traffic=2.8,
    at_the_start=33.8,
    for_a_step=20,
    for_a_load=17.3,
    gathering=4.42,
    for_a_sum=16.4,
    for_a_product=0.85,
)
CDNA3 = Costs(
    launch=3390,
    second_pass=3330,
    load_wait=612,
    partial_wait=1250,
    instruction_wait=0.853,
    matrix_wait=0.579,
    lane_instructions=139,
    cache_bytes=108,
    shared_bytes=162,
    share_of_memory_peak=0.479,
    partial_traffic=1.76,
    ragged_traffic=2.8,
    at_the_start=33.3,
    for_a_step=20.6,
    for_a_load=15.9,
    gathering=3.62,
    for_a_sum=10.4,
    for_a_product=0.85,
)
CDNA2 = Costs(
    byte_speed=1,
    launch=3390,
    second_pass=3330,
    load_wait=383,
    partial_wait=782,
    instruction_wait=0.744,
    matrix_wait=0.643,
    lane_instructions=106,
    cache_bytes=107,
    shared_bytes=123,
    share_of_memory_peak=0.656,
    partial_traffic=1.76,
    ragged_traffic=2.8,
    at_the_start=32.4,
    for_a_step=19.7,
    for_a_load=20.7,
    gathering=4.23,
    for_a_sum=9.86,
    for_a_product=0.85,
)

# We found no times of RDNA 3 or 4. It takes CDNA 3's waits, and the rates of its own design.
_RADEON_GIGAHERTZ = 2.5
_RDNA = replace(
    CDNA3,
    instruction_wait=2 / _RADEON_GIGAHERTZ,  # Two cycles, as on CDNA 3 by its fit.
    matrix_wait=1,  # WMMA runs on the vector units.
    lane_instructions=64 * _RADEON_GIGAHERTZ,
    cache_bytes=32 * _RADEON_GIGAHERTZ,
    shared_bytes=128 * _RADEON_GIGAHERTZ,
    share_of_memory_peak=NVIDIA.share_of_memory_peak,
)
# As `python -m benchmarks.costs.counting` fits them to the simulator's counts.
RDNA3 = replace(
    _RDNA,
    byte_speed=1,
    at_the_start=381,
    for_a_step=49,
    for_a_load=5.57,
    gathering=3.46,
    for_a_sum=23.7,
)
RDNA4 = replace(
    _RDNA, at_the_start=459, for_a_step=52.5, for_a_load=5.03, gathering=3.57, for_a_sum=26.3
)
