"""What a survey shows, in sentences, and what to be careful of."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lmchoice.answers.distribution import BARELY_ANSWERED, LOW_MASS
from lmchoice.answers.reader import MISSES
from lmchoice.report.prose import counted
from lmchoice.results.evaluation import findings as against_truth
from lmchoice.studies.surveys import pairwise_report, wordings
from lmchoice.studies.surveys.pools import EVERYONE
from lmchoice.studies.surveys.results import SurveyResults
from lmchoice.studies.surveys.tables import FACTORS, MOSTLY, Analysis
from lmchoice.views.wording import mass, percent, quote

Tables = Mapping[str, pd.DataFrame]


def lead_setting(results: SurveyResults) -> int:
    """The one that sentences and figures describe: the model prior if it was run."""
    return next((n for n, each in enumerate(results.settings) if each.is_prior), 0)


def at_lead(results: SurveyResults, tables: Tables) -> dict[str, pd.DataFrame]:
    setting = str(results.settings[lead_setting(results)])
    wanted = "rows", "questions", "groups", "shares", "preferences", "metrics"
    return {n: tables[n][tables[n].decoding == setting] for n in wanted if n in tables}


def findings(results: SurveyResults, analysis: Analysis) -> list[str]:
    tables, sentences = analysis.tables, list[str]()
    lead = at_lead(results, tables)
    assessed = {tuple(each.group.labels.values()): each for each in analysis.assessments}
    if results.survey.wordings:
        sentences += wordings.sentences(lead["metrics"], results.models)
    for model in (each["name"] for each in results.models):
        own = {name: table[table.model == model] for name, table in lead.items()}
        whole = own["groups"].iloc[0]
        sentences.append(
            f"{model} at {whole.decoding} ({whole.kind}): mean valid mass is "
            f"{mass(whole.valid_mass)} over {counted(whole.rows, 'row')}."
        )
        sentences += _free_replies(own["rows"])
        sentences += _unread(tables["groups"][tables["groups"].model == model], whole.decoding)
        if whole.answered < MOSTLY:
            sentences.append("Most rows were barely answered, so no finding covers them all.")
        else:
            if made := assessed.get((model, whole.decoding)):
                sentences += [*against_truth.sentences(made), *pairwise_report.sentences(made)]
            if pd.notna(whole.get("error_rate")):
                sentences.append(f"Of all valid answers, {percent(whole.error_rate)} are wrong.")
        sentences += _distance(mostly_answered(own["questions"]), results.has_targets)
        if whole.answered >= MOSTLY:
            sentences += [*_scores(mostly_answered(own["groups"])), *_orders(whole, own["rows"])]
        if "diversity" in tables:
            diversity = tables["diversity"][tables["diversity"].model == model]
            sentences += _diversity(diversity, whole.decoding, results.survey.draws or 0)
    return sentences


def mostly_answered(pools: pd.DataFrame) -> pd.DataFrame:
    return pools[pools.answered >= MOSTLY]


def _free_replies(rows: pd.DataFrame) -> Iterator[str]:
    if (free := rows[rows.kind == "estimated"]).empty and rows.reply.nunique() == 1:
        return
    text = f"Replies were {rows.reply.iloc[0]} in every row"
    if rows.reply.nunique() > 1:
        text = (
            f"Replies were free in {(rows.reply == 'free').sum():,} of {len(rows):,} rows, where "
            "under half of them open with an option"
        )
    if (margins := free.margin.dropna()).size:
        text += f". Their shares have a median margin of {100 * margins.median():.1f} points"
    yield text + "."


def _unread(groups: pd.DataFrame, lead: str) -> Iterator[str]:
    """At the leading setting, and at the one where unread replies matter most."""
    lines = groups[(groups.group == EVERYONE) & (groups.unread_shift > 0)]
    if lines.empty:
        return
    worst = lines.decoding.iloc[int(lines.unread_shift.argmax())]
    for _, line in lines[lines.decoding.isin([lead, worst])].iterrows():
        reasons = ", ".join(f"{line[miss]:,} {miss}" for miss in MISSES if line[miss])
        remedy = " `max_tokens` lets replies run longer." if line.truncated else ""
        yield (
            f"At {line.decoding}, {sum(line[miss] for miss in MISSES):,} of {line.replies:,} "
            f"replies gave no option ({reasons}). They could move a question's shares by up to "
            f"{100 * line.unread_shift:.1f} points.{remedy}"
        )


def _distance(questions: pd.DataFrame, has_targets: bool) -> Iterator[str]:
    measured = questions.dropna(subset="tv")
    if not has_targets:
        measured = measured[measured.group == EVERYONE]
    # The distance from right answers is the error rate, which has its own sentence.
    if measured.empty or ("shares_tv" in measured and measured.shares_tv.notna().all()):
        return
    worst, goal = (
        measured.iloc[int(measured.tv.argmax())],
        "the target" if has_targets else "uniform",
    )
    noise = "" if pd.isna(worst.noise_tv) else f" (sampling noise alone: {worst.noise_tv:.3f})"
    detail = f"TV {worst.tv:.3f}{noise}, with {percent(worst.p_mode)} on {quote(worst['mode'])}"
    if pd.notna(worst.get("shares_tv")):
        detail = f"TV {worst.tv:.3f}, with each row held to its own right answer"
    blind = ""
    if has_targets:
        blind = f" A uniform guess would have {measured.uniform_tv.median():.3f}."
    if "baseline_tv" in measured and (known := measured.dropna(subset="baseline_tv")).size:
        blind += (
            " The other questions' mean target by position, which never reads the question, would "
            f"have {known.baseline_tv.median():.3f}"
        )
        some = (
            f", where there are others with as many options; the model has {known.tv.median():.3f}"
        )
        blind += f"{some} there." if len(known) < len(measured) else "."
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
    flipping = rows[~rows.excluded].flip_rate.dropna() > 0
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
    pulls = [f"{whole[f'{f}_tv']:.3f} for {f}" for f in FACTORS if pd.notna(whole.get(f"{f}_tv"))]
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


def cautions(results: SurveyResults, tables: Tables) -> list[str]:
    found = [f"Not finished: {cause}" for cause in results.contents["failures"].values()]
    found += results.contents["notes"]
    for model, rows in at_lead(results, tables)["rows"].groupby("model", sort=False):
        found += _low_mass(results, str(model), rows)
    if excluded := int(tables["rows"].excluded.sum()):
        floor = f"{results.survey.exclude:g}, or none"
        if (tables["rows"].p_mode.isna() & (tables["rows"].valid_mass > 0)).any():
            floor = f"{max(results.survey.exclude, BARELY_ANSWERED):g}"
        found.append(
            f"{excluded:,} of {counted(len(tables['rows']), 'result')} have a valid mass below "
            f"{floor}. They are left out of what is pooled."
        )
    if "thoughts_cut" in tables["rows"] and (cut := int(tables["rows"].thoughts_cut.sum())):
        found.append(
            f"{cut:,} of {tables['rows'].replies.sum():,} traces met the budget for thinking, and "
            "were cut. `think_budget` lets them run longer."
        )
    if results.survey.is_cheap:
        rows = tables["rows"]
        if plain := int((~rows.order_corrected & rows.orders.isna() & ~rows.excluded).sum()):
            found.append(
                f"{plain:,} of {counted(len(rows), 'result')} are not corrected for order. That "
                "takes exact probabilities above 0, options that can move, and enough rows with as "
                "many options."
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


def _low_mass(results: SurveyResults, model: str, rows: pd.DataFrame) -> Iterator[str]:
    if (low := rows[rows.valid_mass < LOW_MASS]).empty:
        return
    text = f"In {len(low):,} of {counted(len(rows), 'row')}, most replies of {model} are none of "
    if silent := int(low.p_mode.isna().sum()):
        text += f"the options, and in {silent:,} so few are that there is no verdict."
    else:
        text += "the options, and the figures describe only the rest."
    lowest, stop = low.iloc[int(low.valid_mass.argmin())], results.survey.stop
    if pd.notna(lowest.instead):
        text += f" In row {quote(lowest.row)} it wrote instead: {lowest.instead}."
    else:
        text += " `lmchoice pick` on one of the prompts shows what it writes instead."
    if stop and results.survey.labels and "." not in stop:
        text += ' Models often follow a label with ".": add that to `stop`, or set `stop: null`.'
    elif not (stop or results.survey.prefill):
        text += ' A `prefill` such as "Answer:" may help.'
    yield text
