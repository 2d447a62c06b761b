"""python -m models NAME -o FILE"""

from pathlib import Path

import click

from models import resnet


@click.command()
@click.argument("name", type=click.Choice(resnet.NAMES))
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seeded", is_flag=True, help="Seeded weights in place of the published ones.")
@click.option(
    "--exporter",
    type=click.Choice(["builder", "torchscript", "dynamo"]),
    default="builder",
    help="The builder needs no PyTorch.",
)
def main(name: str, output: Path, seeded: bool, exporter: str) -> None:
    """Writes a network as an ONNX file with a dynamic batch."""
    try:
        if exporter == "builder":
            output.write_bytes(resnet.build(name, pretrained=not seeded).SerializeToString())
        else:
            from models import torch_resnet

            torch_resnet.export(name, output, pretrained=not seeded, exporter=exporter)
    except resnet.WeightsUnavailableError as error:
        raise click.ClickException(f"{error} (--seeded needs no download)") from None
    except ModuleNotFoundError as error:
        raise click.ClickException(f"the {exporter} exporter needs {error.name}") from None
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}") from None


if __name__ == "__main__":
    main()
