"""The GPU architectures that kernels are built for. Code asks a record, and never its name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.costs import CDNA2, CDNA3, CDNA4, NVIDIA, RDNA3, RDNA4, Costs

Mnk = tuple[int, int, int]
ONLY_BASE_KERNELS = "without matrix instructions it runs only the base kernels"


@dataclass(frozen=True)
class Card:
    """A typical GPU of a target, by its maker's figures."""

    compute_units: int
    teraflops: float  # Dense, in fp16.
    terabytes_per_second: float


@dataclass(frozen=True, repr=False)
class Target:
    name: str
    card: Card = field(compare=False)  # It guides the choice of kernels, and none depends on it.
    backend: Literal["hip", "cuda"]  # Whose compilers and code objects it takes.
    generation: str  # Of its instruction set, as compilers name it.
    wave_size: int
    shared_bytes: int
    # For each type that its matrix units take, the products that a wave forms; the best first.
    matrix_tiles: Mapping[str, tuple[Mnk, ...]] = field(hash=False)
    most_stages: int  # Of a built-in tile's pipeline of loads.
    # Of a row, in one step of an untuned tile. AMD's pipelines hold two steps in registers.
    step_bytes: int = 128
    # Its compiler starts all loads of an unrolled loop at once, even if their values then spill.
    hoists_loads: bool = False
    shared_banks: int = 32
    has_transposing_reads: bool = False  # Of square tiles from shared memory.
    turns_in_registers: bool = False  # Triton transposes a factor on its way to shared memory.
    operand_copies: int = 1  # Of a matrix instruction's A and B, in the registers of a wave.
    l2_caches: int = 1  # The workgroups of a launch are dealt to them in turn.
    overlaps_kernels: bool = False  # By programmatic dependent launch.
    converts_fp8: bool = False  # Triton has instructions there for the OCP encoding.
    is_integrated: bool = False  # Its GPUs are parts of APUs, and share the host's memory.
    units_per_multiprocessor: int = 1
    unit_threads: int = 2048
    unit_registers: int = 2048  # Each as wide as a wave.
    costs: Costs = field(default=Costs(), compare=False)
    # The target of its whole family, whose code objects it loads too.
    generic: str | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def with_compute_units(self, count: int) -> "Target":
        """A card of the same design and another size."""
        teraflops = self.card.teraflops * count / self.card.compute_units
        return replace(self, card=replace(self.card, compute_units=count, teraflops=teraflops))

    @property
    def family(self) -> str:
        """The target that its base kernels are built for."""
        return self.generic or self.name

    @property
    def members(self) -> tuple[str, ...]:
        """The GPUs of a generic target."""
        return tuple(name for name, target in TARGETS.items() if target.generic == self.name)

    @property
    def has_model_kernels(self) -> bool:
        """Whether kernels can be made for a model. If not, the base kernels run it."""
        return bool(self.matrix_tiles) and not self.members

    @property
    def has_tf32(self) -> bool:
        return "tf32" in self.matrix_tiles

    @property
    def multiprocessors(self) -> int:
        """The card's size as its driver reports it."""
        return self.card.compute_units // self.units_per_multiprocessor


def _for_halves(*tiles: Mnk) -> dict[str, tuple[Mnk, ...]]:
    return {"fp16": tiles, "bf16": tiles}


_KIB = 1024
_MFMA = _for_halves((32, 32, 16), (32, 32, 8), (16, 16, 32), (16, 16, 16), (4, 64, 16), (64, 4, 16))
_MFMA["fp32"] = (16, 16, 16), (16, 16, 4)
_BYTE_MFMA = (32, 32, 16), (16, 16, 32)
_MFMA_90A = _MFMA | {"int8": ((32, 32, 8), (16, 16, 16))}
_MFMA_94 = _MFMA | {"int8": _BYTE_MFMA}
_MFMA_942 = _MFMA_94 | {"tf32": ((32, 32, 4), (16, 16, 8)), "fp8_fnuz": _BYTE_MFMA}
_WMMA = _for_halves((16, 16, 16)) | {"int8": ((16, 16, 16),)}
_MMA = _for_halves((16, 8, 16)) | {"tf32": ((16, 8, 8),), "int8": ((16, 8, 32),)}

_amd = partial(Target, backend="hip", shared_bytes=64 * _KIB, most_stages=2)
_cdna = partial(_amd, generation="gfx9", wave_size=64, matrix_tiles=_MFMA_90A, costs=CDNA2)
_vega = partial(
    _amd, generation="gfx9", wave_size=64, matrix_tiles={}, unit_threads=2560, unit_registers=1024
)
_gfx94 = partial(_cdna, matrix_tiles=_MFMA_94, l2_caches=8, costs=CDNA3, generic="gfx9-4-generic")
_cdna3 = partial(_gfx94, matrix_tiles=_MFMA_942, turns_in_registers=True)
_cdna4 = partial(
    _gfx94,
    matrix_tiles=_MFMA_94 | {"fp8": _BYTE_MFMA},
    shared_bytes=160 * _KIB,
    shared_banks=64,
    has_transposing_reads=True,
    costs=CDNA4,
)
# Its wave has a quarter of the registers of CDNA's, and RDNA 3's holds each operand twice.
_rdna = partial(
    _amd,
    wave_size=32,
    matrix_tiles=_WMMA,
    step_bytes=64,
    hoists_loads=True,
    turns_in_registers=True,
    units_per_multiprocessor=2,
    unit_threads=1024,
)
_rdna2 = partial(_rdna, generation="gfx10", matrix_tiles={}, generic="gfx10-3-generic")
_rdna3 = partial(_rdna, generation="gfx11", operand_copies=2, costs=RDNA3, generic="gfx11-generic")
_rdna4 = partial(
    _rdna,
    generation="gfx12",
    matrix_tiles=_WMMA | {"fp8": ((16, 16, 16),)},
    unit_registers=3072,
    costs=RDNA4,
    generic="gfx12-generic",
)
_nvidia = partial(
    Target,
    backend="cuda",
    generation="sm",
    wave_size=32,
    matrix_tiles=_MMA,
    most_stages=8,
    costs=NVIDIA,
)

# An APU's rate follows from its clock, and its bandwidth from the fastest memory it takes.
TARGETS = {
    target.name: target
    for target in (
        _cdna("gfx90a", Card(104, 181, 1.6)),  # MI210
        _cdna3("gfx942", Card(304, 1307, 5.3)),  # MI300X
        _cdna4("gfx950", Card(256, 2500, 8)),  # MI355X
        _vega("gfx90c", Card(8, 4.1, 0.068), is_integrated=True),  # In a Ryzen 7 5700G
        _rdna2("gfx1030", Card(80, 46, 0.51)),  # RX 6900 XT
        _rdna2("gfx1031", Card(40, 26, 0.38)),  # RX 6700 XT
        _rdna2("gfx1032", Card(32, 21, 0.26)),  # RX 6600 XT
        _rdna2("gfx1033", Card(8, 3.2, 0.088), is_integrated=True),  # In a Steam Deck
        _rdna2("gfx1034", Card(16, 11.5, 0.14)),  # RX 6500 XT
        _rdna2("gfx1035", Card(12, 7.4, 0.1), is_integrated=True),  # 680M
        _rdna2("gfx1036", Card(2, 1.1, 0.083), is_integrated=True),  # In a Ryzen 9 7950X
        _rdna3("gfx1100", Card(96, 123, 0.96), unit_registers=3072),  # RX 7900 XTX
        _rdna3("gfx1101", Card(60, 75, 0.62), unit_registers=3072),  # RX 7800 XT
        _rdna3("gfx1102", Card(32, 43, 0.29)),  # RX 7600
        _rdna3("gfx1103", Card(12, 17, 0.12), is_integrated=True),  # 780M
        _rdna3("gfx1150", Card(16, 24, 0.13), is_integrated=True),  # 890M
        _rdna3("gfx1151", Card(40, 59, 0.26), unit_registers=3072, is_integrated=True),  # 8060S
        _rdna3("gfx1152", Card(8, 12, 0.13), is_integrated=True),  # 860M
        _rdna3("gfx1153", Card(2, 2.9, 0.13), is_integrated=True),  # 820M
        _rdna4("gfx1200", Card(32, 103, 0.32)),  # RX 9060 XT
        _rdna4("gfx1201", Card(64, 195, 0.64)),  # RX 9070 XT
        _nvidia(
            "sm_90",
            Card(132, 989, 4.8),
            shared_bytes=227 * _KIB,
            overlaps_kernels=True,
            converts_fp8=True,
        ),
    )
}

# The AMD targets that CK Tile and Triton make a model's kernels for.
MATRIX_TARGETS = [
    name for name, each in TARGETS.items() if each.backend == "hip" and each.matrix_tiles
]

# Each has only what all of its GPUs have. Its card is one in the middle of the family.
GENERIC_TARGETS = {
    target.name: replace(target, generic=None)
    for target in (
        _gfx94("gfx9-4-generic", TARGETS["gfx942"].card),
        _rdna2("gfx10-3-generic", TARGETS["gfx1031"].card),
        _rdna3("gfx11-generic", TARGETS["gfx1102"].card),
        _rdna4("gfx12-generic", TARGETS["gfx1201"].card),
    )
}


def find_target(name: str) -> Target:
    if target := TARGETS.get(name) or GENERIC_TARGETS.get(name):
        return target
    if (match := re.fullmatch(r"sm_(\d{2,3})", name)) and (version := int(match[1])) >= 80:
        a100 = Card(108, 312, 2.0)
        return _nvidia(
            name,
            a100,
            shared_bytes=99 * _KIB,
            overlaps_kernels=version >= 90,
            converts_fp8=version >= 89,
        )
    known = ", ".join(target.name for target in TARGETS.values() if target.backend == "hip")
    raise CkConvError(f"no kernels for the target {name!r}: there are {known}, and sm_80 or later")
