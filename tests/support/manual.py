"""The examples in README.md and docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {"README": ROOT / "README.md"} | {
    page.stem: page for page in sorted(ROOT.glob("docs/*/*.md"))
}


def path(page):
    return PAGES[page]


def text(page):
    return path(page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def commands(page):
    return "".join(blocks(page, "sh")).splitlines()
