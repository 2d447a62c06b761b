from typing import Any

import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import show


@click.command("tune")
@click.argument("model")
@options.device
@options.dtype
@options.shapes
@options.inputs
@options.database
@click.option("--configs", default=10, show_default=True, help="How many to try for a problem.")
@click.option("--registry", metavar="FILE", help="Also try the configs of this registry file.")
@click.option("--again", is_flag=True, help="Also tune the problems that the database has.")
@click.option("--timeout", default=120.0, show_default=True, help="Seconds for one candidate.")
@options.as_json
def command(registry: str | None, as_json: bool, **arguments: Any) -> int:
    """Find the fastest kernel for each convolution of MODEL, for later sessions and builds."""
    from ckconv_ort.dispatch import Registry
    from ckconv_ort.tuning.tune import tune

    result = tune(extra=Registry.load(registry) if registry else (), **arguments)
    show(result, as_json)
    return 0 if result.passed else 1
