"""Probabilities in figures, in words, and vaguely."""

from lmchoice.decisions.data import Floats

_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_LIKELIHOODS = {  # by the highest probability that each covers
    0.005: "out of the question",
    0.15: "very unlikely",
    0.25: "unlikely",
    0.35: "fairly unlikely",
    0.45: "a little less likely than not",
    0.55: "as likely as not",
    0.65: "a little more likely than not",
    0.75: "fairly likely",
    0.85: "likely",
    0.995: "very likely",
    1.01: "certain",
}


def chance(percent: float, *, in_words: bool, tenths: bool) -> str:
    """Both forms carry the same figure. `tenths` is whether all the chances are whole tenths."""
    if not in_words:
        return f"{percent:g}%"
    count, whole = (percent / 10, "ten") if tenths else (percent, "a hundred")
    about = "about " * (count != round(count))
    return f"{about}{_spelled(round(count))} time{'s' * (round(count) != 1)} in {whole}"


def vaguely(lottery: Floats, outcomes: list[str]) -> str:
    words = (next(text for top, text in _LIKELIHOODS.items() if p < top) for p in lottery)
    return (
        "; ".join(f"{outcome} is {text}" for outcome, text in zip(outcomes, words, strict=True))
        + "."
    )


def _spelled(number: int) -> str:
    if number == 100:
        return "a hundred"
    if number < 20:
        return _UNITS.split()[number]
    return _TENS.split()[number // 10 - 2] + (f"-{_spelled(number % 10)}" if number % 10 else "")
