from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ckconv_ort.cli import options
from ckconv_ort.cli.group import Group
from ckconv_ort.cli.output import Result

_file = click.argument("file", type=Path)
_SCOPE = (
    click.argument("file", type=Path, required=False),
    click.option("--target", help="A GPU architecture, such as gfx942. Default: the file's."),
    click.option(
        "--problem",
        metavar="TEXT|FILE",
        help="Only the configs that run it: a ckProfiler or MIOpenDriver line, or a CSV file.",
    ),
    click.option(
        "--direction", metavar="D", help="forward, backward_data or backward_weight, or CK's name."
    ),
    click.option(
        "--dtype",
        metavar="T",
        help="fp32, fp16, bf16, int8, or fp8 as the target has it; with --problem as for profile.",
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="FIELD=VALUE",
        help="Only the configs with this value, such as pipeline=mem or tile=64x64x64.",
    ),
    click.option(
        "--correct", is_flag=True, help="Take the nearest valid config for an invalid one."
    ),
    options.shown,
)


def _scoped(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SCOPE):
        function = option(function)
    return function


@click.group("kernels", cls=Group, no_args_is_help=False)
def command() -> None:
    """List, check and build kernel configs. It needs no GPU.

    FILE is a registry's JSON, ours or the CK dispatcher's. Without one, the built-in configs for
    --target are taken.
    """


@command.command("list")
@_scoped
def _list(**scope: Any) -> Result:
    """Show the configs, with the registers, LDS and spills of those that are built."""
    from ckconv_ort.tools.kernels import Scope, list_configs

    return list_configs(Scope.read(**scope))


@command.command("select")
@_scoped
def _select(**scope: Any) -> Result:
    """Show the config that the cost model prefers for each --problem."""
    from ckconv_ort.tools.kernels import Scope, select

    return select(Scope.read(**scope))


@command.command("build")
@_scoped
@click.option("--jobs", type=click.IntRange(1), help="Compilers at once. Default: one a core.")
@click.option("--dask", metavar="ADDRESS", help="Compile on the Dask cluster of this scheduler.")
def _build(jobs: int | None, dask: str | None, **scope: Any) -> Result:
    """Compile the configs into the cache, and show their registers, LDS and spills."""
    from ckconv_ort.tools.kernels import Scope, build

    return build(Scope.read(**scope), jobs, dask)


@command.command("export")
@_scoped
@click.option("-o", "--output", type=Path, required=True, metavar="OUT", help="The file to write.")
def _export(output: Path, **scope: Any) -> Result:
    """Write the configs as a registry's JSON."""
    from ckconv_ort.tools.kernels import Scope, export

    return export(Scope.read(**scope), output)


@command.command("check")
@_file
@options.shown
def _check(file: Path) -> Result:
    """Say what is wrong with each config in FILE, and which valid one is nearest."""
    from ckconv_ort.tools.kernels import check

    return check(file)


@command.command("add")
@_file
@click.argument("values", metavar="FIELD=VALUE...", nargs=-1, required=True)
@click.option("--correct", is_flag=True, help="Add the nearest valid config if this is invalid.")
@options.shown
def _add(file: Path, values: tuple[str, ...], correct: bool) -> Result:
    """Add a config to FILE, as in tile=128x128x64 pipeline=mem, or Triton's rows=64 columns=64."""
    from ckconv_ort.tools.kernels import add

    return add(file, values, correct)
