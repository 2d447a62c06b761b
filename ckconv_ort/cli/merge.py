import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import show


@click.command("merge")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.database
@options.as_json
def command(files: tuple[str, ...], database: str | None, as_json: bool) -> int:
    """Add the tuning databases of other machines to this one's."""
    from ckconv_ort.tuning.tune import merge

    show(merge(files, database), as_json)
    return 0
