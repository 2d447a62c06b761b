"""The launches of dense and grouped convolutions, and of `CkGemm`, as tiled products."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Integer, Launch, Scalar, Variant, three_axes
from ckconv_ort.kernels.plan.sizes import IN_IMAGE, ceil_div
from ckconv_ort.kernels.primitives.arguments import Field
from ckconv_ort.kernels.primitives.conv_geometry import (
    at_any_address,
    batch_splits,
    geometry,
    phase_steps,
    type_name,
)
from ckconv_ort.kernels.primitives.epilogue import PARTIALS, summed_over_batch, with_epilogue
from ckconv_ort.kernels.primitives.kernel import Form, Primitive
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import FLOATS, FP8S, ConvProblem, DType


class Tile(NamedTuple):
    rows: int
    columns: int
    step_bytes: int = 64

    @property
    def needs_vectors(self) -> bool:
        return self.rows * self.columns > SMALL.rows * SMALL.columns

    def form(self, dtype: DType) -> Form:
        return type_name(dtype), *self

    def depth(self, dtype: DType) -> int:
        return self.step_bytes // (DType.fp16 if dtype in FP8S else dtype).size  # As it is staged.


# With few workgroups nothing hides a step's loads, so the small tiles take long steps.
SMALL, _SMALLEST = Tile(64, 64, 128), Tile(64, 32, 128)
_NARROWEST, _NARROW, _TALL, _LARGE = Tile(256, 16), Tile(128, 32), Tile(128, 64), Tile(128, 128)


def _forms(*tiles: Tile, dtypes: tuple[DType, ...] = FLOATS) -> tuple[Form, ...]:
    return tuple(tile.form(dtype) for dtype in dtypes for tile in tiles)


_USUAL = DType.fp16, DType.fp32
_FOR_INFERENCE = _forms(_SMALLEST, _NARROWEST, _TALL, _LARGE, dtypes=_USUAL)
_QUANTIZED = _forms(SMALL, dtypes=(DType.int8, DType.fp8))
_FOR_INFERENCE += _QUANTIZED + _forms(_NARROW, _LARGE, dtypes=(DType.int8,))
FORWARD = Primitive("convolution.h", "ConvForward", _forms(SMALL, _NARROW) + _FOR_INFERENCE)
BACKWARD_DATA = Primitive(
    "convolution.h",
    "ConvBackwardData",
    _forms(SMALL, _NARROW) + _forms(_LARGE, dtypes=_USUAL) + _QUANTIZED,
)
BACKWARD_WEIGHT = Primitive("convolution.h", "ConvBackwardWeight", _forms(SMALL))

_WORKGROUPS_OF_A_UNIT = 2  # So many count as filling it.
_SMALL_WORKGROUPS_OF_A_UNIT = 4  # Then a larger tile takes over.
_LEAST_STEPS_OF_A_SPLIT = 3
_STEPS_OF_A_SECOND_PASS = 6  # About what it costs.
_MOST_SPLITS = 32
_REGISTERS_FOR_LARGE_TILES = 2048  # With fewer, a unit would hold only one workgroup.


def convolution(problem: ConvProblem, target: Target) -> list[Variant]:
    """Every variant has 64-bit offsets."""
    gemm = Gemm(problem)
    first = (_variant(gemm, target, *choice) for choice in [*_choices(gemm, target)][:-1])
    return [*first, general(problem, target)]


def general(problem: ConvProblem, target: Target) -> Variant:
    """The last variant. It loads vectors too, where it finds them aligned."""
    *_, choice = _choices(gemm := Gemm(problem), target)
    return at_any_address(_variant(gemm, target, *choice))


def _choices(gemm: Gemm, target: Target) -> Iterator[tuple[Tile, int, int | None]]:
    """Tiles and splits, each with the most rows that it is for."""
    if gemm.problem.direction == "backward_weight":
        least_rows = _LEAST_STEPS_OF_A_SPLIT * SMALL.depth(gemm.problem.dtype)
        for splits, most in batch_splits(gemm.problem, target, _weight_tiles(gemm), least_rows):
            yield SMALL, splits, most
        return
    filling = _WORKGROUPS_OF_A_UNIT * target.card.compute_units

    def rows_within(workgroups: int, tile: Tile) -> int:
        across = ceil_div(gemm.columns, tile.columns) * gemm.problem.groups * gemm.phases
        return workgroups // across * tile.rows

    small = _tile_for_few_rows(gemm)
    steps, covered = gemm.steps(small.depth(gemm.problem.dtype)), 0
    splits = min(steps // _LEAST_STEPS_OF_A_SPLIT, _MOST_SPLITS)
    while splits > 1 and steps - (length := ceil_div(steps, splits)) >= _STEPS_OF_A_SECOND_PASS:
        splits = ceil_div(steps, length)  # So that none is empty.
        if (rows := rows_within(filling // splits, small)) > covered:
            yield small, splits, (covered := rows)
        splits //= 2
    large = _tile_for_many_rows(gemm, target)
    rows = rows_within(_SMALL_WORKGROUPS_OF_A_UNIT * target.card.compute_units, small)
    if large != small and rows > covered:
        yield small, 1, rows
    yield large, 1, None
    if large.needs_vectors:
        yield small, 1, None


def _tile_for_few_rows(gemm: Gemm) -> Tile:
    forms, dtype = _primitive(gemm).forms, gemm.problem.dtype
    if gemm.columns > _NARROW.columns or _NARROW.form(dtype) not in forms:
        return SMALL
    is_long = gemm.steps(_NARROW.depth(dtype)) > 1
    return _SMALLEST if is_long and _SMALLEST.form(dtype) in forms else _NARROW


def _tile_for_many_rows(gemm: Gemm, target: Target) -> Tile:
    """The widest that computes few more columns than there are."""
    forms, dtype = _primitive(gemm).forms, gemm.problem.dtype
    tiles = [t for t in (_LARGE, _TALL, SMALL, _NARROW, _NARROWEST) if t.form(dtype) in forms]

    tiles = [tile for tile in tiles if gemm.lane_bytes == 16 or not tile.needs_vectors]
    if target.unit_registers < _REGISTERS_FOR_LARGE_TILES:
        tiles = [tile for tile in tiles if tile != _LARGE]

    def cost(tile: Tile) -> int:
        # Loading the rows again costs about as much as 32 more columns.
        return ceil_div(gemm.columns, tile.columns) * (tile.columns + 32)

    return min(tiles, key=cost)


def _primitive(gemm: Gemm) -> Primitive:
    return FORWARD if gemm.problem.direction == "forward" else BACKWARD_DATA


def _shape(gemm: Gemm, splits: int) -> Field:
    return geometry(gemm.problem), gemm.problem.groups, *gemm.channels, splits


def _variant(gemm: Gemm, target: Target, tile: Tile, splits: int, max_rows: int | None) -> Variant:
    if gemm.problem.direction == "backward_weight":
        return replace(_weight_gradient(gemm, target, splits), max_rows=max_rows, wide=True)
    return replace(_over_pixels(gemm, target, tile, splits), max_rows=max_rows, wide=True)


def _over_pixels(gemm: Gemm, target: Target, tile: Tile, splits: int) -> Variant:
    problem = gemm.problem
    grid = gemm.tiles(tile.rows, tile.columns) * (problem.groups * gemm.phases), splits, 1
    fields = [*gemm.factors, _shape(gemm, splits)]
    if problem.direction == "backward_data":
        axes = zip(IN_IMAGE, three_axes(problem.window.strides), strict=True)
        image = tuple(Integer(size.in_tiles(stride)) for size, stride in axes)
        fields += [phase_steps(problem), (1, 1, 1) if problem.is_pointwise else image]

    def launch(epilogue: Field) -> Launch:
        return _primitive(gemm).launch(target, tile.form(problem.dtype), grid, *fields, epilogue)

    return with_epilogue(problem, target, launch, splits)


def _weight_gradient(gemm: Gemm, target: Target, splits: int) -> Variant:
    fields = *gemm.factors, _shape(gemm, splits), PARTIALS, Scalar.piece
    form, grid = SMALL.form(gemm.problem.dtype), (_weight_tiles(gemm), splits, 1)
    launch = BACKWARD_WEIGHT.launch(target, form, grid, *fields)
    return summed_over_batch(gemm.problem, target, launch, gemm.weights, splits)


def _weight_tiles(gemm: Gemm) -> int:
    return gemm.tiles(SMALL.rows, SMALL.columns).factor * gemm.problem.groups
