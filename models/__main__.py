"""python -m models NAME -o FILE"""

from pathlib import Path
from typing import Literal

import click
import numpy as np

from models import resnet, zoo
from models.published import WeightsUnavailableError

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("name", type=click.Choice([*zoo.NAMES, "tiny"]), metavar="NAME")
@click.option("-o", "--output", required=True, type=_FILE)
@click.option("--inputs", type=_FILE, help="Also write test inputs, as a .npz file.")
@click.option("--seeded", is_flag=True, help="Seeded weights in place of the published ones.")
@click.option(
    "--exporter",
    type=click.Choice(["builder", *zoo.EXPORTERS]),
    help="Default: torchscript, but for the ResNets the builder, which needs no PyTorch.",
)
def main(
    name: str,
    output: Path,
    inputs: Path | None,
    seeded: bool,
    exporter: zoo.Exporter | Literal["builder"] | None,
) -> None:
    """Writes a network as an ONNX file with a dynamic batch."""
    if exporter and name in zoo.PUBLISHED:
        raise click.UsageError(f"{name} is a published file, so it takes no exporter")
    exporter = exporter or ("builder" if name in resnet.NAMES else "torchscript")
    try:
        feeds = zoo.inputs(name) if inputs else {}
        if exporter == "builder":
            output.write_bytes(resnet.build(name, pretrained=not seeded).SerializeToString())
        else:
            zoo.write(name, output, exporter, seeded=seeded)
        if inputs:
            with inputs.open("wb") as file:
                np.savez(file, **feeds)  # type: ignore[arg-type]
    except WeightsUnavailableError as error:
        folder = f"{zoo.FOLDER_VARIABLE} may name a folder with {name}.onnx"
        advice = folder if name in zoo.PUBLISHED else "--seeded needs no download"
        raise click.ClickException(f"{error} ({advice})") from None
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{name} needs the module {error.name}") from None
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"cannot write the files: {error}") from None


if __name__ == "__main__":
    main()
