"""Tables in Markdown, printed row by row."""

import click


def print_head(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
