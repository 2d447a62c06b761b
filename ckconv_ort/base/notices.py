"""What is said on the side: choices that were made for the user, and progress."""

import functools
import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


@functools.cache
def say_once(logger: logging.Logger, message: str) -> None:
    """Unless logging is set up, it goes to stderr."""
    logger.warning("ckconv: %s", message)


def with_progress(items: Iterable[_Item], title: str, count: int) -> Iterable[_Item]:
    """Draws a bar on a terminal. A pipe gets one line, as does a log that would tear the bar."""
    if not count or sys.stderr is None:
        return items
    if sys.stderr.isatty() and not logging.getLogger("ckconv_ort").isEnabledFor(logging.INFO):
        return tqdm(items, title, count)
    print(f"{title}: {count}", file=sys.stderr)
    return items
