"""The public `optimize`: the passes and, given sample inputs, the search for nodes' types."""

from collections.abc import Iterable, Iterator, Mapping

from ckconv_ort.base.errors import CkConvError, naming_memory_faults
from ckconv_ort.model import ModelSource
from ckconv_ort.model.inputs import Samples
from ckconv_ort.passes import optimizer


@naming_memory_faults()
def optimize(
    model: ModelSource,
    dtype: str | None = None,
    *,
    include: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
    strict: bool = False,
    node_dtypes: Mapping[str, str] | None = None,
    inputs: Samples | None = None,
    tolerance: float | None = None,
) -> optimizer.OptimizeResult:
    """Replaces a model's convolutions, and the nodes around them, with our ops.

    Args:
        model: A path, bytes or a ModelProto. It is left untouched.
        dtype: "fp32", "tf32", "fp16" or "bf16"; by default the model's own type. The model's
            inputs and outputs keep their types.
        include: The names of the only convolutions to replace.
        exclude: The names of nodes of any kind that stay. It wins over `include`.
        strict: Whether it is an error to leave any other convolution.
        node_dtypes: Types for single nodes, by their names or by glob patterns. A name wins over
            a pattern, and a later pattern over an earlier one.
        inputs: Sample inputs: a feed, a .npz file, or a list of those. The model then runs on the
            CPU, to find the nodes that need a wider type than a `dtype` of "fp16" or "bf16".
        tolerance: The relative L2 error that each output may have against the stock runtime, with
            `inputs`. By default 1e-2 in fp16, and 8e-2 in bf16.

    Returns:
        The new model and its report, whose `precision` holds what the search found. If nothing
        can be replaced, the model is unchanged.

    Raises:
        CkConvError: The model is malformed, a name or a type is unknown, the samples do not fit,
            `strict` fails, or no choice of types meets the tolerance.
    """
    if inputs is None:
        if tolerance is not None:
            raise CkConvError("a tolerance needs sample inputs to measure it on")
        return optimizer.optimize(
            model, dtype, include=include, exclude=exclude, strict=strict, node_dtypes=node_dtypes
        )
    # Only the search needs the runtime.
    from ckconv_ort.tools.precision import Request, optimize_within

    request = Request(dtype, _kept(include), _kept(exclude), strict, node_dtypes)
    return optimize_within(model, request, inputs, tolerance)


def _kept(names: Iterable[str] | None) -> Iterable[str] | None:
    """The search reads them many times."""
    return list(names) if isinstance(names, Iterator) else names
