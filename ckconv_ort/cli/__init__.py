"""The `ckconv` command. Exit status: 0 good, 1 a failed check, 2 bad input, 3 cannot tell.

Each command imports what it needs, so that `optimize` does without ONNX Runtime and the kernels.
"""

import json
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import click

from ckconv_ort.base.errors import CkConvError, naming_memory_faults
from ckconv_ort.cli.kernels import kernels
from ckconv_ort.cli.options import device_option, json_option
from ckconv_ort.cli.profile import profile, report
from ckconv_ort.model.inputs import Shapes
from ckconv_ort.passes.optimizer import optimize

_FATAL_ONLY = 4


class _Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def _show(result: _Result, as_json: bool) -> None:
    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else str(result))


def _complain(message: str) -> None:
    print(f"ckconv: {' '.join(message.split())}", file=sys.stderr)


def _drop_unwritten_output() -> None:
    """Or Python would try again on exit, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse_shapes(_context: click.Context, _option: click.Parameter, texts: list[str]) -> Shapes:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"[0-9]+([x,][0-9]+)*", sizes):
            raise click.BadParameter(f"{text!r} is not of the form x=8x3x224x224")
        shapes[name] = [int(size) for size in re.split("[x,]", sizes)]
    return shapes


_dtype = click.option(
    "--dtype", metavar="T", help="fp32, tf32, fp16 or bf16. Default: the model's own."
)
_shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=_parse_shapes,
    metavar="x=8x3x224x224",
    help="The size of a dynamic input. A run without it has a batch of 1, and 64 on other axes.",
)
_database = click.option(
    "--database", metavar="FILE", help="The tuning database. Default: CKCONV_TUNING_DB, or yours."
)
_inputs = click.option(
    "--inputs", metavar="FILE.npz", help="Your own inputs, from numpy.savez. Default: seeded noise."
)


@click.group(no_args_is_help=False, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ckconv-ort")
@click.pass_context
def ckconv(context: click.Context) -> None:
    """Rewrite ONNX convolutions into custom ops backed by AMD CK Tile kernels."""
    if context.invoked_subcommand != "optimize":
        import onnxruntime as ort

        # The runtime logs each error that it also raises, and we print that one.
        ort.set_default_logger_severity(_FATAL_ONLY)


@ckconv.command("optimize")
@click.argument("source", metavar="IN")
@click.option("-o", "--output", required=True, metavar="OUT", help="Where to write the result.")
@_dtype
@click.option("--include", multiple=True, metavar="NODE", help="Replace only these convolutions.")
@click.option("--exclude", multiple=True, metavar="NODE", help="Leave these nodes as they are.")
@click.option("--strict", is_flag=True, help="Fail, and write nothing, if a convolution is left.")
@json_option
def _optimize(
    source: str,
    output: str,
    dtype: str | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    strict: bool,
    as_json: bool,
) -> int:
    """Rewrite a model, and report each convolution's fate."""
    rewrite = partial(optimize, source, dtype, include=include or None, exclude=exclude)
    try:
        result = rewrite(strict=strict)
    except CkConvError as error:
        if not strict or isinstance(error, MemoryError):
            raise
        # Bad input fails again here. Otherwise the check failed, and the report says where.
        _show(rewrite().report, as_json)
        _complain(str(error))
        return 1
    result.save(output)
    _show(result.report, as_json)
    return 0


@ckconv.command("inspect")
@click.argument("model")
@_dtype
@json_option
def _inspect(model: str, dtype: str | None, as_json: bool) -> int:
    """Show each convolution's fate, and each transpose and host copy. It needs no GPU."""
    from ckconv_ort.tools.inspect import inspect

    _show(inspect(model, dtype), as_json)
    return 0


@ckconv.command("verify")
@click.argument("original", metavar="IN")
@click.argument("optimized", metavar="OUT")
@device_option
@_shapes
@_inputs
@json_option
def _verify(as_json: bool, **arguments: Any) -> int:  # noqa: ANN401
    """Compare OUT on a device with IN on the stock runtime."""
    from ckconv_ort.tools.verify import verify

    result = verify(**arguments)
    _show(result, as_json)
    return result.exit_status


@ckconv.command("bench")
@click.argument("model")
@device_option
@_dtype
@_shapes
@_inputs
@click.option("--threads", type=click.IntRange(0), default=0, help="CPU threads. Default: all.")
@click.option("--seconds", type=click.FloatRange(0), default=3.0, help="How long. Default: 3.")
@json_option
def _bench(as_json: bool, **arguments: Any) -> int:  # noqa: ANN401
    """Time MODEL, rewritten, beside the stock runtime, whole and layer by layer."""
    from ckconv_ort.tools.bench import bench

    _show(bench(**arguments), as_json)
    return 0


@ckconv.command("build")
@click.argument("model")
@click.option("--target", required=True, help="A GPU architecture, such as gfx942 or sm_90.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write.")
@_shapes
@_database
@click.option("--gpu", metavar="NAME", help="Whose tuning results, if the database has several.")
@json_option
def _build(output: str, as_json: bool, **arguments: Any) -> int:  # noqa: ANN401
    """Write the kernel pack for an optimized MODEL. It needs no GPU."""
    from ckconv_ort.tools.build import build

    _show(build(folder=Path(output), **arguments), as_json)
    return 0


@ckconv.command("tune")
@click.argument("model")
@device_option
@_dtype
@_shapes
@_inputs
@_database
@click.option("--configs", default=10, show_default=True, help="How many to try for a problem.")
@click.option("--registry", metavar="FILE", help="Also try the configs of this registry file.")
@click.option("--again", is_flag=True, help="Also tune the problems that the database has.")
@click.option("--timeout", default=120.0, show_default=True, help="Seconds for one candidate.")
@json_option
def _tune(registry: str | None, as_json: bool, **arguments: Any) -> int:  # noqa: ANN401
    """Find the fastest kernel for each convolution of MODEL, for later sessions and builds."""
    from ckconv_ort.dispatch import Registry
    from ckconv_ort.tuning.tune import tune

    result = tune(extra=Registry.load(registry) if registry else (), **arguments)
    _show(result, as_json)
    return 0 if result.passed else 1


@ckconv.command("merge")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@_database
@json_option
def _merge(files: tuple[str, ...], database: str | None, as_json: bool) -> int:
    """Add the tuning databases of other machines to this one's."""
    from ckconv_ort.tuning.tune import merge

    _show(merge(files, database), as_json)
    return 0


@ckconv.command("doctor")
@json_option
def _doctor(as_json: bool) -> int:
    """Show the devices and tools that were found, try them, and say how to get the rest."""
    from ckconv_ort.tools.doctor import doctor

    result = doctor()
    _show(result, as_json)
    return 0 if result.passed else 1


ckconv.add_command(kernels)
ckconv.add_command(profile)
ckconv.add_command(report)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with naming_memory_faults():
            return int(ckconv.main(arguments, "ckconv", standalone_mode=False))
    except click.UsageError as error:
        message = f"{error.format_message()} See `ckconv --help`."
    except CkConvError as error:
        message = str(error)
    except OSError as error:  # Such as no room for the standard output, or for a temporary file.
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        _drop_unwritten_output()
    except click.Abort:
        return 130
    _complain(message)
    return 2
