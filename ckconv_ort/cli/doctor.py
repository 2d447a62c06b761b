import click

from ckconv_ort.cli import options, output


@click.command("doctor")
@options.shown
def command() -> output.Result:
    """Show the devices and tools that were found, try them, and say how to get the rest."""
    from ckconv_ort.tools.doctor import doctor

    return doctor()
