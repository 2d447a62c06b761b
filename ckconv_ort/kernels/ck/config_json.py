"""A CkConfig's name, and its JSON as in the CK dispatcher's registry files."""

from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.ck.config import CHANNELS_LAST, CkConfig, spell
from ckconv_ort.kernels.plan.reading import read_count, read_flag, read_object
from ckconv_ort.kernels.plan.type_names import name_on

_VARIANTS = {"forward": "forward", "backward_data": "bwd_data", "backward_weight": "bwd_weight"}
# The keys, with the values that the dispatcher gives those that a file leaves out.
_SIGNATURE: dict[str, Any] = {
    "variant": "forward",
    "dtype": "fp16",
    "ndim_spatial": 2,
    "layout": CHANNELS_LAST,
}
_ALGORITHM: dict[str, Any] = {
    **{"tile_m": 1, "tile_n": 128, "tile_k": 128, "wave": "2x2x1", "warp": "32x32x16"},
    **{"pipeline": "compv3", "epilogue": "cshuffle", "scheduler": "intrawave"},
    **{"vector_sizes": [4, 8, 8], "block_per_cu": 1, "num_wave_groups": 1},
    **{"num_groups_to_merge": 1, "double_smem_buffer": None},
    **{"pad_m": True, "pad_n": True, "pad_k": True},
}
_TENSOR_TYPES = ["dtype_in", "dtype_wei", "dtype_out"]
# Options of the dispatcher's config that we take only when they are off.
_ABSENT_OPTIONS = {
    "split_image": "an image of 2 GiB runs on a Triton kernel",
    "explicit_gemm": "every kernel here is an implicit GEMM",
    "two_stage": "a weight gradient here always has two stages, with no option",
}


def name_of(config: CkConfig) -> str:
    unpadded = "".join(axis for axis, pad in zip("mnk", config.padding, strict=True) if not pad)
    unusual = {
        config.layout: config.layout != CHANNELS_LAST,
        config.scheduler: config.scheduler != "intrawave",
        f"epilogue-{config.epilogue}": config.epilogue != "cshuffle",
        f"lds{1 + config.double_lds}": config.double_lds != (config.pipeline == "compv4"),
        f"blocks{config.blocks_per_cu}": config.blocks_per_cu != 1,
        f"wavegroups{config.wave_groups}": config.wave_groups != 1,
        f"merge{config.merged_groups}": config.merged_groups != 1,
        f"nopad-{unpadded}": bool(unpadded),
        "pointwise": config.pointwise,
    }
    parts = (
        *(config.target, _VARIANTS[config.direction], config.dtype, f"{config.rank}d"),
        *(config.tile, config.waves, config.warp_tile, f"v{spell(config.vector_sizes)}"),
        config.pipeline,
        *(part for part, shown in unusual.items() if shown),
    )
    return "_".join(map(spell, parts))


def to_json(config: CkConfig) -> dict[str, Any]:
    dtype = name_on(config.target, config.dtype)
    signature = _VARIANTS[config.direction], dtype, config.rank, config.layout
    algorithm = (
        *(*config.tile, spell(config.waves), spell(config.warp_tile)),
        *(config.pipeline, config.epilogue, config.scheduler),
        *(list(config.vector_sizes), config.blocks_per_cu, config.wave_groups),
        *(config.merged_groups, config.double_lds, *config.padding),
    )
    ours = {"pointwise": True} if config.pointwise else {}  # The dispatcher lacks it.
    return {
        "name": name_of(config),
        "signature": dict(zip(_SIGNATURE, signature, strict=True)),
        "algorithm": dict(zip(_ALGORITHM, algorithm, strict=True)) | ours,
        "arch": config.target.name,
    }


def from_json(entry: object) -> CkConfig:
    """The config as it is written, which may not be a valid one. Its name is not read."""
    kernel = read_object("a kernel", entry, ("name", "signature", "algorithm", "arch"))
    signature = _signature(kernel.get("signature", {}))
    keys = (*_ALGORITHM, *_ABSENT_OPTIONS, "pointwise")
    algorithm = _ALGORITHM | read_object("algorithm", kernel.get("algorithm", {}), keys)
    for option, reason in _ABSENT_OPTIONS.items():
        if read_flag(option, algorithm.get(option, False)):
            raise CkConvError(f"{option} is not supported: {reason}")
    return CkConfig(
        kernel.get("arch", "gfx942"),
        signature["variant"],
        signature["dtype"],
        rank=signature["ndim_spatial"],
        layout=signature["layout"],
        tile=[read_count(f"tile_{axis}", algorithm[f"tile_{axis}"]) for axis in "mnk"],
        waves=algorithm["wave"],
        warp_tile=algorithm["warp"],
        vector_sizes=algorithm["vector_sizes"],
        pipeline=algorithm["pipeline"],
        scheduler=algorithm["scheduler"],
        epilogue=algorithm["epilogue"],
        double_lds=algorithm["double_smem_buffer"],
        blocks_per_cu=algorithm["block_per_cu"],
        wave_groups=algorithm["num_wave_groups"],
        merged_groups=algorithm["num_groups_to_merge"],
        padding=[algorithm[f"pad_{axis}"] for axis in "mnk"],
        pointwise=algorithm.get("pointwise", False),
    )


def _signature(value: object) -> dict[str, Any]:
    """The dispatcher's C++ registry writes `op` for the variant, and a type for each tensor."""
    given = read_object("signature", value, [*_SIGNATURE, "op", *_TENSOR_TYPES])
    for key, others in ("variant", ["op"]), ("dtype", _TENSOR_TYPES):
        named = {other: given[other] for other in (key, *others) if other in given}
        if len(set(map(str, named.values()))) > 1:
            raise CkConvError(f"a kernel has one {key}, and this has {named}")
        if named:
            given[key] = named.popitem()[1]
    return _SIGNATURE | given
