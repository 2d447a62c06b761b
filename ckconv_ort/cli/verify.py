from typing import Any

import click

from ckconv_ort.cli import options, output


@click.command("verify")
@click.argument("original", metavar="IN")
@click.argument("optimized", metavar="OUT")
@options.device
@options.shapes
@options.inputs
@options.shown
def command(**arguments: Any) -> output.Result:
    """Compare OUT on a device with IN on the stock runtime."""
    from ckconv_ort.tools.verify import verify

    return verify(**arguments)
