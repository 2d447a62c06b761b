"""The GPU architectures that kernels are built for."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from ckconv_ort.base.errors import CkConvError


@dataclass(frozen=True)
class Card:
    """A typical GPU of a target, by its maker's figures."""

    compute_units: int
    teraflops: float  # Dense, in fp16.
    terabytes_per_second: float


@dataclass(frozen=True)
class Target:
    name: str
    vendor: Literal["amd", "nvidia"]
    wave_size: int
    shared_bytes: int
    # It guides the choice of kernels, and no kernel depends on it.
    card: Card = field(repr=False, compare=False)

    def with_compute_units(self, count: int) -> "Target":
        """A card of the same design and another size."""
        teraflops = self.card.teraflops * count / self.card.compute_units
        return replace(self, card=replace(self.card, compute_units=count, teraflops=teraflops))

    @property
    def is_timed(self) -> bool:
        """Where the cost model has met no clock, a wide choice would only cost compile time."""
        return self.vendor == "nvidia"

    @property
    def has_tf32(self) -> bool:
        return self.vendor == "nvidia" or self.name == "gfx942"

    @property
    def overlaps_kernels(self) -> bool:
        """Whether it has NVIDIA's programmatic dependent launch."""
        return self.vendor == "nvidia" and int(self.name.removeprefix("sm_")) >= 90

    @property
    def is_radeon(self) -> bool:
        return self.vendor == "amd" and self.wave_size == 32

    @property
    def units_per_multiprocessor(self) -> int:
        return 2 if self.is_radeon else 1

    @property
    def multiprocessors(self) -> int:
        """The card's size as its driver reports it."""
        return self.card.compute_units // self.units_per_multiprocessor


_KIB = 1024
_AMD_TARGETS = {
    target.name: target
    for target in (
        Target("gfx90a", "amd", 64, 64 * _KIB, Card(104, 181, 1.6)),  # MI210
        Target("gfx942", "amd", 64, 64 * _KIB, Card(304, 1307, 5.3)),  # MI300X
        Target("gfx950", "amd", 64, 160 * _KIB, Card(256, 2500, 8)),  # MI355X
        Target("gfx1100", "amd", 32, 64 * _KIB, Card(96, 123, 0.96)),  # RX 7900 XTX
        Target("gfx1201", "amd", 32, 64 * _KIB, Card(64, 195, 0.64)),  # RX 9070 XT
    )
}


def find_target(name: str) -> Target:
    if name in _AMD_TARGETS:
        return _AMD_TARGETS[name]
    if name == "sm_90":
        return Target(name, "nvidia", 32, 227 * _KIB, Card(132, 989, 4.8))  # H200
    if (match := re.fullmatch(r"sm_(\d{2,3})", name)) and int(match[1]) >= 80:
        return Target(name, "nvidia", 32, 99 * _KIB, Card(108, 312, 2.0))  # A100
    known = ", ".join(_AMD_TARGETS)
    raise CkConvError(f"no kernels for the target {name!r}: there are {known}, and sm_80 or later")
