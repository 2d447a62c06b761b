"""Lines about a choice that was made for the user. Unless logging is set up, they go to stderr."""

import functools
import logging


@functools.cache
def say_once(logger: logging.Logger, message: str) -> None:
    logger.warning("ckconv: %s", message)
