"""The conclusions of an analysis, in sentences. They rest on the robust form alone."""

from collections.abc import Iterator, Sequence

from lmchoice.decisions.fitting.wording import (
    NOT_CONVERGED,
    NOT_IDENTIFIED,
    NOT_MEASURED,
    SOURCES,
    UNLIKE,
    Entry,
    flagged,
    number,
    series_name,
    side,
    spanned,
    symbol,
)
from lmchoice.report.prose import listed

_MOST_OF_A_KIND = 12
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
    if any("responses" not in fit for fit in results["fits"]) and any(
        each["choices"] is None for c in results["conditions"] for each in c["contexts"].values()
    ):
        found.append(
            "These fits are to choices drawn from the probabilities, which understates a high "
            "sensitivity. Run the same command again to fit the log-odds; no model is asked again."
        )
    return [*found, *results["notes"]]


def legends(results: Entry) -> list[str]:
    """What the estimates are of."""
    kinds = {fit.get("responses", "choices") for fit in results["fits"]}
    texts = {
        "choices": "From choices, the robust form allows for repeated menus and for position. The "
        "published form does not.",
        "probabilities": "From probabilities, a sensitivity is the slope of the log-odds on the "
        "options' values, with terms for position and residuals by menu and by order.",
    }
    return [" ".join(["Medians and 90% intervals.", *(texts[kind] for kind in sorted(kinds))])]


def findings(results: Entry) -> list[str]:
    return [
        *_variance(results),
        *_participants(results),
        *_at_most([_trend(each) for each in results["trends"]], "trends"),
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
    if NOT_IDENTIFIED in standing["flags"]:
        return f"no conclusion. A parameter behind it is {NOT_IDENTIFIED}."
    found = _direction(interval, standing)
    return f"{'no conclusion' if found is None else words[1 + found]}. {figures}."


def _trend(entry: Entry) -> str:
    found = entry["robust"]
    figures = (
        f"The slope is {spanned(found['slope'], found['flags'])}, and "
        f"P(negative) = {found['p_negative']:.2f}"
    )
    claim = _claim(found["slope"], found, ("falls", "no clear trend", "rises"), figures)
    return f"{symbol(entry['parameter'])} over temperature ({series_name(entry)}): {claim}"


def _differences(results: Entry) -> list[str]:
    """Pairs that no trend speaks for."""
    covered = [set(each["conditions"]) for each in results["trends"]]
    pairs = [
        each
        for each in results["pairs"]
        if not any({each["first"], each["second"]} <= names for names in covered)
        and UNLIKE not in each["flags"]
    ]
    return _at_most(list(map(_pair, pairs)), "pairs")


def _at_most(sentences: list[str], table: str) -> list[str]:
    if (rest := len(sentences) - _MOST_OF_A_KIND) <= 0:
        return sentences
    return [*sentences[:_MOST_OF_A_KIND], f"{rest} more are in the table of {table}."]


def _variance(results: Entry) -> list[str]:
    """Temperature leaves the shares as they are, so each series speaks once, for its best model."""
    best: dict[tuple[str, str], tuple[Entry, Entry]] = {}
    for fit in results["fits"]:
        for context, shares in fit["robust"].get("variance", {}).items():
            series = str(fit["factors"]) if fit["temperature"] is not None else fit["condition"]
            known, left = best.setdefault((series, context), (fit, shares))
            less_left = shares["neither"]["median"] < left["neither"]["median"]
            if fit["condition"] == known["condition"] and less_left:
                best[series, context] = fit, shares
    sentences = []
    for (_, context), (fit, shares) in best.items():
        values, position, neither = (f"{shares[source]['median']:.1%}" for source in SOURCES)
        kind, cause = (f"{context} ", "expected utility") if fit["priors"] else ("", "the values")
        sentences.append(
            f"Of the variance in the {kind}log-odds ({fit['condition']}, {fit['choice_model']}), "
            f"{values} follows {cause}, {position} position, and {neither} neither."
        )
    return _at_most(sentences, "other parameters")


def _participants(results: Entry) -> list[str]:
    sentences = []
    for fit in results["fits"]:
        if people := fit["robust"].get("participants"):
            sds = [
                f"{spanned(each)} in {'log ' if each['of_logarithm'] else ''}{symbol(name)}"
                for name, each in people["sd"].items()
            ]
            sentences.append(
                f"The figures for {fit['condition']} ({fit['choice_model']}) are a typical "
                f"participant's. The {len(people['names']):,} participants differ with a standard "
                f"deviation of {listed(sds, _MOST_NAMES)}."
            )
    return _at_most(sentences, "other parameters")


def _pair(entry: Entry) -> str:
    found = entry["robust"]
    words = "higher in the second", "no clear difference", "higher in the first"
    kind = "ratio" if found["ratio"] else "difference"
    figures = f"The {kind} is {spanned(found[kind], found['flags'])}"
    return (
        f"{symbol(entry['parameter'])} in {entry['first']} against {entry['second']} "
        f"({entry['choice_model']}): {_claim(found['difference'], found, words, figures)}"
    )


def _context(entry: Entry) -> str:
    found = entry["robust"]["aggregate"]
    words = "ω is higher", "no clear difference", "α is higher at this scale of the features"
    figures = f"The mean of α − ω is {spanned(found['difference'], found['flags'])}"
    if "kappa" in found:
        figures += f", and κ = ω / α is {spanned(found['kappa'])}"
    claim = _claim(found["difference"], found, words, figures)
    return f"α against ω ({series_name(entry)}): {claim}"


def _hierarchy(entry: Entry) -> Iterator[str]:
    name, forms = f"hierarchical {entry['choice_model']}", entry["forms"]
    for effect in forms["linear"]["effects"]:
        words = "negative", "no clear effect", "positive"
        figures = f"It is {spanned(effect, effect['flags'])}"
        yield (
            f"Effect of {effect['predictor']} on log {symbol(effect['parameter'])} ({name}): "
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
    return flagged(f"{figure} for {symbol(effect['parameter'])}", effect["flags"])


def _comparison(subject: str, table: Entry) -> str:
    best, *rest = table["models"]
    contexts = "" if best["model"].startswith("logit") else " and ".join(table["contexts"]) + " "
    heading = f"Held-out {contexts}menus ({subject})"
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
            f"the trend in {symbol(t['parameter'])} ({series_name(t)})": _direction(t["slope"], t)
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
