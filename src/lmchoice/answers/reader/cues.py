"""A cue, such as "Verdict:", which stands between a reply's reasons and its answer."""

import re
from functools import lru_cache

_CLOSING_MARKUP = re.compile(r"[*_]+(?=\s)")


@lru_cache(64)
def cue_pattern(cue: str) -> re.Pattern[str]:
    """The cue where a line or a sentence begins, in any letter case, bold or as a heading."""
    words = cue.strip().removesuffix(":")
    colon = r"[*_]{0,2}:" if words != cue.strip() else ""
    lead = r"(?:^|[.!?] )[ #*_>-]{0,8}(?:(?:my|the|final|overall) ){0,3}"
    return re.compile(f"{lead}{re.escape(words)}{colon}", re.I | re.M)


def after_cue(cue: str, text: str, start: int) -> int | None:
    """Where the text after the last cue begins, if there is one from `start` on."""
    ends = [start + found.end() for found in cue_pattern(cue).finditer(text[start:])]
    if not ends:
        return None
    closing = _CLOSING_MARKUP.match(text, ends[-1])
    return closing.end() if closing else ends[-1]
