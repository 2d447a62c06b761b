"""The one exception that the package raises on purpose."""


class CkConvError(Exception):
    """Bad input or a missing piece. The message is one line that names the cause."""
