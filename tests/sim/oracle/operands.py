"""Random registers for an instruction, rich in the values at which arithmetic goes wrong."""

import functools
import zlib

import ml_dtypes
import numpy as np
from sim.oracle.bench import EXEC, SCALARS, SCC, Registers
from sim.oracle.values import FLOATS, ones, width_of

SAMPLES = 1024
VECTOR_REGISTERS = 16
# The first samples hold each pair of edge values, in lanes that are all active.
_EDGES = 24
_ALL_ACTIVE = 768


def _bits(numbers, type_):
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(FLOATS[type_]).view(f"u{width_of(type_) // 8}")


def _edges(type_):
    width = width_of(type_)
    sign = 1 << width - 1
    if type_ not in FLOATS:
        small = [0, 1, 2, 15, 16, 31, 32, 63, 64, 127, 128, 255, 0x7FFF, 0x8000, 1 << 23, 1 << 31]
        return [
            n & ones(width) for n in [*small, sign - 1, sign, sign + 1, -1, -2, -16, -128, -256]
        ]
    mantissa = ml_dtypes.finfo(FLOATS[type_]).nmant
    infinity, half, *others = map(int, _bits([np.inf, 0.5, 1, 2.5, 2.0**mantissa + 1], type_))
    subnormals_and_normals = [0, 1, ones(mantissa), 1 << mantissa, infinity - 1, infinity]
    signed = [*subnormals_and_normals, half - 1, half, *others]
    nans = [infinity | 1 << mantissa - 1, infinity | 1]
    return [*signed, *(sign | bits for bits in signed), *nans]


def _random(type_, random):
    width = width_of(type_)
    anything = random.integers(0, ones(width), SAMPLES, np.uint64, endpoint=True)
    kinds = [anything, random.choice(np.array(_edges(type_), np.uint64), SAMPLES)]
    if type_ in FLOATS:
        scales = 2.0 ** random.integers(-30, 40, SAMPLES)
        kinds += [_bits(random.normal(size=SAMPLES) * scale, type_) for scale in (1, 4, scales)]
        kinds += [_bits(random.integers(-20, 20, SAMPLES) / 2, type_)]
        # Halfway between two values of a 16-bit type, if this one is fp32.
        ties = [1 << 12, 1 << 15] if width == 32 else [1]
        tie = random.choice(np.array(ties, np.uint64), SAMPLES)
        kinds += [kinds[3] & ~(2 * tie - 1) | tie]
    else:
        kinds += [anything >> random.integers(0, width, SAMPLES, np.uint64)]
        kinds += [anything & np.uint64(0x0F0F0F0F0F0F0F0F), anything]  # shifts and byte selectors
    return np.choose(random.integers(len(kinds), size=SAMPLES), [k.astype("u8") for k in kinds])


@functools.cache
def _samples(role, type_):
    """Two registers for each sample, full of elements of that type."""
    random = np.random.default_rng(zlib.crc32(f"{role} {type_}".encode()))
    edges = np.array(_edges(type_), np.uint64)
    pairs = {"S0": np.repeat(edges, _EDGES), "S1": np.tile(edges, _EDGES)}
    elements = np.stack([_random(type_, random) for _ in range(64 // width_of(type_))], axis=1)
    if role in pairs:
        elements[: _EDGES**2, 0] = pairs[role]
    return elements.astype(f"u{width_of(type_) // 8}").view(np.uint32)


@functools.cache
def _background(lanes, scalar):
    random = np.random.default_rng(0)
    waves = SAMPLES if scalar else SAMPLES // lanes
    scalars = random.integers(0, 1 << 32, (waves, SCALARS), np.uint32)
    shape = (waves, lanes, 0 if scalar else VECTOR_REGISTERS)
    scalars[:, SCC] &= 1
    if scalar:
        scalars[:, EXEC : EXEC + 2] = _samples("S1", "u64")
    else:
        scalars[: _ALL_ACTIVE // lanes, EXEC : EXEC + 2] = ones(32)
        scalars[-1, EXEC : EXEC + 2] = 0
    return Registers(scalars, random.integers(0, 1 << 32, shape, np.uint32))


def random_registers(instruction, manual, lanes):
    """A sample is a lane of a vector instruction, or a wave of a scalar one."""
    registers = _background(lanes, instruction.encoding.startswith("S")).copy()
    for operation in instruction.operations:
        types = manual[operation.name].types if operation.name in manual else {}
        for index, role in enumerate(("S0", "S1", "S2", "D0")):
            if not (register := operation.register(role)):
                continue
            type_ = types.get(role, "")
            if "_mix" in operation.name and role != "D0":
                type_ = "f16" if any(operation.flags("op_sel_hi")[index : index + 1]) else "f32"
            if type_ not in FLOATS or width_of(type_) == 8:
                type_ = "u64" if register.count == 2 else "u16" if "16" in type_ else "u32"
            pair, samples = slice(register.number, register.number + 2), _samples(role, type_)
            if register.file == "v":
                registers.vectors[..., pair] = samples.reshape(-1, lanes, 2)
            else:
                registers.scalars[:, pair] = samples[:: SAMPLES // len(registers.scalars)]
    return registers
