"""Options that point at others by their place, and so mean something else once they are moved."""

import re
from functools import lru_cache
from string import ascii_lowercase

_SHORT = 120  # characters; in a longer option, such as a text to be judged, only its start counts

_LISTED = r"(?:options?|answers?|choices?|alternatives?|statements?|responses?)"
_HOW_MANY = r"(?:all|none|both|neither|either|any|each|some|(?:more than )?one|two|three)"
_EARLIER = r"(?:above|below|foregoing|preceding|previous|aforementioned|following)"
_GOES_ON = rf"(?:{_LISTED}|are|is|can|may|apply|applies|except|but|and|mentioned|listed)"
_BY_PLACE = re.compile(
    "|".join(
        [
            rf"\b{_HOW_MANY} (?:of )?(?:the |these |those )?(?:two |three |\d )?(?:{_LISTED} )?"
            rf"(?:{_EARLIER}(?:\W*$|[,;:(]| {_GOES_ON}\b)|(?<=the )above(?![- ]average))",
            rf"\b{_HOW_MANY} of (?:these|those)(?: {_LISTED})?(?:\W*$| (?:are|is)\b)",
            rf"\b(?:the|as|see|listed|mentioned|given|named|{_LISTED}) (?:above|below)\W*$",
            rf"\b(?:above|preceding|previous|foregoing) {_LISTED}\b",
            rf"^(?:\w+ ){{0,2}}(?:the )?(?:first|last) (?:two|three|four)(?: {_LISTED}| only|\W*$)",
            r"^[an]ota$",
            # The same stock phrases in some other languages.
            r"\b(?:[lt][ao]s|d?[ao]s|respuestas|opciones|alternativas) (?:anteriores|acima)\b",
            r"\b(?:ci-dessus|(?:réponses|propositions) précédentes|(?:delle|le) precedenti)\b",
            r"\b(?:oben ?genannten?|obigen?|bovenstaande)\b|(?:выше)?перечисленн",
            r"^(?:以上|上述|上記)|^위의? 모[든두]",
        ]
    )
)
_LABEL = r"\(?\b(?:[a-z]|\d\d?)\b\)?"
_JOINT = r"(?: ?[,&+、和] ?(?:and |or )?| (?:and|or|nor|but not|y|e|et|und|и) )"
_BY_LABEL = re.compile(
    rf"(?:\b(?P<cue>both|either|neither|only|{_LISTED}) |^)"
    rf"(?P<labels>{_LABEL}(?:{_JOINT}(?:{_LISTED} )?{_LABEL})+)"
    r"(?(cue)|(?=$|[.,;: ]*$|[,;:] | (?:only|both|are|is|but|together)\b|[^ -~]))"
    rf"|\b(?:same as|opposite of|all (?:but|except)) (?:{_LISTED} )?(?P<label>{_LABEL})\W*$",
    re.ASCII,
)


@lru_cache(1024)
def positional_option(options: tuple[str, ...], numbered: bool) -> str | None:
    """The first option like "All of the above" or "Both A and B", if there is one.

    `numbered` says that the list is labelled 1, 2, 3, so that "1 and 2" points at its lines.
    """
    for option in options:
        text = " ".join(option[: _SHORT + 1].casefold().replace("*", "").split())
        look = re.Pattern.search if len(option) <= _SHORT else re.Pattern.match
        if look(_BY_PLACE, text):
            return option
        if (match := look(_BY_LABEL, text)) and _are_labels(match, len(options), numbered):
            return option
    return None


def _are_labels(match: re.Match[str], size: int, numbered: bool) -> bool:
    """Not so in "x and y", or in "1 or 2" as a quantity."""
    listed = re.sub(r" [ye] (?=\S+$)", " ", match["labels"] or match["label"])
    named = set(re.findall(r"\b(?:[a-z]|\d+)\b", listed, re.ASCII))
    if named <= set(ascii_lowercase[:size]):
        return True
    cued = match["cue"] not in (None, "only", "either")
    return (numbered or cued) and named <= {str(number + 1) for number in range(size)}
