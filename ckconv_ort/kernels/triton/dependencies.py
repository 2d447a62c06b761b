"""What a Triton kernel is built from, found without importing Triton."""

import ast
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

from ckconv_ort.kernels.triton.constants import Constants

SOURCE_PACKAGE = f"{__package__}.source"


@dataclass(frozen=True)
class Dependencies:
    definitions: tuple[str, ...]  # The text of each function and global that it reaches.
    constants: tuple[str, ...]  # The fields of OP that those read.


@cache
def dependencies(function: str) -> Dependencies:
    """`function` is spelled `module.name`."""
    pending, reached, attributes = [tuple(function.split("."))], {}, set()
    while pending:
        module, name = place = pending.pop()
        if place in reached or name not in _globals(module):
            continue
        statement, reached[place] = _globals(module)[name]
        if isinstance(statement, ast.ImportFrom):
            source = str(statement.module).rpartition(".")[2]
            pending += [(source, a.name) for a in statement.names if name in (a.name, a.asname)]
        pending += [(module, n.id) for n in ast.walk(statement) if isinstance(n, ast.Name)]
        attributes |= {n.attr for n in ast.walk(statement) if isinstance(n, ast.Attribute)}
    read = attributes & {field.name for field in fields(Constants)}
    return Dependencies(tuple(filter(None, reached.values())), tuple(sorted(read)))


@cache
def _globals(module: str) -> dict[str, tuple[ast.stmt, str]]:
    """The statement that binds each name, and its text, unless it only imports the name."""
    text = (Path(__file__).parent / f"source/{module}.py").read_text()
    lines, found = text.splitlines(), dict[str, tuple[ast.stmt, str]]()
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.ImportFrom):
            if str(statement.module).startswith(SOURCE_PACKAGE):
                found |= {alias.asname or alias.name: (statement, "") for alias in statement.names}
            continue
        if isinstance(statement, ast.FunctionDef):
            names, decorators = [statement.name], statement.decorator_list
            first = decorators[0].lineno if decorators else statement.lineno
        else:
            named = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            names, first = [n.id for n in named if isinstance(n.ctx, ast.Store)], statement.lineno
        definition = "\n".join(lines[first - 1 : statement.end_lineno])
        found |= dict.fromkeys(names, (statement, definition))
    return found
