"""Whether a config, CK Tile's or Triton's, can be built, and can run a convolution."""

from ckconv_ort.kernels.ck import applicability
from ckconv_ort.kernels.ck import limits as ck_limits
from ckconv_ort.kernels.ck.config import CkConfig, read_target
from ckconv_ort.kernels.plan.faults import Fault
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import limits as triton_limits
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.ops.problem import ConvProblem
from ckconv_ort.ops.workload import Workload


def faults(config: CkConfig | Tile) -> list[Fault]:
    """All that keeps `config` from being built, each with a fix. Empty if it is valid."""
    if isinstance(config, CkConfig):
        return list(ck_limits.faults(config))
    return list(triton_limits.faults(config))


def why_not(
    config: CkConfig | Tile, problem: ConvProblem | Workload, target: Target | str | None = None
) -> str | None:
    """Why `config` cannot run `problem`, or None if it can. A workload's sizes are checked too.

    A CkConfig names its own target, so only a Triton tile needs `target`.
    """
    if found := faults(config):
        return "; ".join(map(str, found))
    target = None if target is None else read_target(target)
    conv = problem.problem if isinstance(problem, Workload) else problem
    if isinstance(config, Tile):
        if target is None:
            return "a Triton config needs a target"
        return triton_limits.mismatch(config, conv, target)
    if target is not None and target.name != config.target.name:
        return f"it is for {config.target.name}, not {target.name}"
    if reason := applicability.mismatch(config, conv):
        return reason
    return applicability.size_mismatch(config, problem) if isinstance(problem, Workload) else None
