"""One way to write each character. Offsets are kept: one character always stands for one."""

import unicodedata
from functools import lru_cache

_ALIKE = {"’": "'", "‘": "'", "−": "-", "‑": "-", "‐": "-", "٬": ",", "٫": ".", "İ": "I"}


def plain(text: str) -> str:
    """`text` with ASCII digits, letters and spaces for those of other scripts and widths.

    The result also keeps its length in lower case.
    """
    if text.isascii():
        return text
    return text.translate({ord(character): _plain(character) for character in set(text)})


@lru_cache(4096)
def _plain(character: str) -> str:
    if "！" <= character <= "～":
        return unicodedata.normalize("NFKC", character)
    if character.isdecimal():
        return str(int(character))
    if unicodedata.category(character) == "Zs":
        return " "
    return _ALIKE.get(character, character)
