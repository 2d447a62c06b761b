import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import Result


@click.command("doctor")
@options.shown
def command() -> Result:
    """Show the devices and tools that were found, try them, and say how to get the rest."""
    from ckconv_ort.tools.doctor import doctor

    return doctor()
