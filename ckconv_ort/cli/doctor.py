import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import show


@click.command("doctor")
@options.as_json
def command(as_json: bool) -> int:
    """Show the devices and tools that were found, try them, and say how to get the rest."""
    from ckconv_ort.tools.doctor import doctor

    result = doctor()
    show(result, as_json)
    return 0 if result.passed else 1
