from functools import partial
from typing import Any

import click

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.cli import options
from ckconv_ort.cli.output import complain, show
from ckconv_ort.passes.optimizer import optimize


@click.command("optimize")
@click.argument("model", metavar="IN")
@click.option("-o", "--output", required=True, metavar="OUT", help="Where to write the result.")
@options.dtype
@click.option("--include", multiple=True, metavar="NODE", help="Replace only these convolutions.")
@click.option("--exclude", multiple=True, metavar="NODE", help="Leave these nodes as they are.")
@click.option("--strict", is_flag=True, help="Fail, and write nothing, if a convolution is left.")
@options.as_json
def command(output: str, include: tuple[str, ...], strict: bool, as_json: bool, **rest: Any) -> int:
    """Rewrite a model, and report what was replaced and what a GPU must copy."""
    rewrite = partial(optimize, include=include or None, **rest)
    try:
        result = rewrite(strict=strict)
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
