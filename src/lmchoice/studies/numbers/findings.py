"""What a number study found, in sentences computed from its tables."""

from typing import Any

import pandas as pd

from lmchoice.report.prose import counted, listed
from lmchoice.studies.numbers.analyses import Analyses
from lmchoice.studies.numbers.heuristics import SEPARABLE
from lmchoice.studies.numbers.validation import CONTROL

_SMALL_CHANGE = 0.01  # in TV; less than separates float32 from bfloat16

_HEURISTICS = (  # the measure, what is favoured or avoided, the range to quote, and the unit
    ("endpoints", "the endpoints", 30, "times their uniform share"),
    # Not their set ratio, which falls whenever one favourite takes the mass.
    ("multiples_of_10_vs_others_top1", "multiples of 10", 100, "times as likely as others"),
    ("odd_vs_even_top1", "odd numbers", 100, "times as likely as even ones"),
    ("midpoint", "the midpoint", 100, "of comparable integers are less likely"),
    (
        "prime_vs_composite_by_hundreds",
        "primes",
        SEPARABLE,
        "times as likely as nearby composites that are no multiple of 3",
    ),
    (
        "multiples_of_3_by_hundreds",
        "multiples of 3",
        SEPARABLE,
        "times as likely as other nearby composites",
    ),
)
_LEANINGS = {
    "avoided": "avoid {}",
    "favoured": "favour {}",
    "not clear": "show no clear preference for or against {}",
    "depends on wording": "favour or avoid {} depending on the wording",
}


def findings(analyses: Analyses, validation: pd.DataFrame) -> list[str]:
    sentences = [
        _tuning(analyses),
        *(_heuristic(analyses, *each) for each in _HEURISTICS),
        _modes(analyses),
        *(_named(analyses, integer) for integer in analyses.results.study.named),
        _sampler(analyses),
        _people(analyses),
        _languages(analyses),
        _choices(analyses),
        _validation(validation),
        _exclusions(analyses),
    ]
    return [each for each in sentences if each]


def basis(analyses: Analyses) -> str | None:
    """A warning, when there are too few models for any finding to be general."""
    lines = analyses.results.rows.line.nunique()
    if lines >= 6:
        return None
    return (
        f"These findings rest on {counted(lines, 'model line')}. They describe those checkpoints, "
        "not tuning in general: a sign test needs six pairs to reach p < 0.05."
    )


def inexact(analyses: Analyses) -> str | None:
    """A warning, when some rows come from replies."""
    rows = analyses.results.rows
    rough = rows[rows.kind != "exact"]
    if rough.empty:
        return None
    noise = rough.noise_tv.dropna()
    inflation = (
        f" Sampling noise alone would give these a TV of {noise.min():.2f} to {noise.max():.2f}, "
        "and can make or hide a heuristic: see noise_tv in tables/rows.csv before comparing with "
        "exact rows."
    )
    return (
        f"{len(rough):,} of {len(rows):,} rows come from replies, and are not exact: those of "
        f"{listed(list(rough.model.unique()))}." + (inflation if len(noise) else "")
    )


def _wordings(row: Any, form: str, parity: float | None) -> str:
    if row.wordings < 2:
        return "one wording only"
    span = (
        f"{row.wording_low:{form}} to {row.wording_high:{form}} across {row.wordings:.0f} wordings"
    )
    crosses = parity is not None and row.wording_low < parity < row.wording_high
    return f"{span}, which disagree on the direction" if crosses else span


def _at(table: pd.DataFrame, n: int) -> pd.DataFrame:
    """The rows for the range nearest n that has a figure."""
    ranges = sorted(set(table.n[table["count"] > 0] if "count" in table else table.n))
    nearest = min(ranges, key=lambda each: max(each / n, n / each), default=None)
    return table[table.n == nearest]


def _tuning(analyses: Analyses) -> str:
    table = _at(analyses.tuning[analyses.tuning.measure == "tv"], 30)
    if table.empty:
        return (
            "The effect of tuning could not be measured: no line has both a base checkpoint and a "
            "tuned prefill with enough valid mass."
        )
    row = table.iloc[0]
    change, pairs = row["median"], row["count"]
    figure = f"TV {change:+.3f}; {_wordings(row, '+.3f', None)}"
    if row.wording_low < -_SMALL_CHANGE and row.wording_high > _SMALL_CHANGE:
        effect = "moved the distribution away from uniform or towards it, depending on the wording"
    elif abs(change) < _SMALL_CHANGE:
        effect = "left the distance from uniform almost unchanged"
    else:
        effect = "moved the distribution " + ("away from" if change > 0 else "towards") + " uniform"
    if pairs == 1:
        return f"At N = {row.n}, tuning {effect} ({figure}). This rests on one pair."
    evidence = f"{row.up} of {pairs} pairs moved away from uniform and {row.down} towards it"
    if row.sign_test_p >= 0.05:
        return (
            f"At N = {row.n}, no general effect of tuning is shown: {evidence} "
            f"(sign test p = {row.sign_test_p:.2g}; median {figure})."
        )
    return (
        f"At N = {row.n}, tuning {effect} (median {figure}): {evidence} "
        f"(sign test p = {row.sign_test_p:.2g})."
    )


def _heuristic(analyses: Analyses, name: str, subject: str, n: int, unit: str) -> str | None:
    table = _at(analyses.heuristics[analyses.heuristics.measure == name], n)
    if table.empty:
        return None
    sentences: list[str] = []
    for _, row in table[table["count"] > 0].sort_values("group", ascending=False).iterrows():
        figure = f"{row['median']:.2f}" + ("" if sentences else f" {unit}")
        evidence = f"{figure}; {_wordings(row, '.2f', None)}; {counted(row['count'], 'condition')}"
        who = row.group.capitalize() if sentences else f"At N = {row.n}, {row.group}"
        sentences.append(
            f"{who} checkpoints {_LEANINGS[row.leaning].format(subject)} ({evidence})."
        )
    return " ".join(sentences)


def _modes(analyses: Analyses) -> str | None:
    modes = analyses.modes[analyses.modes.group == "tuned"]
    clauses = []
    for n, rows in modes.groupby("n"):
        top = rows[rows.conditions == rows.conditions.max()]
        first = top.iloc[0]
        if first.conditions == 1 and first["of"] > 1:
            clauses.append(f"none shared at N = {n}")
        else:
            clauses.append(
                f"{' or '.join(top['mode'])} at N = {n} ({first.conditions} of {first['of']})"
            )
    return f"The leading mode among tuned conditions: {'; '.join(clauses)}." if clauses else None


def _named(analyses: Analyses, integer: int) -> str | None:
    table = _at(analyses.named[analyses.named.integer == integer], 30)
    if table.empty:
        return None
    row = table.iloc[0]
    levels = (
        f"P({integer}) at N = {row.n:.0f} is {row.base_over_uniform:.2f} times uniform before "
        f"tuning and {row.tuned_over_uniform:.2f} after (change in probability: "
        f"{_wordings(row, '+.3f', 0)})."
    )
    if row["count"] == 1:
        return f"{levels} This rests on one pair."
    verdict = "" if row.sign_test_p < 0.05 else ", so no consistent effect is shown"
    return f"{levels} It rose in {row.up:.0f} pairs and fell in {row.down:.0f}{verdict}."


def _sampler(analyses: Analyses) -> str | None:
    table = analyses.sampler
    table = _at(table[(table.group == "tuned") & (table.temperature == 1)], 30)
    clauses = [
        f"{row['filter']} changes it by {row['median']:+.3f} ({_wordings(row, '+.3f', None)})"
        for _, row in table[table["count"] > 0].iterrows()
    ]
    if not clauses:
        return None
    return (
        f"At temperature 1 and N = {table.n.iloc[0]}, for the TV of tuned checkpoints: "
        f"{listed(clauses)}."
    )


def _people(analyses: Analyses) -> str | None:
    table = analyses.people
    table = _at(table[table.group == "tuned"], 100)
    if table.empty:
        return None
    phrases = {
        "fits": "share the avoidance of",
        "opposite": "do the opposite for",
        "not clear": "show no clear avoidance of",
        "depends on wording": "vary with the wording for",
    }
    clauses = [
        f"{phrase} {listed(list(table.people_avoid[table.verdict == verdict]))}"
        for verdict, phrase in phrases.items()
        if (table.verdict == verdict).any()
    ]
    return (
        "Against Kubovy and Psotka's account of people, tuned checkpoints at N = "
        f"{table.n.iloc[0]} {'; they '.join(clauses)}."
    )


def _languages(analyses: Analyses) -> str | None:
    table = _at(analyses.languages[analyses.languages.group == "tuned"], 100)
    if table.empty:
        return None
    kept, lost = table[table.kept > 0], list(table.wording[table.kept == 0])
    text = f"Too little valid mass remains in {listed(lost)}." if lost else ""
    if len(kept) > 1:
        low, high = (kept.sort_values("tv_normalized").iloc[place] for place in (0, -1))
        text = (
            f"Across languages at N = {low.n}, the normalised TV of tuned checkpoints runs from "
            f"{low.tv_normalized:.2f} ({low.wording}) to {high.tv_normalized:.2f} "
            f"({high.wording}). {text}"
        )
    origins = sorted(set(table.origin) - {""})
    return f"{text.strip()} The prompts are {listed(origins)}." if origins else text.strip()


def _choices(analyses: Analyses) -> str | None:
    table = analyses.choices[analyses.choices.group == "tuned"]
    clauses = [
        f"{row.task} {row.tv_normalized:.2f}"
        if row.kept
        else f"{row.task} has too little valid mass"
        for _, row in table.iterrows()
    ]
    if not clauses:
        return None
    return (
        "For choices that are not numbers, tuned checkpoints' normalised TV (0 is uniform, 1 is "
        f"always the same answer), from one wording each: {'; '.join(clauses)}."
    )


def _validation(table: pd.DataFrame) -> str:
    table = table[table.model != CONTROL]
    if table.empty:
        return "Exact results were not checked against sampled generations."
    if failed := list(table.model[table.verdict == "disagrees"]):
        return (
            f"Sampled generations DISAGREE with the exact result for {listed(failed)}. "
            "Do not use those numbers until that is explained."
        )
    weak = list(table.model[table.verdict == "too few valid"])
    sentences = []
    if agreed := len(table) - len(weak):
        sentences.append(
            f"Sampled generations agree with the exact result for {counted(agreed, 'checkpoint')} "
            f"({table.samples.iloc[0]:,} each; lowest p = {table.p_value.min():.2g})."
        )
    if weak:
        sentences.append(f"Too few samples are valid answers to check {listed(weak)}.")
    return " ".join(sentences)


def _exclusions(analyses: Analyses) -> str:
    rows = analyses.results.rows
    gone, priors = rows.excluded == "everywhere", rows[rows.is_prior]
    if analyses.exclusions.empty:
        return f"None of the {len(rows):,} rows is excluded."
    return (
        f"For low valid mass, {gone.sum():,} of {len(rows):,} rows are excluded everywhere, and "
        f"{(priors.excluded != '').sum():,} of {len(priors):,} from analyses of the model prior."
    )
