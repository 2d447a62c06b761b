"""Plans the launches of a quantized product."""

from dataclasses import replace

from ckconv_ort.kernels.ck import plan
from ckconv_ort.kernels.ck.applicability import widened
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.packed_filters import PackedFilters
from ckconv_ort.kernels.ck.quantized_instance import QuantizedInstance
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Launch, Variant, scratch_of
from ckconv_ort.kernels.plan.splitting import Schedule, row_sums
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.ops import DType, QuantizedConvProblem


def schedule(problem: QuantizedConvProblem, config: CkConfig, launch: Launcher) -> Schedule:
    gemm, wider, epilogue = Gemm(problem), Gemm(widened(problem, config)), problem.epilogue
    filters = PackedFilters(gemm, config.merged_groups, pads_stem=wider != gemm)
    instance = QuantizedInstance(
        config,
        expression=epilogue.expression,
        operands=len(epilogue.operands),
        pads_stem=filters.pads_stem,
        result=problem.out_dtype,
        operand_types=tuple(zip(epilogue.operands, problem.operand_dtypes, strict=True)),
        has_weight_zero_points=problem.has_weight_zero_points,
    )
    (x, w), (bias, residual, result, *operands) = gemm.factors, gemm.epilogue
    # The fields of Quantization.
    quantization = (
        *(*gemm.quantization, replace(w.packed, present=filters.size > 0)),
        *(filters.sums_offset, filters.pitch, int(x.dtype is DType.uint8)),
    )

    def product(splits: int) -> Launch:
        results = bias, residual, result, scratch_of(problem, splits > 1)
        # A stem's X is aligned only as far as its own channels are.
        geometry = plan.conv_arguments(wider, config, splits, results)[2:]
        arguments = x, w.packed if filters.copy_bytes else w, *geometry, *quantization, *operands
        kernel = plan.for_splits(instance, wider, splits)
        return Launch(kernel, plan.grid_for(wider, config, splits), arguments)

    tiling = replace(plan.tiling_of(wider, config, product), totals=gemm.totals)
    plain = row_sums(problem, tiling, launch)

    def variant(splits: int) -> Variant:
        unprepared = plain.launches(splits)
        launches = filters.launch(config.target), *unprepared.launches
        return replace(unprepared, launches=launches, packed_bytes=filters.size)

    return replace(plain, launches=variant) if filters.size else plain
