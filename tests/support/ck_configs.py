"""Random valid CK Tile configs, and problems that try their edges."""

import math
import random

from ckconv_ort.kernels.ck import limits
from ckconv_ort.kernels.ck.applicability import loop_steps
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.libraries import faults
from ckconv_ort.ops import ConvProblem, Epilogue
from ckconv_ort.ops.workload import Workload
from support.layers import DIRECTIONS
from support.single_op import window

SIDES = (4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256)
LOOPS = [
    ("compv3", "intrawave"),
    ("mem", "interwave"),
    ("compv4", "intrawave"),
    ("mem", "intrawave"),
]


def sample(seed, count, targets):
    """Directions, types, pipelines and targets take turns. Validation alone judges the rest."""
    rng = random.Random(seed)
    for index in range(seed, seed + count):
        direction, target = DIRECTIONS[index % 3], targets[(index + index // 3) % len(targets)]
        dtypes = ["fp16", "bf16", "fp32"] if target.startswith("gfx9") else ["fp16", "bf16"]
        pipeline, scheduler = LOOPS[index % 4]
        if direction != "forward" and pipeline == "compv4":
            pipeline = "compv3"
        signature = target, direction, dtypes[(index + index // 9) // 2 % len(dtypes)]
        # Drawn once, or those that the fewest shapes suit would hardly ever come up.
        traits = {
            "pipeline": pipeline,
            "scheduler": scheduler,
            "rank": rng.choice((1, 2, 2, 3)),
            "epilogue": rng.choice(("cshuffle", "cshuffle", "default")),
            "warp_tile": rng.choice(limits.warp_tiles(CkConfig(*signature))),
            "merged_groups": rng.choice((1, 1, 2, 3, 8)),
            "padding": [rng.random() < 0.7 or (a == "k" and direction != "forward") for a in "mnk"],
        }
        if traits["epilogue"] == "default" and direction != "backward_weight":
            traits["merged_groups"] = 1
        while faults(config := CkConfig(*signature, **traits, **_shape(rng))):
            pass
        yield config


def _shape(rng):
    return {
        "tile": [rng.choice(SIDES) for _ in range(3)],
        "waves": [rng.choice((1, 1, 2, 2, 3, 4, 8)), rng.choice((1, 1, 2, 2, 4)), 1],
        "vector_sizes": [rng.choice((1, 2, 4, 8)) for _ in range(3)],
        "blocks_per_cu": rng.choice((1, 1, 2, 4)),
    }


def workload_for(config):
    """Several tiles along each axis, the last of them partial wherever the config pads."""
    (m, n, k), (pad_m, pad_n, pad_k) = config.tile, config.padding
    a, b, c = config.vector_sizes

    def length(side, padded, *vectors):
        return side + math.lcm(*vectors) * 3 if padded else 2 * side

    channels = length(n, pad_n, b, c), length(k, True, a)
    if config.direction == "forward":
        whole_loops = 2 * k * loop_steps(config)[0]
        channels = length(k, True, a, b) if pad_k else whole_loops, length(n, pad_n, c)
    elif config.direction == "backward_weight" and config.merged_groups == 1:
        channels = channels[0], length(m, pad_m, a)
    elif config.direction == "backward_weight":
        # Only together do the groups fill a vector or a tile.
        in_run, out_run = math.lcm(b, 1 if pad_n else n), math.lcm(a, 1 if pad_m else m)
        runs = (run // math.gcd(run, config.merged_groups) for run in (in_run, out_run))
        channels = math.lcm(next(runs), c), next(runs) * (3 if pad_m else 1)

    axes = slice(3 - config.rank, 3)
    geometry = window(
        (2, 2, 3)[axes], (1, 2, 1)[axes], (1, 1, 2)[axes], (0, 1, 2)[axes], (1, 0, 2)[axes]
    )
    width = m + 3 if pad_m or config.direction == "backward_weight" else m
    image = (2, 3, width * (2 if config.rank == 1 else 1))[axes]
    groups = 2 * config.merged_groups
    epilogue = Epilogue(True, -0.5, 1.5) if config.direction == "forward" else Epilogue()
    totals = (groups * each for each in channels)
    problem = ConvProblem(config.dtype, *totals, groups, geometry, epilogue, config.direction)
    return Workload(problem, 2, image)
