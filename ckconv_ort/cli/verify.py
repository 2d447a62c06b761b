from typing import Any

import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import show


@click.command("verify")
@click.argument("original", metavar="IN")
@click.argument("optimized", metavar="OUT")
@options.device
@options.shapes
@options.inputs
@options.as_json
def command(as_json: bool, **arguments: Any) -> int:
    """Compare OUT on a device with IN on the stock runtime."""
    from ckconv_ort.tools.verify import verify

    result = verify(**arguments)
    show(result, as_json)
    return result.exit_status
