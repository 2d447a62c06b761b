"""Results go to stdout, and all else to stderr."""

import json
import logging
import sys
from functools import partial
from typing import Any, Protocol

import click


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def show(result: Result, as_json: bool) -> None:
    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else str(result))


def complain(message: str) -> None:
    print(f"ckconv: {' '.join(message.split())}", file=sys.stderr)


def log_to_stderr(context: click.Context) -> None:
    """Until the command ends. It may open a model several times, and says each thing once."""
    logger, handler = logging.getLogger("ckconv_ort"), logging.StreamHandler()
    if context.meta.setdefault(__name__, handler) is handler:  # -v may be given twice.
        root, level = context.find_root(), logger.level
        root.call_on_close(lambda: logger.setLevel(level))
        root.call_on_close(lambda: logger.removeHandler(handler))
        handler.addFilter(partial(_is_new, set()))
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)


def _is_new(said: set[str], record: logging.LogRecord) -> bool:
    is_new = (key := repr((record.msg, record.args))) not in said
    said.add(key)
    return is_new
