import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import show


@click.command("inspect")
@click.argument("model")
@options.dtype
@options.as_json
def command(model: str, dtype: str | None, as_json: bool) -> int:
    """Show each convolution's fate, and each transpose and host copy. It needs no GPU."""
    from ckconv_ort.tools.inspect import inspect

    show(inspect(model, dtype), as_json)
    return 0
