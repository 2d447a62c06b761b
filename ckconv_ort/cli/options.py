"""The options that several commands take."""

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device_option = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="D",
    help="auto, cpu, hip, cuda or sim; also cuda:1 or sim:gfx90a.",
)
