"""What the pseudocode makes of an instruction's registers, and how the simulator's differ."""

import re

import numpy as np
from sim.oracle.bench import EXEC, SCC, VCC
from sim.oracle.encodings import ROLES, Register
from sim.oracle.errata import APPROXIMATE, UNSPECIFIED
from sim.oracle.interpreter import execute
from sim.oracle.values import FLOATS, Value, flag, join, ones, width_of

_SOURCES = ("S0", "S1", "S2")


def _read(registers, register):
    if register.file == "v":
        dwords = registers.vectors[..., register.number : register.number + register.count]
    else:
        dwords = registers.scalars[:, None, register.number : register.number + register.count]
    whole = np.ascontiguousarray(dwords).view(f"u{4 * register.count}")[..., 0]
    return Value(whole.astype(np.uint64), "u64")


def _write(registers, register, bits, active):
    for i in range(register.count):
        dword = (bits >> 32 * i & ones(32)).astype(np.uint32)
        if register.file == "v":
            np.copyto(registers.vectors[..., register.number + i], dword, where=active)
        else:
            registers.scalars[:, register.number + i] = dword[:, 0]


def _swap_halves(value):
    return join([value.field(0, 16), value.field(16, 16)]).to("u64")


def _number(flags):
    return Value.of(sum(bit << i for i, bit in enumerate(flags)), "u32")


class _Binding:
    """Ties the names in an operation's pseudocode to registers."""

    def __init__(self, instruction, operation, entry, lanes):
        self._encoding, self._operation, self._entry = instruction.encoding, operation, entry
        self._lanes = np.arange(lanes)[None].astype(np.uint64)
        vcc, exec_ = (Register("s", number, lanes // 32) for number in (VCC, EXEC))
        named = {role: operation.register(role) for role in (*_SOURCES, "D0")}
        named |= {"EXEC": exec_, "EXEC_LO": Register("s", EXEC), "SCC": Register("s", SCC)}
        if self._encoding == "VOPC":
            named["D0"] = vcc
        if "cmpk" in operation.name:
            named["S0"] = named["D0"]
        # The text leaves out the bits of absent sources, and spells some as byte_sel.
        is_long, first = self._encoding.startswith("VOP3"), named["S0"]
        selects = instruction.bits >> 11 & 15 if is_long else bool(first and first.high)
        self._op_sel = Value.of(selects, "u32")
        # The long encoding names the masks that the short one has in VCC.
        third, carry = named["S2"], operation.register("carry") or vcc
        self._read_from = named | {
            "VCC": third if third and third.file == "s" else vcc,
            "D1": carry,
        }
        self.written_to = named | {"VCC": carry, "D1": carry}

    def _is_high(self, role):
        """Whether the operand is the high half of its register."""
        if role not in (*_SOURCES, "D0") or re.search("OPSEL|VGPR", self._entry.code):
            return False
        selects = self._operation.flags("op_sel") if self._encoding == "VOP3" else []
        chosen = selects[-1:] if role == "D0" else selects[_SOURCES.index(role) :][:1]
        return self._read_from[role].high or any(chosen)

    def _source(self, role, value):
        """Applies the modifiers, which the manuals describe in words."""
        index, register = _SOURCES.index(role), self._read_from[role]
        type_ = self._entry.types.get(role, "b32")
        low, high, negate_low, negate_high = (
            (self._operation.flags(name) or [name == "op_sel_hi"] * 3)[index]
            if self._encoding == "VOP3P"
            else False
            for name in ("op_sel", "op_sel_hi", "neg_lo", "neg_hi")
        )
        width = width_of(type_) if type_ in FLOATS or "16" in type_ else 32 * register.count
        # LLVM folds the negation of a pair into one `neg`, so that is of both halves.
        sign = 0x80008000 if role in self._entry.packed else 1 << width - 1
        if "_mix" in self._operation.name:
            is_half = any(self._operation.flags("op_sel_hi")[index : index + 1])
            sign = 0x80008000 if is_half else 0x80000000
        elif self._encoding == "VOP3P" and not re.search("OPSEL|NEG", self._entry.code):
            if role in self._entry.packed:
                width = 16 * register.count
                value = join([value.field(width * half, width) for half in (high, low)])
                value = Value(value.bits ^ negate_high << 2 * width - 1, "u64")
            value = Value(value.bits ^ negate_low << width - 1, "u64")
        if register.absolute or register.negated:
            bits = value.bits & ones(64) - sign * register.absolute ^ sign * register.negated
            value = Value(bits, "u64")
        return value

    def inputs(self, registers):
        operation, code, lanes = self._operation, self._entry.code, self._lanes.size
        inputs = {}
        for name, register in self._read_from.items():
            if register and (name in code or (name in _SOURCES and "S[" in code)):
                value = _read(registers, register)
                value = _swap_halves(value) if self._is_high(name) else value
                inputs[name] = self._source(name, value) if name in _SOURCES else value
        constant = Value.of(operation.constant, "u32")
        # A constant is the first source that is no register.
        inputs.setdefault("S1" if self._read_from["S0"] else "S0", constant)
        is_half = "16" in self._entry.types.get("D0", "") and "D0" not in self._entry.packed
        is_half |= "D0.b16" in code
        if "D0" in inputs and is_half and self._entry.clears_other_half:
            inputs["D0"] = inputs["D0"].field(0, 16).to("u64")
        if "VGPR" in code:
            inputs["VGPR"] = {
                (lane, number): Value(registers.vectors[:, [lane], number].astype(np.uint64), "u32")
                for lane in range(lanes)
                for number in ROLES.values()
            }
        return inputs | {
            "S": {(i,): inputs.get(role) for i, role in enumerate(_SOURCES)},
            "SIMM16": constant,
            "SIMM32": constant,
            "INST.NEG": constant.field(0, 3),
            "INST.ABS": constant.field(3, 3),
            "INST.OMOD": constant.field(6, 2),
            "OPSEL": self._op_sel,
            "OPSEL_HI": _number(operation.flags("op_sel_hi")),
            "NEG": _number(operation.flags("neg_lo")),
            "SRC0": Value.of(ROLES["S0"], "u32"),
            "SRC1": Value.of(ROLES["S1"], "u32"),
            "VDST": Value.of(ROLES["D0"], "u32"),
            "laneId": Value(self._lanes, "u32"),
            "WAVE32": flag(lanes == 32),
            "WAVE64": flag(lanes == 64),
        }

    def store(self, outputs, before, after):
        exec_ = _read(before, self._read_from["EXEC"])
        active = exec_.field(self._lanes, 1).truth
        for name, value in outputs.items():
            if name == "VGPR":
                for (lane, number), element in value.items():
                    after.vectors[:, lane, number] = element.bits[:, 0]
            if not (register := self.written_to.get(name)):
                continue
            if name == "D1":
                value = Value(value.field(0, 1).bits << self._lanes, "u64")
            if name == "D1" or f"{name}.u64[laneId]" in self._entry.code:
                # Each lane has set its own bit. That of an inactive lane is zero.
                own = value.bits & 1 << self._lanes & exec_.bits
                value = Value(own.sum(axis=1, keepdims=True), "u64")
            value = _swap_halves(value) if self._is_high(name) else value
            _write(after, register, value.bits, active)


def _forgive(expected, actual, register, type_, name):
    """Takes over those of the simulator's floats that are as right as the expected ones."""
    span = slice(register.number, register.number + register.count)
    theirs, ours = (r.vectors if register.file == "v" else r.scalars for r in (expected, actual))
    unsigned = f"u{width_of(type_) // 8}"
    wanted, got = (np.array(dwords[..., span]).view(unsigned) for dwords in (theirs, ours))
    with np.errstate(all="ignore"):
        a, b = (bits.view(FLOATS[type_]).astype(np.float64) for bits in (wanted, got))
        alike = np.isnan(a) & np.isnan(b)  # The payload is free.
        for pattern, (ulps, absolute) in APPROXIMATE.items():
            if re.fullmatch(pattern, name):
                steps = np.maximum(wanted, got) - np.minimum(wanted, got)
                alike |= (steps <= ulps) & np.isfinite(a) & np.isfinite(b) | (abs(a - b) < absolute)
    theirs[..., span] = np.where(alike, got, wanted).view(np.uint32)


def disagreement(instruction, manual, before, actual):
    """Describes the first register that the simulator has wrong, or gives None."""
    lanes = before.vectors.shape[1]
    expected, unspecified = before.copy(), np.zeros(before.vectors.shape[:2], bool)
    for operation in instruction.operations:
        entry = manual[operation.name]
        binding = _Binding(instruction, operation, entry, lanes)
        outputs = execute(entry.code, binding.inputs(before), manual)
        unspecified |= outputs.pop(UNSPECIFIED, flag(False)).truth
        binding.store(outputs, before, expected)
        if entry.types.get("D0") in FLOATS and (result := operation.register("D0")):
            _forgive(expected, actual, result, entry.types["D0"], operation.name)
    assert unspecified.mean() < 0.7, "an erratum leaves too little to check"

    vectors = (expected.vectors != actual.vectors) & ~unspecified[..., None]
    scalars = (expected.scalars != actual.scalars) & ~unspecified.any(axis=1, keepdims=True)
    if vectors.any():
        wave, lane, number = np.argwhere(vectors)[0]
        name = f"v{number}"
        got, wanted = (r.vectors[wave, lane, number] for r in (actual, expected))
    elif scalars.any():
        wave, number = np.argwhere(scalars)[0]
        name = {VCC: "VCC", EXEC: "EXEC", SCC: "SCC"}.get(number, f"s{number}")
        got, wanted = (int(r.scalars[wave, number]) for r in (actual, expected))
        lane = ((got ^ wanted).bit_length() - 1 + 32 * (number % 2)) % lanes  # if it is a mask
    else:
        return None
    operands = ", ".join(
        f"{r.file}{r.number} = {_read(before, r).bits[wave, lane if r.file == 'v' else 0]:#x}"
        for operation in instruction.operations
        for r in operation.registers
    )
    return f"{instruction.text}: {name} is {got:#x}, not {wanted:#x}, in lane {lane} of {operands}"
