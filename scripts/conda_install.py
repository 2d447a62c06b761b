"""Installs a package from conda-forge for the tests, on a machine that has no conda."""

import asyncio

import click
import rattler


async def install(requirement: str, prefix: str, alone: bool) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [requirement], virtual_packages=machine)
    if alone:
        records = list(filter(rattler.MatchSpec(requirement).matches, records))
    await rattler.install(records, prefix, show_progress=False)


@click.command(help=__doc__)
@click.argument("requirement")
@click.argument("prefix")
@click.option("--no-deps", is_flag=True, help="Leave out the packages that it depends on.")
def main(requirement: str, prefix: str, no_deps: bool) -> None:
    asyncio.run(install(requirement, prefix, no_deps))


if __name__ == "__main__":
    main()
