"""The ops of our domain: their problems, and how one is spelled as a node and read back."""

import struct
from collections.abc import Mapping

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.ops.batch_norm import BatchNormGradientProblem, BatchNormProblem
from ckconv_ort.ops.computed import FillProblem, PadByProblem, SliceByProblem
from ckconv_ort.ops.convolution import (
    BiasGradientProblem,
    ConvProblem,
    Direction,
    Epilogue,
    OperandKind,
    Transposition,
)
from ckconv_ort.ops.declaration import (
    MAX_RANK,
    Attributes,
    AttributeValue,
    Dims,
    ImageProblem,
    Problem,
    TensorProblem,
)
from ckconv_ort.ops.dtypes import BYTES, COPIED, FLOATS, FLOATS_BY_NAME, FP8S, QUANTIZED, DType
from ckconv_ort.ops.elementwise import ElementwiseProblem, SlicedElementwiseProblem
from ckconv_ort.ops.expression import Expression, Operator, Quantizing, Step
from ckconv_ort.ops.grid_sampling import GridSampleProblem
from ckconv_ort.ops.indexing import (
    GatherElementsProblem,
    GatherNDProblem,
    GatherProblem,
    IndexedProblem,
    SelectProblem,
)
from ckconv_ort.ops.integers import IntegerCastProblem, RangeProblem
from ckconv_ort.ops.lookup import LookupProblem
from ckconv_ort.ops.matrices import AttentionProblem, MatMulProblem
from ckconv_ort.ops.movement import (
    MAX_CONCAT_INPUTS,
    ConcatProblem,
    ExactReshapeProblem,
    FlattenProblem,
    LayoutProblem,
    PadProblem,
    ReshapeProblem,
    SliceProblem,
    TransposeProblem,
)
from ckconv_ort.ops.normalization import (
    GroupNormProblem,
    LayerNormProblem,
    LocalResponseNormProblem,
    ReduceMeanProblem,
)
from ckconv_ort.ops.pooling import GlobalAverageProblem, PoolKind, PoolProblem
from ckconv_ort.ops.quantized_convolution import QuantizedConvProblem
from ckconv_ort.ops.quantized_elementwise import QuantizedElementwiseProblem
from ckconv_ort.ops.recurrent import GruProblem, LstmProblem
from ckconv_ort.ops.repeating import ExpandProblem, RepeatProblem, TileProblem
from ckconv_ort.ops.requantizing import (
    QuantizedConcatProblem,
    QuantizedGlobalAverageProblem,
    QuantizedPoolProblem,
    Requantizing,
)
from ckconv_ort.ops.resizing import CubicResizeProblem, ResizeProblem
from ckconv_ort.ops.rows import RowReductionProblem
from ckconv_ort.ops.scans import ArgExtremeProblem, CumSumProblem
from ckconv_ort.ops.training import DropoutMaskProblem, MaxPoolGradientProblem, OneHotProblem
from ckconv_ort.ops.windows import AutoPad, Window, to_first_perm, to_last_perm
from ckconv_ort.ops.workload import DYNAMIC, Workload

DOMAIN = "ai.ckconv"
DOMAIN_VERSION = 1

OPS = {name: op for name, (op, _) in Problem.by_op_name.items()}


def base_name(op_type: str) -> str:
    """The op that an alias stands for."""
    base, _, number = op_type.partition("_")
    is_alias = base in OPS and number.isdecimal() and 1 <= int(number) <= OPS[base].aliases
    return base if is_alias else op_type


def encode(problem: Problem) -> tuple[str, Attributes]:
    """The op type and the attributes of the node that computes `problem`."""
    op, values = problem.op, problem.to_attributes()
    written = {
        a.name: a.write(values[a.name]) for a in op.all_attributes if values[a.name] is not None
    }
    # ONNX cannot tell the type of an empty list, so one is left out.
    return op.name, {name: value for name, value in written.items() if value != ()}


def decode(op_type: str, attributes: Mapping[str, object]) -> Problem:
    """The inverse of `encode`, for a node from a file. It refuses what the library refuses."""
    if base_name(op_type) not in OPS:
        raise CkConvError(f"{DOMAIN} has no op {op_type}; a newer ckconv-ort may have written it")
    op, kind = Problem.by_op_name[base_name(op_type)]
    try:
        given = [a for a in op.all_attributes if a.name in attributes or not a.optional]
        values = {a.name: a.read(attributes[a.name]) for a in given}
        problem = kind.from_attributes(op, dict(values))
        problem.check()
        # An attribute that follows from the others must agree with them.
        implied = {"auto_pad": "NOTSET", **encode(problem)[1]}
        for a in given:
            if _spelled(a.write(values[a.name])) != _spelled(implied.get(a.name, ())):
                raise ValueError(f"{a.name} is {attributes[a.name]}, which contradicts the others")
    except KeyError as missing:
        raise CkConvError(f"{op_type} lacks the attribute {missing}") from None
    except ValueError as error:
        raise CkConvError(f"{op_type} has a bad attribute: {error}") from None
    return problem


def signature(problem: Problem) -> str:
    """The key of `problem` in a kernel pack. The library builds the same text from the node."""
    op_type, values = encode(problem)
    names = sorted(a.name for a in problem.op.all_attributes if a.in_signature and a.name in values)
    return ";".join([op_type, *(f"{name}={_spelled(values[name])}" for name in names)])


def _spelled(value: AttributeValue) -> str:
    """A float is spelled as its 32 bits, on which two languages cannot disagree."""
    if isinstance(value, tuple):
        return ",".join(map(_spelled, value))
    return str(int.from_bytes(struct.pack(">f", value)) if isinstance(value, float) else value)
