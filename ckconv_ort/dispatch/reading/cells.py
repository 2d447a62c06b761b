"""The sizes in a table's cells, as scripts and spreadsheets spell them."""

import re
import unicodedata

from ckconv_ort.base.errors import CkConvError

_WHOLE = re.compile(r"\+?([0-9]{1,18})([.,]00?)?")
_EXPONENT = re.compile(r"([0-9])(?:[.,]([0-9]{1,17}))?[eE]\+?([0-9]{1,2})")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,.'\u2019\s][0-9]{3}){1,5}")
_BRACKETED = re.compile(r"[(\[]\s*(.*?)[,\s]*[)\]]")


def plain(cell: str) -> str:
    """Less the marks by which a spreadsheet keeps a cell as text."""
    return re.sub(r'^\'|^="(.*)"$', r"\1", unicodedata.normalize("NFKC", cell).strip())


def count(title: str, text: str, thousands: bool = True) -> int:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if scientific := _EXPONENT.fullmatch(text):
        digits, length = scientific[1] + (scientific[2] or ""), int(scientific[3]) + 1
        if len(digits) < length or digits[length:].strip("0"):
            raise CkConvError(f"{title} is {text!r}, which may be rounded: write all its digits")
        return int(digits[:length])
    if re.fullmatch(r"[0-9]{1,3}[.,]000", text):
        raise CkConvError(f"{title} is {text!r}, which has two readings: write it in digits alone")
    if thousands and _THOUSANDS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    raise CkConvError(f"{title} holds {text!r}, where a size such as 64 or 3x3 belongs")


def sizes(title: str, text: str, rank: int | None) -> list[int]:
    """Of 3, 3x5, 3,5 or (3, 5). Where the rank is not known, 224,224 may be one number."""
    if bracketed := _BRACKETED.fullmatch(text):
        parts = bracketed[1].split(",")
    elif _WHOLE.fullmatch(text) or _EXPONENT.fullmatch(text):
        parts = [text]
    elif re.search(r"[xX*\u00d7]", text) or (rank in (None, 1) and _THOUSANDS.fullmatch(text)):
        parts = re.split(r"[xX*\u00d7]", text)
    else:
        parts = text.split(",")
    return [count(title, part.strip(), thousands=rank == 1) for part in parts]


def pads(title: str, text: str, rank: int, decimal_commas: bool) -> list[int]:
    """As `sizes`, but a pad may be zero, so 1,0 is a pair too."""
    if rank != 2 or not (pair := re.fullmatch(r"([1-9][0-9]{0,17}),0", text)):
        return sizes(title, text, rank)
    if decimal_commas:
        both = f"{pair[1]}x0 or {pair[1]}"
        raise CkConvError(f"{title} is {text!r}, which has two readings: write {both}")
    return [int(pair[1]), 0]
