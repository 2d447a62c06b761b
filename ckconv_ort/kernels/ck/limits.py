"""Which configs CK Tile's pinned headers build correctly, on each target."""

from collections.abc import Iterator

from ckconv_ort.kernels.ck.config import CHANNELS_LAST, CkConfig, spell
from ckconv_ort.kernels.plan.faults import Fault, is_power_of_two
from ckconv_ort.kernels.plan.sizes import ceil_div
from ckconv_ort.kernels.targets import Mnk, Target
from ckconv_ort.ops import DType

PIPELINES = ("compv3", "compv4", "mem")
MAX_VECTOR_BYTES = 16
_MAX_STORED_SUMS = 8
_MAX_THREADS = 1024
_MAX_SUMS_PER_LANE = 256
_MAX_LOADS_PER_LANE = 64  # Of one operand in one step. CK unrolls them, and keeps all in registers.
_MAX_BLOCKS_PER_CU = 8
_MAX_MERGED_GROUPS = 64


def faults(config: CkConfig) -> Iterator[Fault]:
    if unserved := signature_fault(config):
        yield unserved
    yield from (fault for fault, _ in trait_faults(config))
    if unserved:
        return
    yield from (misshapen := list(shape_faults(config)))
    for operand, size in enumerate(config.vector_sizes):
        working = " or ".join(map(str, working_vectors(config, operand)))
        # Where no vector fits a faulty shape, that says nothing new.
        if (working or not misshapen) and (reason := _why_no_vector(config, operand, size)):
            fix = f"use {working}" if working else "no size would do: change the tile or the waves"
            yield Fault("vector_sizes", f"{'ABC'[operand]}'s vector of {size} {reason}", fix)


def signature_fault(config: CkConfig) -> Fault | None:
    """Of the target, the direction and the type, which no correction changes."""
    if config.is_quantized and config.direction == "backward_weight":
        reason = f"there is no weight gradient in {config.dtype.name}"
        return Fault("direction", reason, "use fp32, fp16 or bf16")
    return target_fault(config.target, config.dtype)


def target_fault(target: Target, dtype: DType) -> Fault | None:
    fix = "use a TritonConfig"
    if target.backend != "hip":
        return Fault("target", f"CK Tile is for AMD GPUs, not {target.name}", fix)
    if dtype.name not in target.matrix_tiles:
        return Fault("dtype", f"{target.name} has no {dtype.name} matrix instruction", fix)
    return None


def trait_faults(config: CkConfig) -> Iterator[tuple[Fault, object]]:
    """The faults that one field's value mends, each with that value."""

    def fault(field: str, reason: str, value: object) -> tuple[Fault, object]:
        return Fault(field, reason, f"set {field} to {spell(value)}"), value

    forward, pipeline = config.direction == "forward", config.pipeline
    if config.rank > 3:
        yield fault("rank", f"rank {config.rank} is not 1, 2 or 3", 3)
    if config.layout != CHANNELS_LAST:
        reason = f"CK Tile's transforms read channels-last tensors, not {config.layout}"
        yield fault("layout", reason, CHANNELS_LAST)
    if pipeline not in PIPELINES:
        yield fault("pipeline", f"the pipeline {pipeline} is not compv3, compv4 or mem", "compv3")
    elif pipeline == "compv4" and not forward:
        reason = "compv4 cannot read the transposed tiles of a backward direction"
        yield fault("pipeline", reason, "compv3")
    elif config.double_lds != (pipeline == "compv4"):
        reason = f"{pipeline} has {'one LDS buffer' if config.double_lds else 'two LDS buffers'}"
        yield fault("double_lds", reason, not config.double_lds)
    if config.scheduler not in ("intrawave", "interwave"):
        reason = f"the scheduler {config.scheduler} is not intrawave or interwave"
        yield fault("scheduler", reason, "intrawave")
    elif config.scheduler == "interwave" and pipeline != "mem":
        yield fault("scheduler", "only the mem pipeline has an interwave scheduler", "intrawave")
    if config.epilogue not in ("cshuffle", "default"):
        reason = f"the epilogue {config.epilogue} is not cshuffle or default"
        yield fault("epilogue", reason, "cshuffle")
    if config.blocks_per_cu > _MAX_BLOCKS_PER_CU:
        reason = f"blocks_per_cu is {config.blocks_per_cu}, more than a compute unit is asked for"
        yield fault("blocks_per_cu", reason, _MAX_BLOCKS_PER_CU)
    if config.wave_groups != 1:
        reason = "wave groups take turns only in CK's compv5 pipeline, which is not built here"
        yield fault("wave_groups", reason, 1)
    spreads_weights = config.merged_groups > 1 and config.direction != "backward_weight"
    if spreads_weights and config.epilogue == "default":
        reason = "only the cshuffle epilogue keeps a NaN from the other merged groups"
        yield fault("epilogue", reason, "cshuffle")
    if config.merged_groups > _MAX_MERGED_GROUPS:
        reason = f"at most {_MAX_MERGED_GROUPS} groups merge, not {config.merged_groups}"
        yield fault("merged_groups", reason, _MAX_MERGED_GROUPS)
    if config.pointwise and not forward:
        yield fault("pointwise", "only the forward direction has a pointwise form", False)
    if not forward and not config.padding[2]:
        reason = "K needs padding in a backward direction, whose phases and splits differ in length"
        yield fault("padding", reason, (*config.padding[:2], True))


def warp_tiles(config: CkConfig) -> list[Mnk]:
    only_squares = config.target.has_transposing_reads and config.direction != "forward"
    tiles = config.target.matrix_tiles.get(config.dtype.name, ())
    return [(m, n, k) for m, n, k in tiles if m == n or not only_squares]


def shape_faults(config: CkConfig) -> Iterator[Fault]:
    """Of the tile, the waves and the warp tile."""
    target, (m, n, k) = config.target, config.tile
    if config.warp_tile not in (known := warp_tiles(config)):
        where = f"{config.dtype.name} {config.direction} on {target.name}"
        reason = f"{where} has no warp tile {spell(config.warp_tile)}"
        yield Fault("warp_tile", reason, f"use one of {', '.join(map(spell, known))}")
    if config.waves[2] != 1:
        yield Fault("waves", "CK spreads waves over M and N only", "use 1 wave along K")
    if config.threads > _MAX_THREADS:
        reason = f"{spell(config.waves)} waves are {config.threads} threads"
        yield Fault("waves", reason, f"use at most {_MAX_THREADS // target.wave_size} waves")
    for axis, side, waves, warp in zip("MN", (m, n), config.waves, config.warp_tile, strict=False):
        if side % (band := waves * warp):
            reason = f"the tile's {axis} of {side} is no multiple of the waves' {waves}x{warp}"
            yield Fault("tile", reason, f"use {ceil_div(side, band) * band}")
        elif side % (layers := _lds_layers(config)):
            reason = f"the tile's {axis} of {side} is no multiple of the {layers} rows across LDS"
            yield Fault("tile", reason, f"use {ceil_div(side, layers) * layers}, or a larger K")
    least = config.least_depth
    if not is_power_of_two(k) or k < least:
        whose = "the warp tile's" if least == config.warp_tile[2] else "a wave's step of"
        reason = f"the tile's K of {k} is no power of two from {whose} {least}"
        yield Fault("tile", reason, f"use {max(1 << k.bit_length() - 1, least)}")
    if (sums := m * n // config.threads) > _MAX_SUMS_PER_LANE:
        reason = f"each lane would hold {sums} sums, and has registers for {_MAX_SUMS_PER_LANE}"
        yield Fault("tile", reason, "use a smaller tile, or more waves")
    if config.lds_bytes > target.shared_bytes:
        reason = f"it needs {config.lds_bytes} bytes of LDS, and {target.name} has "
        yield Fault("tile", f"{reason}{target.shared_bytes}", "use a smaller tile")
    elif config.blocks_per_cu > (fitting := target.shared_bytes // config.lds_bytes):
        reason = f"{config.blocks_per_cu} blocks of {config.lds_bytes} bytes overfill a unit's LDS"
        yield Fault("blocks_per_cu", reason, f"set it to {fitting}, or use a smaller tile")


def _lds_layers(config: CkConfig) -> int:
    """How many rows of a tile CK lays side by side, to span all banks."""
    banks = 32 if config.dtype is DType.fp32 else config.target.shared_banks
    return max(4 * banks // (config.tile[2] * config.dtype.size), 1)


def working_vectors(config: CkConfig, operand: int) -> list[int]:
    return [size for size in (1, 2, 4, 8, 16) if not _why_no_vector(config, operand, size)]


def _why_no_vector(config: CkConfig, operand: int, size: int) -> str | None:
    if not is_power_of_two(size) or size * config.dtype.size > MAX_VECTOR_BYTES:
        return f"is no power of two within {MAX_VECTOR_BYTES} bytes"
    if operand == 2:
        if size > _MAX_STORED_SUMS:
            return f"is more than the {_MAX_STORED_SUMS} sums that a lane stores at once"
        if config.epilogue == "default" and size > 1:
            return "needs the cshuffle epilogue, as a lane's own sums lie in one column"
        return (
            f"does not divide the tile's N of {config.tile[1]}" if config.tile[1] % size else None
        )

    # As CK's thread-raked distribution: a wave reads whole rows, and each wave equally many.
    side, depth, wave = config.tile[operand], config.tile[2], config.target.wave_size
    k_is_dense = config.direction in (("forward", "backward_data"), ("forward",))[operand]
    rows, length = (side, depth) if k_is_dense or config.is_quantized else (depth, side)
    if length % size or wave % (length // size):
        return f"does not let a wave of {wave} lanes read whole rows of {length} elements"
    if rows * length % (config.threads * size):
        return f"does not share {rows}x{length} elements evenly among {config.threads} threads"
    if (loads := rows * length // (config.threads * size)) > _MAX_LOADS_PER_LANE:
        return f"takes {loads} loads a lane in each step, more than {_MAX_LOADS_PER_LANE}"
    return None
