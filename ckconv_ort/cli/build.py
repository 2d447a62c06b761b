from pathlib import Path
from typing import Any

import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import Result


@click.command("build")
@click.argument("model")
@click.option("--target", required=True, help="A GPU architecture, such as gfx942 or sm_90.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write.")
@options.shapes
@options.database
@click.option("--gpu", metavar="NAME", help="Whose tuning results, if the database has several.")
@options.shown
def command(output: str, **arguments: Any) -> Result:
    """Write the kernel pack for an optimized MODEL. It needs no GPU."""
    from ckconv_ort.tools.build import build

    return build(folder=Path(output), **arguments)
