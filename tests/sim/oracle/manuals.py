"""The pseudocode and operand types of AMD's ISA manuals, as tinygrad's wheel carries them."""

import functools
import importlib
import re
from dataclasses import dataclass, replace

from sim.oracle.errata import corrected

from ckconv_ort.kernels.targets import find_target

FAMILIES = {"gfx9": "cdna", "gfx10": "rdna2", "gfx11": "rdna3", "gfx12": "rdna4"}
PUBLISHED = "cdna", "rdna3", "rdna4"
_ROLES = {"src0": "S0", "src1": "S1", "src2": "S2", "dst": "D0"}
# LLVM's name, and the manuals'.
_OTHER_NAMES = {"v_dot2acc_f32_bf16": "v_dot2c_f32_bf16"}
# Parts of RDNA 3's names, and what RDNA 2 has for them.
_OLDER_SPELLINGS = {"_not0_": "n1_", "_not1_": "n2_", "_t_f": "_tru_f"}


@dataclass(frozen=True)
class Entry:
    code: str
    types: dict  # of each operand's elements, by its name in the code
    packed: frozenset  # the operands that hold two elements
    clears_other_half: bool


def family_of(target):
    return FAMILIES[find_target(target).generation]


@functools.cache
def published(family):
    """The ALU instructions of one manual, by name, without our corrections."""
    package = f"tinygrad.runtime.autogen.amd.{family}"
    codes = importlib.import_module(f"{package}.str_pcode").PCODE
    operands = importlib.import_module(f"{package}.operands").OPERANDS
    entries = {}
    for opcode, code in codes.items():
        encoding, name = type(opcode).__name__, re.sub("_e(32|64)$", "", opcode.name.lower())
        if not encoding.startswith(("SOP", "VOP")) or name in entries:
            continue
        formats = {
            _ROLES[field.lstrip("v").replace("ss", "s").replace("sdst", "dst")]: details[0].name
            for field, details in operands.get(opcode, {}).items()
            if re.fullmatch(r"[sv]?(src[012]|dst)", field)
        }
        entries[name] = Entry(
            re.sub(r"\s*//.*", "", code).strip(),
            {role: format_.rsplit("_")[-1].lower() for role, format_ in formats.items()},
            frozenset(role for role, format_ in formats.items() if "PK2" in format_),
            # The manuals' text says this of scalar results, and of what gfx9 inherited.
            clears_other_half=encoding.startswith("SOP")
            or (family == "cdna" and encoding in ("VOP1Op", "VOP2Op")),
        )
    return entries


@functools.cache
def manual(family):
    """Where a family's manual lacks an instruction, another's stands in.

    CDNA's has only the unfused v_mad_mix, where the targets and LLVM have RDNA's v_fma_mix.
    The wheel has neither Vega's manual nor RDNA 2's, so those of their successors serve.
    """
    entries = {}
    for source in (*PUBLISHED, "rdna3" if family == "rdna2" else family):
        entries |= published(source)
    if family == "rdna2":
        for new, old in _OLDER_SPELLINGS.items():
            entries |= {n.replace(new, old): e for n, e in published("rdna3").items() if new in n}
    entries |= {name: entries[other] for name, other in _OTHER_NAMES.items()}
    return {name: corrected(name, entry) for name, entry in entries.items()}


@functools.cache
def manual_for(target):
    """The wheel has CDNA 4's manual. The 8-bit floats of CDNA 3 are the FNUZ kinds."""
    entries = manual(family_of(target))
    if "fp8_fnuz" not in find_target(target).matrix_tiles:
        return entries
    rename = functools.partial(re.compile("fp8|bf8").sub, r"fnuz\g<0>")
    return {
        name: replace(e, code=rename(e.code), types={r: rename(t) for r, t in e.types.items()})
        for name, e in entries.items()
    }
