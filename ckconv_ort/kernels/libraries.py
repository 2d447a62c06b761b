"""The kernel libraries, and the calls that take a config of any of them."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.ck.config import CkConfig, read_target, spell
from ckconv_ort.kernels.ck.library import CkTile
from ckconv_ort.kernels.plan.faults import Fault
from ckconv_ort.kernels.plan.library import KernelLibrary
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.library import Triton
from ckconv_ort.ops import ConvProblem
from ckconv_ort.ops.workload import Workload

# A problem goes to the first that offers a config for it.
LIBRARIES: tuple[KernelLibrary[Any], ...] = (CkTile(), Triton())
KernelConfig = CkConfig | Tile
_Config = TypeVar("_Config", bound=KernelConfig)


def library_of(config: KernelConfig) -> KernelLibrary[Any]:
    for library in LIBRARIES:
        if isinstance(config, library.config_type):
            return library
    raise CkConvError(f"{config!r:.60} is neither a CkConfig nor a TritonConfig")


def name_of(config: KernelConfig) -> str:
    """Returns a name for `config` that no other config has."""
    return library_of(config).name_of(config)


def to_json(config: KernelConfig) -> dict[str, Any]:
    return library_of(config).to_json(config)


def from_json(entry: object) -> KernelConfig:
    """The config as it is written, which may not be a valid one. Its name is not read."""
    # CK's form has no key that marks it, so it is tried last.
    config: KernelConfig = next(filter(None, (each.from_json(entry) for each in LIBRARIES[::-1])))
    return config


def own_target(config: KernelConfig) -> Target | None:
    """None if it serves any."""
    return library_of(config).target_of(config)


def faults(config: KernelConfig) -> list[Fault]:
    """All that keeps `config` from being built, each with a fix. Empty if it is valid."""
    return list(library_of(config).faults(config))


def why_not(
    config: KernelConfig, problem: ConvProblem | Workload, target: Target | str | None = None
) -> str | None:
    """Why `config` cannot run `problem`, or None if it can. A workload's sizes are checked too.

    A CkConfig names its own target, so only a Triton tile needs `target`.
    """
    if found := faults(config):
        return "; ".join(map(str, found))
    library, gpu = library_of(config), own_target(config) if target is None else read_target(target)
    if gpu is None:
        return f"a {library.name} config needs a target"
    return target_mismatch(config, gpu) or library.mismatch(config, problem, gpu)


def target_mismatch(config: KernelConfig, target: Target) -> str | None:
    own = own_target(config) or target
    return None if own.name == target.name else f"it is for {own.name}, not {target.name}"


@dataclass(frozen=True)
class Correction(Generic[_Config]):
    original: _Config
    config: _Config

    @property
    def changes(self) -> dict[str, tuple[Any, Any]]:
        """The old and the new value of each field that changed."""
        old, new = vars(self.original), vars(self.config)
        return {field: (old[field], new[field]) for field in old if old[field] != new[field]}

    def __str__(self) -> str:
        changes = (f"{f} {spell(old)} -> {spell(new)}" for f, (old, new) in self.changes.items())
        return "; ".join(changes) or "nothing changed"


def nearest_valid(config: _Config) -> Correction[_Config]:
    """Changes the fewest fields, by the smallest factors. Target, direction and type are kept.

    Returns:
        A correction, with the new `config` and its `changes`.

    Raises:
        CkConvError: No valid config is near.
    """
    nearest = library_of(config).nearest_valid(config) if faults(config) else config
    return Correction(config, nearest)
