"""The examples in README.md and docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def path(page):
    return ROOT / ("README.md" if page == "README" else f"docs/{page}.md")


def text(page):
    return path(page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def commands(page):
    return "".join(blocks(page, "sh")).splitlines()
