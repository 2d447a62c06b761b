"""The GPU architectures that kernels are built for."""

import re
from dataclasses import dataclass
from typing import Literal

from ckconv_ort.errors import CkConvError


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["amd", "nvidia"]
    compute_units: int  # Of a typical card; tile sizes are chosen to fill them.
    wave_size: int
    shared_bytes: int

    @property
    def has_tf32(self) -> bool:
        return self.vendor == "nvidia" or self.name == "gfx942"

    @property
    def is_radeon(self) -> bool:
        return self.vendor == "amd" and self.wave_size == 32


_KIB = 1024
_AMD_TARGETS = {
    target.name: target
    for target in (
        Target("gfx90a", "amd", 104, 64, 64 * _KIB),
        Target("gfx942", "amd", 304, 64, 64 * _KIB),
        Target("gfx950", "amd", 256, 64, 160 * _KIB),
        Target("gfx1100", "amd", 96, 32, 64 * _KIB),
        Target("gfx1201", "amd", 64, 32, 64 * _KIB),
    )
}


def find_target(name: str) -> Target:
    if name in _AMD_TARGETS:
        return _AMD_TARGETS[name]
    if name == "sm_90":
        return Target(name, "nvidia", 132, 32, 227 * _KIB)
    if (match := re.fullmatch(r"sm_(\d{2,3})", name)) and int(match[1]) >= 80:
        return Target(name, "nvidia", 108, 32, 99 * _KIB)
    known = ", ".join(_AMD_TARGETS)
    raise CkConvError(f"no kernels for the target {name!r}: there are {known}, and sm_80 or later")
