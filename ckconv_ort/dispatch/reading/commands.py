"""Finds ckProfiler's and MIOpenDriver's commands in what people paste."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ckconv_ort.dispatch.reading import ck_profiler, miopen
from ckconv_ort.dispatch.reading.request import Layer
from ckconv_ort.errors import CkConvError

_TOOL = r"(?i:ckProfiler|MIOpenDriver)(?i:\.exe)?[\"']?\s+"
_TYPED_CONV = r"conv(?:b?fp?\d+|int\d\w*|tf32)?"
_NAMED = re.compile(rf"{_TOOL}({_TYPED_CONV}|grouped_conv\w*)(?![\w-])")
# Without the tool's name, only what follows tells a command from a word in a log.
_BARE = re.compile(rf"(?<![\w/.-])({_TYPED_CONV}(?=\s+--?\w)|grouped_conv\w*(?=\s+\d))")
# A comment, a pipe, a redirection or the next command.
_END = re.compile(r"\s#.*|\s\d?>|[|;&>]|$")
_CONTINUED = re.compile(r"(\\|\s[\^`])\s*$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# What mail, chat and word processors make of hyphens.
_DASHES = re.compile(r"(?<!\S)[\u2010-\u2015\u2212](?=(\w\w|))")


def read_commands(text: str) -> list[Layer]:
    """One that a log repeats counts once. Other lines are skipped, and a note says so."""
    layers: dict[Layer, None] = {}
    skipped = []
    lines = list(_whole_lines(text))
    for number, line in lines:
        try:
            found = list(_commands_in(line))
        except CkConvError as error:
            raise CkConvError(f"line {number}: {error}" if len(lines) > 1 else str(error)) from None
        layers |= dict.fromkeys(found)
        if not found:
            skipped.append(number)
    if not layers or not skipped:
        return list(layers)
    (first, directions), *rest = layers
    note = f"lines skipped for holding no convolution: {len(skipped)}, from line {skipped[0]} on"
    return [(replace(first, notes=(note, *first.notes)), directions), *rest]


def _whole_lines(text: str) -> Iterator[tuple[int, str]]:
    """Joins a line that a shell continues, or that a mailer wrapped before a flag."""
    text = _DASHES.sub(
        lambda m: "--" if m[1] and not m[1].isdigit() else "-", _COLOUR.sub("", text)
    )
    start, whole, continued = 0, "", False
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith("#") or not line:
            continue
        if whole and not continued and not miopen.FLAG.match(line):
            yield start, whole
            whole = ""
        start = start if whole else number
        line, continued = _CONTINUED.sub("", line), bool(_CONTINUED.search(line))
        whole += f" {line}"
    if whole:
        yield start, whole


def _commands_in(line: str) -> Iterator[Layer]:
    while command := _NAMED.search(line) or _BARE.search(line):
        rest, after = _END.split(line[command.end() :], maxsplit=1)
        if line[: command.start(1)].count('"') % 2:  # The command stands in quotes.
            rest = rest.partition('"')[0]
        words = [word for each in rest.rstrip(", \t").split() if (word := each.strip("\"'`\\"))]
        is_ck = command[1].startswith("grouped_conv")
        yield (ck_profiler.read_command if is_ck else miopen.read_command)(command[1], words)
        line = after
