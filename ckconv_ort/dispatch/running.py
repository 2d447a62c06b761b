"""Runs one convolution on NumPy arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.dispatch import choosing
from ckconv_ort.dispatch.measuring import Figures, Runs, time_figures
from ckconv_ort.dispatch.parameters import with_parameters
from ckconv_ort.dispatch.tensors import input_types, output_type
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.libraries import KernelConfig
from ckconv_ort.ops import Workload
from ckconv_ort.ops.layouts import AxisOrder
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.runtime.workbench import Array


@dataclass(frozen=True, kw_only=True)
class RunResult(Figures):
    output: Array = field(repr=False)
    reordered: tuple[str, ...]  # The inputs that were copied into another order first.


def run(
    convolution: Workload,
    *,
    x: Array | None = None,
    w: Array | None = None,
    dy: Array | None = None,
    bias: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    x_zero_point: int = 0,
    w_zero_point: ArrayLike = 0,
    y_zero_point: int = 0,
    layout: str = "channels_last",
    weight_layout: str | None = None,
    device: str = "auto",
    config: KernelConfig | str | int | None = None,
    split_k: int | None = None,
    warmup: int = 5,
    repeats: int = 50,
    flush: bool = False,
) -> RunResult:
    """Computes one convolution on NumPy arrays, and times it.

    Args:
        convolution: What `dispatch.convolution` returns.
        x, w, dy, bias: Any views. Forward and transposed read `x`, `w` and any `bias`; backward
            data reads `dy` and `w`; backward weight reads `dy` and `x`.
        scale, x_zero_point, w_zero_point, y_zero_point: For 8-bit inputs. The result is the sum of
            (x - x_zero_point) (w - w_zero_point), times `scale`, plus `bias`. One in 8 bits is
            then rounded, gets `y_zero_point`, and saturates. `scale` and `w_zero_point` may have
            a value for each of its channels.
        layout, weight_layout: The order of the arrays' axes, such as "NCHW" and "KCYX".
        device: As for `ckconv_ort.session`.
        config, split_k: A config, or a valid one's name or number, and the parts of the reduction.
            The defaults are the tuned ones, or else the cost model's. A split of 0 is the default.
        warmup, repeats, flush: How to time it. With no repeats, or on `sim`, it is not timed.

    Returns:
        The dense `output` in the same layout, the kernel that ran, and its times or counts.

    Raises:
        CkConvError: An array or the config does not suit the convolution, or the device is missing.
    """
    images = AxisOrder.of_images(layout)
    weights = AxisOrder.of_weights(weight_layout, images)
    given = {name: each for name, each in (("dy", dy), ("x", x), ("w", w)) if each is not None}
    zero_points = x_zero_point, w_zero_point, y_zero_point
    convolution, small = with_parameters(convolution, bias, scale, zero_points)
    views = _views(convolution, given, images, weights, small) | small
    chosen = resolve_device(device)
    candidate = choosing.candidate_for(convolution, chosen, config, split_k)
    with Trial(convolution, chosen, views) as trial:
        output, counts = trial.counted_output(candidate)
        figures: dict[str, Any] = {"counts": counts} | (vars(candidate) if candidate else {})
        if repeats != 0 and chosen.kind != "sim" and convolution.batch > 0:
            figures |= time_figures(trial, candidate, Runs(warmup, repeats, flush))
    copied = (n for n, a in given.items() if a.size and not np.may_share_memory(trial.inputs[n], a))
    result_layout = images if output_type(convolution).batched else weights
    output = result_layout.from_ours(output, convolution.problem.groups)
    return RunResult(**figures, output=output, reordered=tuple(copied))


def _views(
    workload: Workload,
    given: dict[str, Array],
    images: AxisOrder,
    weights: AxisOrder,
    small: dict[str, Array],
) -> dict[str, Array]:
    types, groups = input_types(workload), workload.problem.groups
    wanted = [name for name in types if name not in small]
    if set(given) != set(wanted):
        have = " and ".join(given) or "none"
        raise CkConvError(f"this convolution reads {' and '.join(wanted)}, but was given {have}")
    views = {}
    for name, array in given.items():
        if not isinstance(array, np.ndarray):
            raise CkConvError(f"{name} is a {type(array).__name__}, not a NumPy array")
        shape = types[name].shape
        if name == "w":
            views[name] = weights.our_view(name, array, shape, groups).reshape(shape)
        else:
            views[name] = images.our_view(name, array, shape, groups)
    return views
