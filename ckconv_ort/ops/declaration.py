"""What an op is declared with: a `Problem` class, whose `ops` list its attributes and operands.

Encoding, validation and the fallback functions follow from that. So do the library's table and the
reference page, which scripts/generate_op_tables.py writes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ckconv_ort.ops.bodies import Value
from ckconv_ort.ops.dtypes import FLOATS, DType

Dims = tuple[int, ...]
AttributeValue = int | float | str | Dims | tuple[float, ...]
Attributes = dict[str, AttributeValue]

MAX_RANK = 6
LARGEST = 2**31 - 1  # So that the product of any two sizes fits in 64 bits.
LARGEST_FLOAT = (2 - 2**-23) * 2**127


def require(holds: object, need: str) -> None:
    """For `Problem.check`."""
    if not holds:
        raise ValueError(f"it needs {need}")


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: type = int  # Of one value: int, bool, float, str or an IntEnum.
    bounds: tuple[float, float] | None = (1, LARGEST)  # Of an int or float. Only None admits NaN.
    length: tuple[int, int] | None = None  # The least and the most values, if it is a list.
    choices: tuple[str, ...] = ()  # Of a str.
    dtypes: tuple[DType, ...] = FLOATS  # Of a DType.
    optional: bool = False
    in_signature: bool = True  # Whether a kernel is built for its value.

    def write(self, value: Any) -> AttributeValue:  # noqa: ANN401
        plain: type = self.kind if self.kind in (float, str) else int
        result: AttributeValue = tuple(map(plain, value)) if self.length else plain(value)
        return result

    @property
    def onnx_type(self) -> str:
        return {float: "float", str: "string"}.get(self.kind, "int") + "s" * bool(self.length)

    def read(self, value: object) -> object:
        """`value` as this kind. Nothing else from a file may reach a kernel's source."""
        if self.length is None:
            return self._read_one(value)
        least, most = self.length
        if not isinstance(value, tuple | list) or not least <= len(value) <= most:
            raise ValueError(f"{self.name} is not a list of {least} to {most} values")
        return tuple(map(self._read_one, value))

    def _read_one(self, value: Any) -> object:  # noqa: ANN401
        if self.kind is str:
            allowed, fits = " or ".join(self.choices), value in self.choices
        elif type(value) is not (float if self.kind is float else int):
            allowed, fits = "a float" if self.kind is float else "an integer", False
        elif self.kind in (int, float):
            least, most = self.bounds or (value, value)
            allowed, fits = f"{least} to {most}", not self.bounds or least <= value <= most
        else:
            allowed, fits = f"one of {self.codes}", value in self.codes
        if not fits:
            raise ValueError(f"{self.name} holds {value!r}, not {allowed}")
        return self.kind(value)

    @property
    def codes(self) -> list[int]:
        """The values of a bool or an IntEnum."""
        members: Any = self.dtypes if self.kind is DType else self.kind
        return [0, 1] if self.kind is bool else list(map(int, members))


@dataclass(frozen=True)
class Operand:
    """An input or an output."""

    name: str  # In the fallback function.
    type: DType | str = "dtype"  # Or the attribute that holds one.
    batched: bool = False  # Its first axis counts images, each of which can run by itself.
    on_host: bool = False  # Sizes and the like, which a kernel gets only as arguments.


CHANNELS = Attribute("channels")
SHAPE = Attribute("shape", bounds=(-1, LARGEST), length=(1, MAX_RANK))
TENSOR, RESULT = Operand("X"), Operand("Y")
IMAGES, RESULT_IMAGES = Operand("X", batched=True), Operand("Y", batched=True)


@dataclass(frozen=True)
class Op:
    name: str
    summary: str  # What it computes, for the reference page.
    attributes: tuple[Attribute, ...] = ()  # Beside `dtype`, which all have.
    inputs: tuple[Operand, ...] = (TENSOR,)  # Those that every node has.
    outputs: tuple[Operand, ...] = (RESULT,)
    aliases: int = 0  # If its function depends on more than attributes: `name_1` to `name_N`.
    form: tuple[str, ...] = ()  # The attributes, beside an expression, that its function follows.
    is_view: bool = False  # The output holds the first input's bytes, and may share its memory.
    zeros_if_empty: bool = False  # An empty first input gives zeros, ahead of any epilogue.
    overwrites: int | None = None  # The input whose memory the output may take, on the CPU.
    dtypes: tuple[DType, ...] = FLOATS  # Those that `dtype` may hold.
    has_cpu_kernel: bool = True  # If not, the runtime's own kernels run its fallback there.
    has_gpu_kernel: bool = True
    follows_scalars: bool = False  # Its function also depends on its problem's `scalars`.

    @property
    def all_attributes(self) -> tuple[Attribute, ...]:
        return Attribute("dtype", DType, dtypes=self.dtypes), *self.attributes


class Problem:
    """What a node computes, apart from any graph or device. Subclasses are frozen dataclasses."""

    by_op_name: ClassVar[dict[str, tuple[Op, type["Problem"]]]] = {}
    ops: ClassVar[tuple[Op, ...]] = ()
    dtype: DType

    def __init_subclass__(cls) -> None:
        cls.by_op_name.update({op.name: (op, cls) for op in vars(cls).get("ops", ())})

    @property
    def op(self) -> Op:
        """The one of `ops` that computes this problem."""
        return self.ops[0]

    @property
    def precision(self) -> DType:
        """The type whose tolerances hold for its result."""
        return self.dtype

    @property
    def scalars(self) -> Dims:
        """The operands of its expression that have one element, if the op `follows_scalars`."""
        return ()

    def to_attributes(self) -> Mapping[str, object]:
        """By default an attribute is the field of its name. None and () are left out."""
        return vars(self)

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        """The inverse of `to_attributes`. Each value is within its bounds."""
        return cls(**values)

    def check(self) -> None:
        """Raises ValueError if the attributes contradict each other."""

    def further_inputs(self) -> list[Operand]:
        """Those that follow the op's own, and depend on the attributes."""
        return []

    def output_shapes(self, *inputs: Dims) -> list[Dims]:
        """For the shapes of inputs that fit. An input on the host is given by its values."""
        return [inputs[0]]

    def fallback(self, opset: int) -> list[Value]:
        """Each output in standard ops. All nodes of one name share the function."""
        raise NotImplementedError

    def fallback_attributes(self) -> Attributes:
        """Those that the fallback alone reads. () is left out."""
        return {}

    @property
    def inputs(self) -> list[Operand]:
        """Each with its element type."""
        return [*map(self._typed, (*self.op.inputs, *self.further_inputs()))]

    @property
    def outputs(self) -> list[Operand]:
        return [*map(self._typed, self.op.outputs)]

    def _typed(self, operand: Operand) -> Operand:
        if isinstance(operand.type, str):
            return replace(operand, type=getattr(self, operand.type))
        return operand


class ImageProblem(Problem):
    """On a batch of channels-last images of any size."""


class TensorProblem(Problem):
    """On a dense tensor of any layout.

    A `shape` has -1 for a size that may change. Kernels are built for the other sizes, and the
    library checks those on every run.
    """


class ManyInputsProblem(TensorProblem):
    """The attribute `shapes` joins those of all inputs, each of `rank` sizes."""

    shapes: tuple[Dims, ...]

    @staticmethod
    def shape_attributes(least_inputs: int, most_inputs: int) -> tuple[Attribute, ...]:
        shapes = replace(SHAPE, name="shapes", length=(least_inputs, most_inputs * MAX_RANK))
        return Attribute("rank", bounds=(1, MAX_RANK)), shapes

    def to_attributes(self) -> Mapping[str, object]:
        return vars(self) | {"rank": len(self.shapes[0]), "shapes": sum(self.shapes, ())}

    @classmethod
    def from_attributes(cls, op: Op, values: dict[str, Any]) -> Self:
        rank, sizes = values.pop("rank"), values.pop("shapes")
        require(len(sizes) % rank == 0, f"shapes of the rank {rank}")
        shapes = tuple(sizes[start : start + rank] for start in range(0, len(sizes), rank))
        return cls(**values | {"shapes": shapes})
