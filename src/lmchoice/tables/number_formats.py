"""A cell as a spreadsheet set to English shows it, by the format codes of ECMA-376.

Colours, and the spaces and fills that only align a column, are left out. What is not followed here
is a ValueError and never a guess: fractions, other calendars and numerals, other languages' names.
"""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from lmchoice.tables.table import as_text

_LONGEST_CODE = 255  # Excel's own limit
_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|e[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL
)
_COLOUR = re.compile(r"\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]")
_CURRENCY = re.compile(r"\[\$([^-\]]*)(?:-(.*))?\]")
_ENGLISH = re.compile(r"[0-9a-f]{0,2}09|f[48]00|x-sys\w+|en\b[^,]*|")
_NO_OTHER_CALENDAR = re.compile(r"0*[0-9a-f]{0,4}|[a-z-]+")
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[0-9.]+)\]")
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<>": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_SECONDS = {"h": 3600, "m": 60, "s": 1}


class Token(NamedTuple):
    code: str  # in lower case; empty for literal text
    text: str  # what it shows where it has no other meaning


class Section(NamedTuple):
    tokens: tuple[Token, ...]
    condition: tuple[str, float] | None
    in_english: bool


def display(value: object, code: str) -> str:
    """`value` is as openpyxl gives it. Under General or Text, a number keeps all its digits."""
    if isinstance(value, bool):
        return str(value).upper()
    if code in ("General", "@", "") or (isinstance(value, str) and "@" not in code):
        return as_text(value)
    sections = _sections(code)
    if isinstance(value, str):
        return "".join(value if t.code == "@" else t.text for t in sections[-1].tokens)
    if isinstance(value, date | time | timedelta):
        return _moment(value, sections[0]).strip()
    if isinstance(value, int | float):
        return _signed_number(value, sections).strip()
    raise ValueError(code)


@lru_cache(1000)
def _sections(code: str) -> tuple[Section, ...]:
    if len(code) > _LONGEST_CODE:
        raise ValueError(code)
    parts: list[list[str]] = [[]]
    for piece in _TOKEN.findall(code):
        if piece == ";":
            parts.append([])
        else:
            parts[-1].append(piece)
    return tuple(map(_section, parts))


def _section(pieces: list[str]) -> Section:
    tokens, condition, in_english = [], None, True
    for piece in pieces:
        if piece[0] in '"\\':
            tokens.append(Token("", piece[1:-1] if piece[0] == '"' else piece[1:]))
        elif currency := _CURRENCY.fullmatch(piece):
            locale = (currency[2] or "").lower()
            if not _NO_OTHER_CALENDAR.fullmatch(locale):
                raise ValueError(piece)
            in_english &= bool(_ENGLISH.fullmatch(locale))
            tokens.append(Token("", currency[1]))
        elif compared := _CONDITION.fullmatch(piece):
            condition = compared[1], float(compared[2])
        elif piece[0] not in "_*" and not _COLOUR.fullmatch(piece.lower()):
            tokens.append(Token(piece.lower(), piece))
    return Section(tuple(tokens), condition, in_english)


def _literal(token: Token) -> str:
    if len(token.code) > 1 or token.code in tuple("abdeghmnrsy"):  # these have other meanings
        raise ValueError(token.text)
    return token.text


def _signed_number(value: float, sections: tuple[Section, ...]) -> str:
    """Sections are for positive numbers, negative ones and zero, unless they have conditions."""
    usable = [s for s in sections[:3] if all(token.code != "@" for token in s.tokens)]
    if not usable:
        return as_text(value)
    if any(section.condition for section in usable):
        met = [
            s
            for s in usable
            if not s.condition or _COMPARISONS[s.condition[0]](value, s.condition[1])
        ]
        if value < 0 or not met:  # programs disagree on the sign
            raise ValueError(value)
        return _number(value, met[0].tokens)
    place = 1 if value < 0 else 2 if value == 0 else 0
    if place < len(usable):
        return _number(abs(value), usable[place].tokens)
    text = _number(abs(value), usable[0].tokens)
    return f"-{text}" if value < 0 and text != _number(0, usable[0].tokens) else text


def _number(value: float, tokens: tuple[Token, ...]) -> str:
    codes = [token.code for token in tokens]
    if "general" in codes:
        return "".join(as_text(value) if t.code == "general" else _literal(t) for t in tokens)
    if "/" in codes:
        raise ValueError("a fraction")
    amount = Decimal(f"{value:.15g}").scaleb(2 * codes.count("%"))  # a sheet has 15 digits
    mark = next((i for i, code in enumerate(codes) if code in ("e+", "e-")), None)
    if mark is None:
        return _decimal(amount, tokens)
    whole = codes[: codes.index(".") if "." in codes else mark]
    if sum(code in _DIGITS for code in whole) != 1:
        raise ValueError("engineering notation")
    figures = sum(code in _DIGITS for code in codes[:mark])
    amount = Context(prec=figures, rounding=ROUND_HALF_UP).plus(amount)
    power = amount.adjusted() if amount else 0
    sign = "-" if power < 0 else codes[mark][1].replace("-", "")
    exponent = _decimal(Decimal(abs(power)), tokens[mark + 1 :])
    return f"{_decimal(amount.scaleb(-power), tokens[:mark])}{tokens[mark].text[0]}{sign}{exponent}"


def _decimal(amount: Decimal, tokens: tuple[Token, ...]) -> str:
    codes = [token.code for token in tokens]
    texts = ["" if token.code in _DIGITS else _literal(token) for token in tokens]
    if not (slots := [i for i, code in enumerate(codes) if code in _DIGITS]):
        return "".join(texts)
    point = codes.index(".") if "." in codes else len(codes)
    before, after = [i for i in slots if i < point], [i for i in slots if i > point]
    grouped = False
    for i in range(slots[0], len(codes)):
        if codes[i] == "," and not texts[i - 1]:  # between digits it groups; after them, scales
            texts[i] = ""
            if before and i < before[-1]:
                grouped = True
            else:
                amount = amount.scaleb(-3)
    rounded = amount.quantize(Decimal(1).scaleb(-len(after)), context=_EXACT)
    whole, _, fraction = f"{rounded:f}".partition(".")
    for i, digit in zip_longest(after, fraction.rstrip("0")):
        texts[i] = digit or ("0" if codes[i] == "0" else "")
    for i, digit in zip_longest(reversed(before), whole.lstrip("0")[::-1][: len(before)]):
        texts[i] = digit or ("0" if codes[i] == "0" else "")
    first = before[0] if before else point
    texts[first] = whole.lstrip("0")[: -len(before) or None] + texts[first]
    if grouped:
        digits = "".join(texts[i] for i in before)
        if len("".join(texts[first : before[-1] + 1])) > len(digits):
            raise ValueError("text among grouped digits")
        groups = [digits[max(end - 3, 0) : end] for end in range(len(digits), 0, -3)]
        texts[first : before[-1] + 1] = [",".join(reversed(groups))]
    return "".join(texts)


def _moment(value: date | time | timedelta, section: Section) -> str:
    """A date, a time of day or a duration."""
    codes = [token.code for token in section.tokens]
    decimals = codes.count("0")  # of a second
    day, elapsed = _day_and_time(value, decimals)
    if section.condition or elapsed < timedelta(0) or decimals > 3:
        raise ValueError(value)
    seconds, fraction = elapsed // timedelta(seconds=1), iter(f"{elapsed.microseconds:06}")
    clock = {"h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    half = "AM" if clock["h"] < 12 else "PM"
    if "am/pm" in codes:
        clock["h"] = clock["h"] % 12 or 12
    units = {
        i: code.strip("[]")
        for i, code in enumerate(codes)
        if re.fullmatch(r"[ymdhs]+|\[(?:h+|m+|s+)\]", code)
    }
    letters = ["", *(unit[0] for unit in units.values()), ""]
    texts = {}
    for order, (i, unit) in enumerate(units.items(), 1):
        beside_time = letters[order - 1] == "h" or letters[order + 1] == "s"
        if codes[i].startswith("["):
            texts[i] = f"{seconds // _SECONDS[unit[0]]:0{len(unit)}}"
        elif unit[0] in "hs" or (unit in ("m", "mm") and beside_time):
            texts[i] = f"{clock[unit[0]]:0{min(len(unit), 2)}}"
        elif day is None or (unit[:3] in ("mmm", "ddd") and not section.in_english):
            raise ValueError(unit)
        else:
            texts[i] = _date_part(day, unit)
    texts |= {i: next(fraction) for i, code in enumerate(codes) if code == "0"}
    texts |= {i: half for i, code in enumerate(codes) if code == "am/pm"}
    return "".join(texts.get(i) or _literal(token) for i, token in enumerate(section.tokens))


def _day_and_time(value: date | time | timedelta, decimals: int) -> tuple[date | None, timedelta]:
    """Rounded to so many `decimals` of a second."""
    half_step = timedelta(seconds=0.5 / 10**decimals)
    if isinstance(value, timedelta):
        return None, value + half_step
    if isinstance(value, time):
        return None, datetime.combine(date.min, value) - datetime.min + half_step
    moment = (value if isinstance(value, datetime) else datetime.combine(value, time())) + half_step
    return moment.date(), moment - datetime.combine(moment.date(), time())


def _date_part(day: date, unit: str) -> str:
    if unit[0] == "y":
        return f"{day.year % 100:02}" if len(unit) <= 2 else str(day.year)
    if len(unit) <= 2:
        return f"{day.month if unit[0] == 'm' else day.day:0{len(unit)}}"
    name = _MONTHS.split()[day.month - 1] if unit[0] == "m" else _DAYS.split()[day.weekday()]
    return name[:3] if len(unit) == 3 else name[0] if unit == "mmmmm" else name
