"""Numbers as they are written in a reply. All text here is plain and in lower case."""

import re
from decimal import Decimal

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: value for value, word in enumerate(_SMALL.split())}
WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}

_NUMBER = re.compile(
    r"(?P<sign>\\?[-–+]|minus |negative )?+"
    r"(?:(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,9}(?!\d)|\d{1,100}+)(?:\.\d{1,100}+)?+|\.\d{1,100}+)"
    r"(?![a-z\d]|[.,:]\d)"
    rf"|(?P<word>{'|'.join(WORDS)})\b(?:(?<=ty)[- ](?P<unit>{'|'.join(_SMALL.split()[1:10])})\b)?)"
)
NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,100})?")

_TOP = r"(\d{1,9}(?:,\d{3}){0,3}|five|ten)(?:\.0)?(?!\.?\d)\b"
_RANGE = rf"-?\d{{1,9}} ?(?:-|–|to|and|through) ?{_TOP}"
# Straight after a score: "4/5", "4 stars out of 5", "4 (on a scale of 1 to 5)".
SCALE_AFTER = re.compile(
    rf" ?(?:/|[(,]? ?(?:out of|sur|von|de|из)(?: a possible)?) ?\**{_TOP}\)?"
    rf"|,? \(?on (?:a|the) (?:scale (?:of|from) {_RANGE}|{_RANGE} scale|{_TOP}[- ]point scale)\)?"
)
SCALE_BEFORE = re.compile(
    rf"(?:scale (?:of|from) |between |from |\(){_RANGE}|{_RANGE} scale"
    rf"|(?<![\d*] )out of {_TOP}|{_TOP}[- ]point scale"
)


def number_at(text: str, position: int) -> tuple[Decimal, int] | None:
    """The number that begins at `position`, and where it ends."""
    if not (match := _NUMBER.match(text, position)):
        return None
    if match["digits"]:
        value = Decimal(match["digits"].replace(",", ""))
    else:
        value = Decimal(WORDS[match["word"]] + WORDS.get(match["unit"], 0))
    return value if match["sign"] in (None, "+", "\\+") else value.copy_negate(), match.end()


def top_of(scale: re.Match[str]) -> int:
    """The highest score on a scale that `SCALE_AFTER` or `SCALE_BEFORE` matched."""
    top = next(group for group in scale.groups() if group)
    return WORDS.get(top) or int(top.replace(",", ""))
