"""Reads the fields of a kernel config, as users and other tools write them."""

import difflib
import operator
import re
from collections.abc import Collection, Mapping
from typing import Any

from ckconv_ort.base.errors import CkConvError

# Larger numbers fit no field, and would overflow the arithmetic that finds a valid config.
_LARGEST = 2**31 - 1


def read_count(field: str, value: object) -> int:
    """Also takes "64" and 64.0, as other tools write them."""
    count = 0
    if isinstance(value, str | float):
        digits = re.fullmatch(r"([0-9]{1,10})(\.0)?", str(value).strip())
        count = int(digits[1]) if digits else 0
    elif hasattr(value, "__index__") and not isinstance(value, bool):
        count = operator.index(value)
    if not 1 <= count <= _LARGEST:
        raise CkConvError(f"{field} is {value!r}, not a whole number from 1 to {_LARGEST}")
    return count


def read_flag(field: str, value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "1", "false", "0"):
        raise CkConvError(f"{field} is {value!r}, not true or false")
    return text in ("true", "1")


def read_object(what: str, value: object, keys: Collection[str]) -> dict[str, Any]:
    """Less its nulls. An unknown key is an error, since a misspelled one would act as a default."""
    if not isinstance(value, Mapping):
        raise CkConvError(f"{what} is {value!r:.40}, not a JSON object")
    for key in value:
        if key not in keys:
            close = difflib.get_close_matches(str(key).lower(), keys, 1)
            hint = f"did you mean {close[0]}?" if close else f"it takes {', '.join(keys)}"
            raise CkConvError(f"{what} has the unknown key {key!r}; {hint}")
    return {key: each for key, each in value.items() if each is not None}
