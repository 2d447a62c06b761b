import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from ckconv_ort.base.errors import CkConvError, ToleranceError, file_errors
from ckconv_ort.cli import options
from ckconv_ort.cli.output import complain, show
from ckconv_ort.tools.optimize import optimize


def _read_node_dtypes(
    _context: click.Context, _option: click.Parameter, texts: list[str]
) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for text in texts:
        name, _, dtype = text.rpartition("=")
        if text.endswith(".json"):
            entries = _node_dtypes_in(text)
        elif name:
            entries = {name: dtype}
        else:
            raise click.BadParameter(f"{text!r} is neither NODE=T nor a .json file.")
        # The order counts, so a key that comes again moves to the end.
        found = {key: found[key] for key in found if key not in entries} | entries
    return found or None


def _node_dtypes_in(file: str) -> dict[str, str]:
    """It holds the mapping itself, or what --json printed after a search."""
    with file_errors("read", file):
        data = Path(file).read_bytes()
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CkConvError(f"{file} is not JSON: {error}") from None
    match content:
        case {"precision": {"node_dtypes": dict(entries)}}:
            return entries
        case dict(entries) if all(isinstance(dtype, str) for dtype in entries.values()):
            return entries
    raise CkConvError(f"{file} holds neither types by node name nor the report of a search")


@click.command("optimize")
@click.argument("model", metavar="IN")
@click.option("-o", "--output", required=True, metavar="OUT", help="Where to write the result.")
@options.dtype
@click.option(
    "--node-dtype",
    "node_dtypes",
    multiple=True,
    callback=_read_node_dtypes,
    metavar="NODE=T|FILE.json",
    help="A type for the nodes of this name or glob pattern; or those of an earlier --json.",
)
@click.option(
    "--inputs",
    multiple=True,
    metavar="FILE.npz",
    help="A sample input, on which to find the nodes that need a wider type than --dtype.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="E",
    help="The relative error that --inputs aims for. Default: 1e-2 in fp16, 8e-2 in bf16.",
)
@click.option("--include", multiple=True, metavar="NODE", help="Replace only these convolutions.")
@click.option("--exclude", multiple=True, metavar="NODE", help="Leave these nodes as they are.")
@click.option("--strict", is_flag=True, help="Fail, and write nothing, if a convolution is left.")
@options.as_json
def command(
    output: str,
    include: tuple[str, ...],
    inputs: tuple[str, ...],
    strict: bool,
    as_json: bool,
    **rest: Any,
) -> int:
    """Rewrite a model, and report what was replaced and what a GPU must copy."""
    rewrite = partial(optimize, include=include or None, inputs=inputs or None, **rest)
    try:
        result = rewrite(strict=strict)
    except ToleranceError as error:
        complain(str(error))
        return 1
    except CkConvError as error:
        if not strict or isinstance(error, MemoryError):
            raise
        # Bad input fails again here. Otherwise the check failed, and the report says where.
        show(rewrite().report, as_json)
        complain(str(error))
        return 1
    result.save(output)
    show(result.report, as_json)
    return 0
