"""Triton's own choice of layouts and instructions, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from sim.hip import WITH_MATRICES, DeviceArray, Module, counters, wave_size
from triton.backends.compiler import GPUTarget

TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
BYTES = {"i8": np.int8, "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e4b8": ml_dtypes.float8_e4m3fnuz}
NULL = np.uint64(0)


@triton.jit
def product(out, a, b, depth: tl.constexpr):
    i = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, depth, 32):
        k = start + tl.arange(0, 32)
        left = tl.load(a + i[:, None] * depth + k, k[None, :] < depth, other=0)
        right = tl.load(b + k[:, None] * 64 + i, k[:, None] < depth, other=0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(out + i[:, None] * 64 + i, total)


@triton.jit
def byte_product(out, a, b, depth: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, depth)
    total = tl.dot(tl.load(a + i[:, None] * depth + k), tl.load(b + k[:, None] * 64 + i))
    tl.store(out + i[:, None] * 64 + i, total)


@triton.jit
def convert(out, x, width: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty))


@triton.jit
def row_functions(out, x, width: tl.constexpr):
    i = tl.arange(0, 512)
    at, inside = tl.program_id(0) * width + i, i < width
    row = tl.load(x + at, inside, other=0).to(tl.float32)
    powers = tl.where(inside, tl.exp(row - tl.max(row)), 0)
    centred = tl.where(inside, row - tl.sum(row) / width, 0)
    normalised = centred * tl.rsqrt(tl.sum(centred * centred) / width)
    tl.store(out + 4 * at, powers / tl.sum(powers), inside)
    tl.store(out + 4 * at + 1, normalised, inside)
    tl.store(out + 4 * at + 2, row * tl.sigmoid(row) + tl.sin(row), inside)
    tl.store(out + 4 * at + 3, tl.cumsum(row), inside)


@triton.jit
def sum_rows(out, x, width: tl.constexpr):
    i = tl.arange(0, width)
    tl.atomic_add(out + i, tl.load(x + tl.program_id(0) * width + i), sem="relaxed")


def launch(function, target, arrays, size, programs=1, **options):
    """Compiles for the arrays' types, runs, and returns the first array."""
    *pointers, constant = function.arg_names
    names = {np.dtype(numpy_type): name for name, numpy_type in (TYPES | BYTES).items()}
    signature = {p: f"*{names[array.dtype]}" for p, array in zip(pointers, arrays, strict=True)}
    hints = {(i,): [["tt.divisibility", 16], ["tt.pointer_range", 32]] for i in range(len(arrays))}
    source = triton.compiler.ASTSource(
        function, signature | {constant: "constexpr"}, {constant: size}, hints
    )
    options |= {"num_warps": 4, "enable_fp_fusion": True}
    compiled = triton.compile(source, GPUTarget("hip", target, wave_size(target)), options)
    on_device = [DeviceArray.of(array) for array in arrays]
    threads = 4 * wave_size(target)
    sizes = {"grid": (programs,), "block": (threads,), "lds": compiled.metadata.shared}
    Module(compiled.kernel).launch(compiled.metadata.name, *on_device, NULL, NULL, **sizes)
    return on_device[0].read()


@pytest.mark.parametrize(("dtype", "tile"), [("fp32", 32), ("fp16", 16), ("bf16", 32)])
@pytest.mark.parametrize("target", WITH_MATRICES, indirect=True)
def test_matrix_product(dtype, tile, target):
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 10, shape) for shape in ((64, 112), (112, 64)))
    arrays = [np.full((64, 64), np.nan, np.float32), a.astype(TYPES[dtype]), b.astype(TYPES[dtype])]
    before = counters()
    is_instinct = wave_size(target) == 64
    options = {"matrix_instr_nonkdim": tile} if is_instinct else {}
    out = launch(product, target, arrays, 112, num_stages=2, **options)
    np.testing.assert_array_equal(out, a @ b)
    assert ((counters() - before)[1] > 0) == (is_instinct or dtype != "fp32")


@pytest.mark.parametrize(
    ("target", "dtype", "tile"),
    [
        ("gfx90a", "i8", 32),
        ("gfx942", "fp8e4b8", 16),
        ("gfx950", "i8", 16),
        ("gfx950", "fp8e4nv", 32),
        ("gfx1100", "i8", 0),
        ("gfx1201", "fp8e4nv", 0),
    ],
    indirect=["target"],
)
def test_product_of_bytes(target, dtype, tile):
    """On gfx950, B comes through transposing reads."""
    random, limit = np.random.default_rng(0), 128 if dtype == "i8" else 16
    a, b = (random.integers(-limit, limit, shape) for shape in ((64, 128), (128, 64)))
    arrays = [np.full((64, 64), np.nan, np.float32), a.astype(BYTES[dtype]), b.astype(BYTES[dtype])]
    before = counters()
    out = launch(byte_product, target, arrays, 128, matrix_instr_nonkdim=tile)
    np.testing.assert_array_equal(out, a @ b)
    assert (counters() - before)[1] > 0


@pytest.mark.parametrize(
    ("target", "name"), [("gfx942", "fp8e4b8"), ("gfx950", "fp8e4nv")], indirect=["target"]
)
def test_conversions_to_fp8_saturate(target, name):
    """Triton asks that of the hardware, by a mode bit."""
    dtype = BYTES[name]
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    largest = float(ml_dtypes.finfo(dtype).max)
    out = launch(convert, target, [np.zeros(halves.size, dtype), halves], 1024, 64)
    with np.errstate(invalid="ignore"):
        expected = halves.clip(-largest, largest).astype(dtype)
    np.testing.assert_array_equal(out.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("target", WITH_MATRICES, indirect=True)
def test_reductions_scans_and_activations(target):
    x = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float16)
    out = launch(row_functions, target, [np.full((3, 500, 4), np.nan, np.float32), x], 500, 3)
    x = x.astype(np.float64)
    expected = [
        np.exp(x) / np.exp(x).sum(1, keepdims=True),
        (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
        x / (1 + np.exp(-x)) + np.sin(x),
        x.cumsum(1),
    ]
    for actual, wanted in zip(np.moveaxis(out, -1, 0), expected, strict=True):
        assert np.linalg.norm(actual - wanted) < 1e-6 * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("target", ["gfx942", "gfx1100", "gfx1201"], indirect=True)
def test_atomic_sums(dtype, target):
    x = np.random.default_rng(0).integers(-9, 10, (8, 512))
    arrays = [np.zeros(512, TYPES[dtype]), x.astype(TYPES[dtype])]
    np.testing.assert_array_equal(launch(sum_rows, target, arrays, 512, 8), x.sum(0))
