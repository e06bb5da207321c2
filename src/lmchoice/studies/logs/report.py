"""A tallied log's report."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.answers.distribution import BARELY_ANSWERED
from lmchoice.answers.reader import MISSES
from lmchoice.errors import StorageError
from lmchoice.report.explorer import View, explorer
from lmchoice.report.figures import GREY
from lmchoice.report.parts import (
    Bullets,
    Caution,
    Figure,
    Part,
    Report,
    Section,
    Table,
    Text,
    records,
)
from lmchoice.report.prose import counted, listed
from lmchoice.results.by_option import OptionValues, by_option
from lmchoice.store.folder import RunFolder
from lmchoice.studies.logs.tallies import Tallies, Tally, read_tallies
from lmchoice.studies.numbers.heuristics import MEASURES, against_noise, measure, noise_ranges
from lmchoice.views.wording import event, percent, printable, quote

_SIMULATED_OPTIONS = 100_000  # over distinct sizes of group; later groups get no noise range
_MOST_DRAWN = 70
_MOST_NAMED = 5
_COUNTS = ["samples", "valid", *MISSES, "failed", "unread_shift"]  # what became of the replies
_BY_OPTION = ["group", "option", "count", "joint", "probability", "lower", "upper", "kind"]
_HEADLINE = {
    "endpoints": "the endpoints",
    "multiples_of_10": "multiples of 10",
    "odd": "odd numbers",
    "primes": "primes",
}


def build_report(folder: RunFolder) -> Report:
    try:
        tallies = read_tallies(folder.contents)
    except (KeyError, TypeError) as error:
        raise StorageError(
            f"the run.json in {folder.path} is damaged: tally the log again"
        ) from error
    return report_of(tallies)


def report_of(tallies: Tallies) -> Report:
    first, groups = tallies[0].distribution, _groups(tallies)
    heuristics, replies = _heuristics(tallies, groups), _replies(tallies)
    missed = replies[replies.option.isna()].sort_values("count", ascending=False, kind="stable")
    views = [View(tuple(each.group.values()), [each.distribution], [""]) for each in tallies]
    findings = [*_unread(groups), *_barely_answered(tallies), *_findings(groups, heuristics)]
    sections = [
        Section("Findings", [*map(Caution, first.prompt.notes), Bullets(findings)]),
        Section("Distributions", [explorer(list(tallies[0].group), [""], views, (0, 0))]),
        Section("Groups", [*_figure(groups), Table("Every group", groups, "groups")]),
        Section("Heuristics", _heuristic_parts(heuristics)),
        Section(
            "Replies that are no option",
            [
                Table(
                    "Commonest first",
                    missed[["group", "text", "count", "reading"]],
                    "replies",
                    folded=True,
                )
            ],
        ),
    ]
    values = [OptionValues.of(tally.distribution) for tally in tallies]
    tables = {
        "groups": groups,
        "distributions": by_option(groups.assign(kind="sampled"), values, _BY_OPTION + _COUNTS),
        "heuristics": heuristics,
        "replies": replies,
    }
    summary = {
        "kind": "tally",
        "findings": findings,
        "notes": first.prompt.notes,
        "groups": records(groups),
    }
    subtitle = f"{first.source.model} · {groups.samples.sum():,} replies · sampled"
    if first.question.extract is not None:
        subtitle += f" · {event(first.question)}"
    return Report("Logged replies", subtitle, sections, summary, tables)


def _groups(tallies: Tallies) -> pd.DataFrame:
    """The lines of their `Results`, under a log's names."""
    lines = tallies.results.lines.rename(columns={"row": "group", "replies": "samples"})
    lines = lines.astype(dict.fromkeys(["samples", *MISSES], int))
    by = pd.DataFrame([tally.group for tally in tallies], index=lines.index).add_prefix("by_")
    groups = lines.join(by).assign(
        options=[len(tally.distribution.options) for tally in tallies],
        valid=[tally.sample.size - tally.sample.unread for tally in tallies],
        failed=[tally.failed for tally in tallies],
        noise_tv=np.array([tally.distribution.noise_tv for tally in tallies], dtype=float),
    )
    return groups[["group", *by, "options", *_COUNTS, "tv", "noise_tv", "mode", "p_mode"]]


def _replies(tallies: list[Tally]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "group": tally.label,
            "text": text,
            "count": count,
            "option": tally.distribution.options[read] if isinstance(read, int) else None,
            "reading": "valid" if isinstance(read, int) else read,
        }
        for tally in tallies
        for text, count, read in tally.sample.replies
    )


def _heuristics(tallies: list[Tally], groups: pd.DataFrame) -> pd.DataFrame:
    simulated: dict[tuple[int, int, int], int] = {}
    rows = []
    for each, counts in zip(tallies, groups[_COUNTS].itertuples(index=False), strict=True):
        d = each.distribution
        low = _lowest(d.options)
        if low is None or d.probabilities is None:
            continue
        size = low, len(d.options), int(each.sample.counts.sum())
        if sum(simulated.values()) < _SIMULATED_OPTIONS:
            simulated[size] = max(len(d.options), 500)
        ranges = noise_ranges(*size) if size in simulated else {}
        for name, value in measure(d.probabilities, low).items():
            noise = ranges.get(name)
            ends = noise or (np.nan, np.nan)
            rows.append((each.label, name, value, *ends, against_noise(value, noise), *counts))
    columns = ["group", "measure", "value", "noise_low", "noise_high", "verdict"]
    return pd.DataFrame(rows, columns=[*columns, *_COUNTS])


def _heuristic_parts(heuristics: pd.DataFrame) -> list[Part]:
    if heuristics.empty:
        return [Text("These need a range of integers, and enough valid replies.")]
    shown = heuristics.drop(columns=[*MISSES, "failed"])
    titles = {name: each.title for name, each in MEASURES.items()}
    return [
        Text(
            "Each measure is beside the central 95% of what a uniform generator shows with as many "
            "valid replies. About one value in twenty falls outside it by chance."
        ),
        Table("Every measure", shown.replace({"measure": titles}), "heuristics", folded=True),
    ]


def _lowest(options: tuple[str, ...]) -> int | None:
    """The first option, if they are a run of integers small enough to sieve."""
    first = options[0]
    if len(options) < 2 or len(first) > 10 or not first.removeprefix("-").isdecimal():
        return None
    return (
        int(first)
        if options == tuple(map(str, range(int(first), int(first) + len(options))))
        else None
    )


def _unread(groups: pd.DataFrame) -> list[str]:
    missed = ", ".join(f"{groups[name].sum():,} {name}" for name in MISSES)
    sentences = [
        f"Of {groups.samples.sum():,} replies in {counted(len(groups), 'group')}, "
        f"{groups.valid.sum():,} are one of the options. The rest: {missed}."
    ]
    answered = groups.dropna(subset="mode")
    if answered.unread_shift.any():
        worst = answered.iloc[int(answered.unread_shift.argmax())]
        where = f", in {worst.group}" if len(groups) > 1 else ""
        sentences.append(
            "Had the rest been answers, an option's share could move by up to "
            f"{100 * worst.unread_shift:.3g} percentage points{where}."
        )
    return sentences


def _barely_answered(tallies: list[Tally]) -> list[str]:
    barely = [tally for tally in tallies if tally.distribution.barely_answered]
    if not barely:
        return []
    names = listed([tally.label for tally in barely], _MOST_NAMED)
    subject = f"{names} ({counted(len(barely), 'group')})" if barely[0].group else "this log"
    sentences = [
        f"No finding rests on {subject}, where under {BARELY_ANSWERED:.0%} of the replies are an "
        "option."
    ]
    for tally in barely[:_MOST_NAMED]:
        others = [reply for reply in tally.sample.replies if not isinstance(reply[2], int)]
        said = [f"{quote(text)} ({count:,} {why})" for text, count, why in others[:3]]
        where = tally.label if tally.group else "it"
        sentences.append(f"In {where}, the commonest other replies are {listed(said)}.")
    return sentences


def _findings(groups: pd.DataFrame, heuristics: pd.DataFrame) -> list[str]:
    sentences = []
    if groups.tv.notna().any():
        top = groups.iloc[int((groups.tv - groups.noise_tv).argmax())]
        sentences += [
            f"The median TV from uniform is {groups.tv.median():.2f}, where sampling noise alone "
            f"would give {groups.noise_tv.median():.2f}.",
            f"Furthest beyond noise is {top.group}: TV {top.tv:.2f} against {top.noise_tv:.2f}, "
            f"with {percent(top.p_mode)} on {printable(top['mode'])}.",
        ]
    for name, subject in _HEADLINE.items():
        verdicts = heuristics.verdict[(heuristics.measure == name) & (heuristics.verdict != "")]
        if len(verdicts):
            sentences.append(
                f"Beyond what noise explains, {subject} are chosen too seldom in "
                f"{(verdicts == 'below').sum()} and too often in {(verdicts == 'above').sum()} of "
                f"{counted(len(verdicts), 'group')}."
            )
    return sentences


def _figure(groups: pd.DataFrame) -> list[Figure]:
    shown = groups.dropna(subset="tv").head(_MOST_DRAWN)[::-1]

    def draw(canvas: Canvas) -> None:
        axes, y = canvas.add_subplot(), np.arange(len(shown))
        axes.hlines(y, shown.noise_tv, shown.tv, color=GREY, zorder=0)
        axes.scatter(shown.noise_tv, y, color=GREY, marker="|", label="sampling noise alone")
        axes.scatter(shown.tv, y, s=16, label="observed")
        axes.set_yticks(y, [name[:50] for name in shown.group], fontsize=7.5)
        axes.set(xlim=(0, 1), ylim=(-0.7, len(y) - 0.3), xlabel="TV from uniform")
        canvas.legend(loc="outside upper center", ncols=2)

    caption = f"Distance from uniform, for the first {counted(len(shown), 'group')} with a verdict."
    return [Figure("distance", caption, draw, (7, 1.1 + 0.15 * len(shown)))] if len(shown) else []
