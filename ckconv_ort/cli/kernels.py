from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import show

if TYPE_CHECKING:
    from ckconv_ort.tools.kernels.listing import ConfigListing

_Command = Callable[..., int]

_file = click.argument("file", type=Path)
_SCOPE = (
    click.argument("file", type=Path, required=False),
    click.option("--target", help="A GPU architecture, such as gfx942. Default: the file's."),
    click.option(
        "--problem",
        metavar="TEXT|FILE",
        help="Only the configs that run it: a ckProfiler or MIOpenDriver line, or a CSV file.",
    ),
    click.option("--direction", metavar="D", help="forward, backward_data or backward_weight."),
    click.option("--dtype", metavar="T", help="fp32, fp16 or bf16; with --problem also tf32."),
    click.option(
        "--where",
        multiple=True,
        metavar="FIELD=VALUE",
        help="Only the configs with this value, such as pipeline=mem or tile=64x64x64.",
    ),
    click.option(
        "--correct", is_flag=True, help="Take the nearest valid config for an invalid one."
    ),
    options.as_json,
)


def _scoped(function: _Command) -> _Command:
    for option in reversed(_SCOPE):
        function = option(function)
    return function


def _finish(report: "ConfigListing", as_json: bool) -> int:
    show(report, as_json)
    return 0 if report.passed else 1


@click.group("kernels", no_args_is_help=False)
def command() -> None:
    """List, check and build kernel configs. It needs no GPU.

    FILE is a registry's JSON, ours or the CK dispatcher's. Without one, the built-in configs for
    --target are taken.
    """


@command.command("list")
@_scoped
def _list(as_json: bool, **scope: Any) -> int:
    """Show the configs, with the registers, LDS and spills of those that are built."""
    from ckconv_ort.tools.kernels import Scope, list_configs

    return _finish(list_configs(Scope.read(**scope)), as_json)


@command.command("select")
@_scoped
def _select(as_json: bool, **scope: Any) -> int:
    """Show the config that the cost model prefers for each --problem."""
    from ckconv_ort.tools.kernels import Scope, select

    return _finish(select(Scope.read(**scope)), as_json)


@command.command("build")
@_scoped
@click.option("--jobs", type=click.IntRange(1), help="Compilers at once. Default: one a core.")
@click.option("--dask", metavar="ADDRESS", help="Compile on the Dask cluster of this scheduler.")
def _build(as_json: bool, jobs: int | None, dask: str | None, **scope: Any) -> int:
    """Compile the configs into the cache, and show their registers, LDS and spills."""
    from ckconv_ort.tools.kernels import Scope, build

    return _finish(build(Scope.read(**scope), jobs, dask), as_json)


@command.command("export")
@_scoped
@click.option("-o", "--output", type=Path, required=True, metavar="OUT", help="The file to write.")
def _export(as_json: bool, output: Path, **scope: Any) -> int:
    """Write the configs as a registry's JSON."""
    from ckconv_ort.tools.kernels import Scope, export

    return _finish(export(Scope.read(**scope), output), as_json)


@command.command("check")
@_file
@options.as_json
def _check(file: Path, as_json: bool) -> int:
    """Say what is wrong with each config in FILE, and which valid one is nearest."""
    from ckconv_ort.tools.kernels import check

    return _finish(check(file), as_json)


@command.command("add")
@_file
@click.argument("values", metavar="FIELD=VALUE...", nargs=-1, required=True)
@click.option("--correct", is_flag=True, help="Add the nearest valid config if this is invalid.")
@options.as_json
def _add(file: Path, values: tuple[str, ...], correct: bool, as_json: bool) -> int:
    """Add a config to FILE, as in tile=128x128x64 pipeline=mem, or Triton's rows=64 columns=64."""
    from ckconv_ort.tools.kernels import add

    return _finish(add(file, values, correct), as_json)
