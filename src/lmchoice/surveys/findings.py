"""What a survey shows, in sentences, and what to be careful of."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lmchoice.answers.distribution import LOW_MASS
from lmchoice.answers.wording import mass, percent, quote
from lmchoice.report.prose import counted
from lmchoice.surveys.pools import EVERYONE
from lmchoice.surveys.results import Results
from lmchoice.surveys.tables import FACTORS

Tables = Mapping[str, pd.DataFrame]


def lead_setting(results: Results) -> int:
    """The one that sentences and figures describe: the model prior if it was run."""
    return next((n for n, each in enumerate(results.settings) if each.is_prior), 0)


def at_lead(results: Results, tables: Tables) -> dict[str, pd.DataFrame]:
    setting = str(results.settings[lead_setting(results)])
    wanted = "rows", "questions", "groups", "shares", "preferences"
    return {n: tables[n][tables[n].decoding == setting] for n in wanted if n in tables}


def findings(results: Results, tables: Tables) -> list[str]:
    lead, sentences = at_lead(results, tables), []
    for model in (each["name"] for each in results.models):
        own = {name: table[table.model == model] for name, table in lead.items()}
        whole = own["groups"].iloc[0]
        sentences.append(
            f"{model} at {whole.decoding} ({whole.kind}): mean valid mass is "
            f"{mass(whole.valid_mass)} over {counted(whole.rows, 'row')}."
        )
        sentences += _distance(own["questions"], results.has_targets)
        sentences += [*_scores(own["groups"]), *_orders(whole, own["rows"])]
        if "diversity" in tables:
            diversity = tables["diversity"][tables["diversity"].model == model]
            sentences += _diversity(diversity, whole.decoding, results.survey.draws or 0)
    return sentences


def _distance(questions: pd.DataFrame, has_targets: bool) -> Iterator[str]:
    measured = questions.dropna(subset="tv")
    if not has_targets:
        measured = measured[measured.group == EVERYONE]
    if measured.empty:
        return
    worst, goal = (
        measured.iloc[int(measured.tv.argmax())],
        "the target" if has_targets else "uniform",
    )
    noise = "" if pd.isna(worst.noise_tv) else f" (sampling noise alone: {worst.noise_tv:.3f})"
    detail = f"TV {worst.tv:.3f}{noise}, with {percent(worst.p_mode)} on {quote(worst['mode'])}"
    blind = ""
    if has_targets:
        blind = f" A uniform guess would have {measured.uniform_tv.median():.3f}."
    if len(measured) == 1:
        yield f"The distance from {goal} is {detail}.{blind}"
    else:
        yield f"The median TV from {goal} is {measured.tv.median():.3f}.{blind}"
        yield f"Furthest is {quote(worst.question)} ({worst.group}): {detail}."


def _scores(groups: pd.DataFrame) -> Iterator[str]:
    scored = groups.dropna(subset="score")
    if len(scored):
        others, spread = scored.iloc[1:].sort_values("score"), ""
        if len(others) > 1:
            low, high = others.iloc[0], others.iloc[-1]
            spread = f", from {low.score:.2f} ({low.group}) to {high.score:.2f} ({high.group})"
        yield f"The mean expected score is {scored.score.iloc[0]:.2f}{spread}."


def _orders(whole: Any, rows: pd.DataFrame) -> Iterator[str]:
    if pd.isna(whole.get("flip_rate")):
        return
    flipping = rows[~rows.excluded].flip_rate > 0
    noise = (
        ""
        if pd.isna(whole.noise_flip_rate)
        else f" (noise alone: {percent(whole.noise_flip_rate)})"
    )
    yield (
        f"The flip rate is {percent(whole.flip_rate)}{noise}: the top answer depends on the order "
        f"in {flipping.sum():,} of {counted(len(flipping), 'row')}. On average the worst order is "
        f"{whole.worst_tv:.3f} in TV from the mean over orders."
    )
    pulls = [f"{whole[f'{f}_tv']:.3f} for {f}" for f in FACTORS if pd.notna(whole[f"{f}_tv"])]
    if pulls:
        yield f"The mean preference, as TV from none, is {', '.join(pulls)}."


def _diversity(diversity: pd.DataFrame, lead: str, draws: int) -> Iterator[str]:
    for question, lines in list(diversity.groupby("question", sort=False))[:3]:
        about = f"For {quote(str(question))}, in" if diversity.question.nunique() > 1 else "In"
        own = lines[lines.decoding == lead].iloc[0]
        if pd.notna(own.duplicates):
            yield (
                f"{about} {draws:,} valid draws at {lead}, expect {own.duplicates:,.0f} duplicates "
                f"and {draws - own.duplicates:,.0f} different answers."
            )
        for _, best in lines[lines.best & (len(lines) > 1)].iterrows():
            yield (
                f"{best.decoding} best trades spread for validity: {draws:,} replies hold "
                f"{best.distinct_valid:,.0f} different valid answers, at a valid mass of "
                f"{mass(best.valid_mass)}."
            )


def cautions(results: Results, tables: Tables) -> list[str]:
    found = [f"Not finished: {cause}" for cause in results.contents["failures"].values()]
    found += results.contents["notes"]
    for model, rows in at_lead(results, tables)["rows"].groupby("model", sort=False):
        if low := int((rows.valid_mass < LOW_MASS).sum()):
            remedy = "`lmchoice pick` on one of the prompts shows what it writes instead."
            if results.survey.labels and "." not in results.survey.stop:
                remedy = 'Models often follow a label with ".": add that to `stop`.'
            found.append(
                f"In {low:,} of {counted(len(rows), 'row')}, most replies of {model} are none of "
                f"the options, and the figures describe only the rest. {remedy}"
            )
    if excluded := int(tables["rows"].excluded.sum()):
        found.append(
            f"{excluded:,} of {counted(len(tables['rows']), 'result')} have a valid mass below "
            f"{results.survey.exclude:g}, or none. They are left out of what is pooled."
        )
    aimed = [row.target is not None for row in results.rows]
    if any(aimed) and not all(aimed):
        found.append(
            f"{aimed.count(False):,} of the rows have no target, so neither has a pool "
            "that holds one."
        )
    if "diversity" in tables and (tables["rows"].kind != "exact").any():
        found.append("Duplicates are given only for exact results: samples miss the rare answers.")
    return found
