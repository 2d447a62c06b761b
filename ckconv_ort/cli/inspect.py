import click

from ckconv_ort.cli import options, output


@click.command("inspect")
@click.argument("model")
@options.dtype
@options.shown
def command(model: str, dtype: str | None) -> output.Result:
    """Show each convolution's fate, and each transpose and host copy. It needs no GPU."""
    from ckconv_ort.tools.inspect import inspect

    return inspect(model, dtype)
