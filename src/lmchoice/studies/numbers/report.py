"""A number study's report, from its folder alone."""

from itertools import starmap

import pandas as pd

from lmchoice.answers.contract import Source
from lmchoice.answers.reader import MISSES
from lmchoice.report.explorer import View, explorer
from lmchoice.report.parts import (
    Bullets,
    Caution,
    Explorer,
    Part,
    Report,
    Section,
    Text,
    records,
    tabled,
)
from lmchoice.report.prose import counted, unread_replies, versions
from lmchoice.runner.models import changed_model
from lmchoice.store.folder import RunFolder
from lmchoice.studies.numbers import figures
from lmchoice.studies.numbers.analyses import Analyses
from lmchoice.studies.numbers.findings import basis, findings, inexact
from lmchoice.studies.numbers.heuristics import MEASURES
from lmchoice.studies.numbers.results import LABELS, NumberResults
from lmchoice.studies.numbers.schema import INTEGERS
from lmchoice.studies.numbers.validation import FALSE_ALARMS, reply_table, validation_table

_SUMMARISED = (
    "tuning",
    "ranges",
    "heuristics",
    "modes",
    "named",
    "sampler",
    "validation",
    "models",
)


def build_report(folder: RunFolder) -> Report:
    results = NumberResults.read(folder)
    analyses = Analyses(results)
    tables = analyses.tables() | {
        "validation": validation_table(results),
        "replies": reply_table(results, folder.records),
        "prompts": pd.DataFrame(results.cells, columns=[*LABELS, "prompt"]),
        "models": pd.DataFrame(results.sources).dropna(axis="columns", how="all"),
    }
    sentences = findings(analyses, tables["validation"])
    failures = results.contents["failures"]
    cautions = [f"Not run to the end: {cause}" for cause in failures.values()]
    cautions += filter(None, [basis(analyses), inexact(analyses), _unread(results.rows)])
    cautions += _changed_models(results)
    sections = [
        Section("Findings", [*map(Caution, cautions), Bullets(sentences)]),
        Section("Distributions", [_explorer(results)]),
        Section("Base to tuned", _tuning(analyses, tables)),
        Section("Heuristics", _heuristics(analyses)),
        Section("Languages and other choices", _beyond(analyses)),
        Section("Sampler effects", _sampler(analyses)),
        Section("Validation", _validation(results, tables)),
        Section("Exclusions", _exclusions(analyses)),
        Section("Provenance", _provenance(results, tables)),
    ]
    summary = {
        "kind": "numbers",
        "findings": sentences,
        "cautions": cautions,
        "failures": failures,
        "rows": len(results.rows),
        "excluded": len(analyses.exclusions),
        **{name: records(tables[name]) for name in _SUMMARISED},
    }
    subtitle = (
        f"{counted(len(tables['models']), 'checkpoint')} · {len(results.rows):,} distributions · "
        f"{counted(len(results.decodings), 'decoding setting')}"
    ).capitalize()
    return Report("How these models pick a number", subtitle, sections, summary, tables)


def _changed_models(results: NumberResults) -> list[str]:
    sources: dict[str, set[Source]] = {}
    for cell, found in zip(results.cells, results.found, strict=True):
        sources.setdefault(cell["model"], set()).update(d.source for d in found)
    return list(filter(None, starmap(changed_model, sources.items())))


def _unread(rows: pd.DataFrame) -> str:
    misses = {miss: int(rows[miss].sum()) for miss in MISSES}
    return unread_replies(misses, int(rows.samples.sum()), rows.unread_shift.max(), "row")


def _explorer(results: NumberResults) -> Explorer:
    limits, cells = results.study.exclude, results.cells
    warnings = {
        "everywhere": f"Valid mass is below {limits.everywhere:g}, so no analysis uses this row.",
        "from_prior": (
            f"Valid mass is below {limits.from_prior:g}, so this shows only rare replies."
        ),
        "": "",
    }
    flags = results.rows.excluded.map(warnings).to_numpy().reshape(len(cells), -1)
    places = [
        (
            c["line"],
            c["condition"],
            f"1 to {c['n']}" if c["task"] == INTEGERS else c["task"],
            c["wording"],
        )
        for c in cells
    ]
    number = {place: index for index, place in enumerate(places)}
    views = []
    for place, found, flag in zip(places, results.found, flags, strict=True):
        twin = number.get((place[0], "base", *place[2:])) if place[1] != "base" else None
        beside = None if twin is None else (twin, "the base checkpoint")
        views.append(View(place, found, list(flag), beside))
    first = (places[0][0], "prefill", f"1 to {results.nearest_range(30)}", results.primary)
    start = number.get(first, 0), int(results.rows.setting[results.rows.is_prior].iloc[0])
    selectors = "model", "condition", "range", "wording"
    return explorer(selectors, [str(each) for each in results.decodings], views, start)


def _tuning(analyses: Analyses, tables: dict[str, pd.DataFrame]) -> list[Part]:
    pairs = tables["pairs"]
    pairs = pairs[pairs.wording == analyses.results.primary]
    titles = {"tv": "TV", "entropy_deficit": "Entropy deficit", "tv_normalized": "TV / (1 − 1/N)"}
    columns = "line n tv_base tv_tuned tv_change entropy_deficit_change mode_base mode_tuned"
    return [
        Text(
            "A base checkpoint is compared with its twin's prefill condition, so that both have "
            "the answer's position forced. Figures are for the model prior (temperature 1, no "
            f"filter) under the wording “{analyses.results.primary}”. “Wording low” and “wording "
            "high” are the least and greatest value that the same median takes over all wordings."
        ),
        *figures.paired_distributions(analyses),
        *figures.tuning(analyses),
        *tabled(
            "Change with tuning, over pairs", analyses.tuning.replace({"measure": titles}), "tuning"
        ),
        *tabled("Each pair", pairs[columns.split()], "pairs", folded=True),
        *figures.ranges(analyses),
        *tabled("TV / (1 − 1/N), by range", analyses.ranges, "ranges", folded=True),
        *tabled("Named integers: change in probability", analyses.named, "named"),
    ]


def _heuristics(analyses: Analyses) -> list[Part]:
    titles = {name: each.title for name, each in MEASURES.items()}
    table = analyses.heuristics.assign(measure=analyses.heuristics.measure.map(titles))
    return [
        Text(
            "“Tuned” pools the chat and prefill conditions. Contrasts leave out the endpoints, "
            "round numbers (unless those are the subject) and the most probable integers, so that "
            "one favourite cannot make an effect. A leaning is clear when the median ratio is "
            "below 0.8 or above 1.25 (for the midpoint, 0.25 and 0.75), with both quartiles and "
            "every wording on that side."
        ),
        *figures.heuristics(analyses),
        *tabled("Every measure", table, "heuristics", folded=True),
        *tabled("Leading modes, and those of earlier sampled studies", analyses.modes, "modes"),
        Text(
            "Kubovy and Psotka (1976) found that 28.4% of 558 people chose 7 from 0 to 9. Their "
            "account is that people avoid endpoints, midpoints, even numbers and multiples of 3. "
            "Avoiding round numbers is no part of it."
        ),
        *tabled("Against the account of people", analyses.people, "people", folded=True),
    ]


def _beyond(analyses: Analyses) -> list[Part]:
    parts = [
        *tabled("The first wording in other languages", analyses.languages, "languages"),
        *tabled("Choices that are not numbers", analyses.choices, "choices"),
    ]
    about = (
        "Medians at the model prior, over the conditions that are kept. Only the digits 0 to 9 "
        "count as a number in any language. Each choice has one wording and one order of options."
    )
    return [
        Text(about if parts else "This study has no translations and no other choices."),
        *parts,
    ]


def _sampler(analyses: Analyses) -> list[Part]:
    return [
        Text(
            "Each filter is compared with no filter at the same temperature, in the same condition."
        ),
        *figures.sampler(analyses),
        *tabled("TV added, and median support lost", analyses.sampler, "sampler", folded=True),
    ]


def _validation(results: NumberResults, tables: dict[str, pd.DataFrame]) -> list[Part]:
    if tables["validation"].empty:
        return [Text("No generations were sampled in this run.")]
    shown = [
        "model",
        "condition",
        "verdict",
        "p_value",
        "valid_exact",
        "valid_sampled",
        "tv",
        "noise_tv",
        "noise_tv_95",
    ]
    first = tables["validation"].iloc[0]
    commonest = tables["replies"].groupby(["model", "condition"], sort=False).head(8)
    return [
        Text(
            f"{first.samples:,} real generations each, for 1 to {first.n} at {first.decoding}, "
            "counted by the exact result's own rule, and tested against it by likelihood ratio. "
            "“Noise TV” is the median distance that sampling alone gives, beside its 95th "
            f"percentile. A sound run has a {FALSE_ALARMS:.0%} chance that any row disagrees."
        ),
        *tabled(
            "Samples against the exact distribution", tables["validation"][shown], "validation"
        ),
        *figures.validation(results),
        *tabled(
            "How the replies begin",
            commonest.assign(reply=commonest.reply.map(repr)),
            "replies",
            folded=True,
        ),
    ]


def _exclusions(analyses: Analyses) -> list[Part]:
    ledger, limits = analyses.exclusions, analyses.results.study.exclude
    counts = (
        ledger.groupby(["model", "condition", "reason"], sort=False).size().reset_index(name="rows")
    )
    return [
        Text(
            f"A row with valid mass below {limits.everywhere:g} is left out everywhere, and one "
            f"below {limits.from_prior:g} is left out of analyses of the model prior. "
            f"{counted(len(ledger), 'row').capitalize()} in all."
        ),
        *tabled("By checkpoint", counts, "exclusions"),
        *tabled("The ledger", ledger.drop(columns=["model", "reason"]), "exclusions", folded=True),
    ]


def _provenance(results: NumberResults, tables: dict[str, pd.DataFrame]) -> list[Part]:
    study = results.study
    texts = pd.DataFrame(
        [each.model_dump() for each in study.texts],
        columns=["name", "origin", "chat", "prefill", "base"],
    )
    notes = dict.fromkeys(
        f"{cell['model']}: {note}"
        for cell, found in zip(results.cells, results.found, strict=True)
        for note in (note for d in found for note in d.prompt.notes)
    )
    facts = [
        f"Stop rules: {', '.join(map(repr, study.stop))}. Filters are applied in "
        f"{study.stack} order.",
        "Each option counts with and without a leading space, in the tokenizer's own cut.",
        f"System message: {study.system!r}." if study.system else "No system message was added.",
        versions(results.contents["software"]),
        "The design and analyses follow Samar Ansari, arXiv:2610.36178.",
    ]
    return [
        *tabled("Checkpoints", tables["models"], "models"),
        Bullets([*facts, *notes]),
        *tabled("Prompts", texts, "prompts", folded=True),
    ]
