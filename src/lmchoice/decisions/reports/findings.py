"""The conclusions of an analysis, in sentences. They rest on the robust form alone."""

from collections.abc import Iterator, Sequence

from lmchoice.decisions.seu.wording import (
    NOT_CONVERGED,
    NOT_MEASURED,
    SYMBOLS,
    Entry,
    flagged,
    number,
    series_name,
    side,
    spanned,
)
from lmchoice.report.prose import listed

_MOST_PAIRS = 12
_MOST_NAMES = 6


def cautions(results: Entry) -> list[str]:
    """Each distinct note once, with the conditions that it is about."""
    about: dict[str, dict[str, None]] = {}
    for fit in results["fits"]:
        for note in fit["notes"]:
            about.setdefault(note, {})[fit["condition"]] = None
    found = []
    for note, names in about.items():
        everywhere = len(names) == len(results["conditions"]) > 1
        subject = "Every condition" if everywhere else listed(list(names), _MOST_NAMES)
        found.append(f"{subject}: {note}")
    for each in results["hierarchical"]:
        for label, form in each["forms"].items():
            if problems := form["diagnostics"]["problems"]:
                found.append(
                    f"The {label} hierarchical fit of {each['choice_model']} has not converged "
                    f"({', '.join(problems)}). Do not rely on its numbers."
                )
    return [*found, *results["notes"]]


def findings(results: Entry) -> list[str]:
    return [
        *map(_trend, results["trends"]),
        *_differences(results),
        *map(_context, results["contexts"]),
        *(text for each in results["hierarchical"] for text in _hierarchy(each)),
        *(_comparison(each["condition"], each) for each in results["comparison"]),
        *_survival(results["sensitivity"]),
    ]


def _direction(interval: Entry, standing: Entry) -> int | None:
    """1 or -1 if the 90% interval lies wholly on that side of zero, and 0 if it does not.

    None if flags on the fits behind it leave that open.
    """
    found = side(interval["q05"], interval["q95"])
    return found if not standing["flags"] or found in standing.get("can_show", ()) else None


def _claim(interval: Entry, standing: Entry, words: tuple[str, str, str], figures: str) -> str:
    """A verdict and the figures behind it. `words` are for below zero, undecided and above."""
    if NOT_MEASURED in standing["flags"]:  # the figures would be the prior's
        others = [flag for flag in standing["flags"] if flag == NOT_CONVERGED]
        return flagged(f"no conclusion. A sensitivity behind it is {NOT_MEASURED}", others) + "."
    found = _direction(interval, standing)
    return f"{'no conclusion' if found is None else words[1 + found]}. {figures}."


def _trend(entry: Entry) -> str:
    found = entry["robust"]
    figures = (
        f"The slope is {spanned(found['slope'], found['flags'])}, and "
        f"P(negative) = {found['p_negative']:.2f}"
    )
    claim = _claim(found["slope"], found, ("falls", "no clear trend", "rises"), figures)
    return f"{SYMBOLS[entry['parameter']]} over temperature ({series_name(entry)}): {claim}"


def _differences(results: Entry) -> list[str]:
    """Pairs that no trend speaks for."""
    covered = [set(each["conditions"]) for each in results["trends"]]
    pairs = [
        each
        for each in results["pairs"]
        if not any({each["first"], each["second"]} <= names for names in covered)
    ]
    found = list(map(_pair, pairs[:_MOST_PAIRS]))
    rest = len(pairs) - len(found)
    return found + [f"{rest} further pairs are in the table of pairs."] * (rest > 0)


def _pair(entry: Entry) -> str:
    found = entry["robust"]
    words = "higher in the second", "no clear difference", "higher in the first"
    figures = f"The ratio is {spanned(found['ratio'], found['flags'])}"
    return (
        f"{SYMBOLS[entry['parameter']]} in {entry['first']} against {entry['second']} "
        f"({entry['choice_model']}): {_claim(found['difference'], found, words, figures)}"
    )


def _context(entry: Entry) -> str:
    found = entry["robust"]["aggregate"]
    words = "ω is higher", "no clear difference", "α is higher at this scale of the features"
    figures = f"The mean of α − ω is {spanned(found['difference'], found['flags'])}"
    claim = _claim(found["difference"], found, words, figures)
    return f"α against ω ({series_name(entry)}): {claim}"


def _hierarchy(entry: Entry) -> Iterator[str]:
    name, forms = f"hierarchical {entry['choice_model']}", entry["forms"]
    for effect in forms["linear"]["effects"]:
        words = "negative", "no clear effect", "positive"
        figures = f"It is {spanned(effect, effect['flags'])}"
        yield (
            f"Effect of {effect['predictor']} on log {SYMBOLS[effect['parameter']]} ({name}): "
            f"{_claim(effect, effect, words, figures)}"
        )
    if "curved" in forms:
        linear = {effect["predictor"] for effect in forms["linear"]["effects"]}
        factors = ", ".join(
            _factor(each) for each in forms["curved"]["effects"] if each["predictor"] not in linear
        )
        yield f"Bayes factor of a curved trend over a linear one ({name}): {factors}."
    for table in entry["comparison"]:
        yield _comparison(name, table)


def _factor(effect: Entry) -> str:
    figure = "no figure" if NOT_MEASURED in effect["flags"] else number(effect["bayes_factor"])
    return flagged(f"{figure} for {SYMBOLS[effect['parameter']]}", effect["flags"])


def _comparison(subject: str, table: Entry) -> str:
    best, *rest = table["models"]
    heading = f"Held-out {' and '.join(table['contexts'])} menus ({subject})"
    if any(each["flags"] for each in table["models"]):
        return f"{heading}: no conclusion ({NOT_CONVERGED})."
    # Below 4, the standard error of a difference is itself unreliable.
    close = [e["model"] for e in rest if -e["difference"] < max(2 * e["difference_se"], 4)]
    if close:
        rivals = listed(close, _MOST_NAMES)
        return f"{heading}: {best['model']} leads, but is not clearly ahead of {rivals}."
    return f"{heading}: {best['model']} clearly predicts best."


def _survival(variations: Sequence[Entry]) -> Iterator[str]:
    """Whether each conclusion is the same under every variation."""
    verdicts: dict[str, dict[str, int | None]] = {}
    for each in variations:
        sides = {
            f"the trend in {SYMBOLS[t['parameter']]} ({series_name(t)})": _direction(t["slope"], t)
            for t in each["trends"]
        }
        for entry in each["contexts"]:
            mean = entry["aggregate"]
            sides[f"α against ω ({series_name(entry)})"] = _direction(mean["difference"], mean)
        for subject, found in sides.items():
            verdicts.setdefault(subject, {})[each["variation"]] = found
    for subject, by_variation in verdicts.items():
        if (first := next(iter(by_variation.values()))) is None:
            continue
        changed = [label for label, found in by_variation.items() if found not in (first, None)]
        flagged_in = [label for label, found in by_variation.items() if found is None]
        text = f"changes with: {'; '.join(changed)}" if changed else "does not change"
        if flagged_in:
            text += f". Flagged fits leave it open with: {'; '.join(flagged_in)}"
        yield f"Under other priors and scales, the conclusion on {subject} {text}."
