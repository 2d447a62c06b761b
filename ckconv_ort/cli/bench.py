from typing import Any

import click

from ckconv_ort.cli import options, output


@click.command("bench")
@click.argument("model")
@options.device
@options.dtype
@options.shapes
@options.inputs
@click.option("--threads", type=click.IntRange(0), default=0, help="CPU threads. Default: all.")
@click.option("--seconds", type=click.FloatRange(0), default=3.0, help="How long. Default: 3.")
@options.shown
def command(**arguments: Any) -> output.Result:
    """Time MODEL, rewritten, beside the stock runtime, whole and layer by layer."""
    from ckconv_ort.tools.bench import bench

    return bench(**arguments)
