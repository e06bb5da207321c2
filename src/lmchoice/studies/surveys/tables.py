"""A survey's results as tidy tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import repeat
from typing import Any, get_args

import numpy as np
import pandas as pd

from lmchoice.answers.audit import Audit
from lmchoice.answers.contract import Source
from lmchoice.answers.distribution import Distribution, Kind, is_answered
from lmchoice.answers.metrics import Floats
from lmchoice.results.by_option import OptionValues, by_option
from lmchoice.results.evaluation.assessment import Assessment
from lmchoice.results.evaluation.judged import Group
from lmchoice.results.metrics import RUN, weighted_means
from lmchoice.results.reply_counts import REPLY_COUNTS
from lmchoice.runner.models import changed_model
from lmchoice.studies.surveys import measures
from lmchoice.studies.surveys.answer import Answer
from lmchoice.studies.surveys.baseline import baseline_distances
from lmchoice.studies.surveys.evaluation import evaluated
from lmchoice.studies.surveys.judging import Layout, Verdicts
from lmchoice.studies.surveys.other_replies import UnreadReplies, said_instead
from lmchoice.studies.surveys.pools import EVERYONE, Pool
from lmchoice.studies.surveys.results import SurveyResults
from lmchoice.studies.surveys.rows import Row
from lmchoice.studies.surveys.thinking import Thinking
from lmchoice.studies.surveys.wordings import add_spreads

MOSTLY = 0.5  # no finding or threshold rests on a pool with less of its weight answered
FACTORS = "content", "position", "label", "line"

_AUDITED = (
    "orders", "flip_rate", "noise_flip_rate", "flip_rate_upper", "unanswered", "worst_tv",
    "worst_order", *(f"{factor}_tv" for factor in FACTORS),
)  # fmt: skip
_AVERAGED = (
    "accuracy", "error_rate", "score", "flip_rate", "noise_flip_rate", "worst_tv",
    *(f"{factor}_tv" for factor in FACTORS),
)  # fmt: skip
_OF_REPLIES = "instead", "kind", "reply", "margin", "thoughts_cut", "served_as", "source"
_OF_RIGHT_ANSWERS = ["accuracy", "error_rate", "shares_tv"]
_BY_OPTION = (
    *RUN, "row", "option", "joint", "probability", "lower", "upper", "count", "target", "kind"
)  # fmt: skip
_COLUMNS = {
    "questions": (
        "question", "group", "rows", "excluded", "weight", *measures.NAMES, *measures.POOL_NAMES,
        "kind",
    ),
    "shares": ("question", "group", "option", "probability", "target", "kind"),
    "orders": ("row", "order", "position", "label", "option", "joint", "probability", "kind"),
    "preferences": ("row", "options", "factor", "level", "share"),
    "diversity": (
        "question", "valid_mass", "effective_options", "duplicates", "distinct_valid", "best"
    ),
}  # fmt: skip


class _Builder:
    """Takes blocks of lines. In a block, a value that is not a list or an array is repeated."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._blocks: dict[str, list[Any]] = {name: [] for name in (*RUN, *columns)}
        self._sizes: list[int] = []

    def add(self, size: int, values: Mapping[str, object]) -> None:
        self._sizes.append(size)
        for name, blocks in self._blocks.items():
            blocks.append(values.get(name))

    def frame(self) -> pd.DataFrame:
        columns = {}
        for name, blocks in self._blocks.items():
            values: list[object] = []
            for size, block in zip(self._sizes, blocks, strict=True):
                block = block.ravel().tolist() if isinstance(block, np.ndarray) else block
                values += block if isinstance(block, list) else [block] * size
            blocks.clear()
            columns[name] = pd.Series(
                values, dtype=None if any(v is not None for v in values) else float
            )
        return pd.DataFrame(columns)


@dataclass
class Analysis:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    # By model: the results of its first rows, and its answers to the first pools.
    first_rows: dict[str, list[list[Distribution]]] = field(default_factory=dict)
    first_pools: dict[str, list[tuple[Answer, list[str]]]] = field(
        default_factory=dict
    )  # and kinds
    notes: list[str] = field(default_factory=list)
    sources: list[dict[str, Any]] = field(default_factory=list)
    judged: list[Group] = field(default_factory=list)  # for each model and setting, if wanted
    assessments: list[Assessment] = field(default_factory=list)


def analyse(results: SurveyResults, kept: int = 0) -> Analysis:
    """`kept` is how many rows and pools of each model to keep whole, for a chart."""
    survey, by_group = results.survey, [f"by_{name}" for name in results.groups]
    audited = _AUDITED if survey.is_reordered else ()
    asked = [*["drawn"] * bool(survey.respondent), *["order_corrected"] * survey.is_cheap]
    about = "row", "question", *by_group, "weight", "excluded"
    columns = (*about, *measures.NAMES, *audited, *asked, *_OF_REPLIES)
    builders = {name: _Builder(each) for name, each in ({"rows": columns} | _COLUMNS).items()}
    analysis, unread, thinking, layout = Analysis(), UnreadReplies(), Thinking(), Layout(results)
    is_judged = not results.from_uniform or survey.is_pairwise or kept >= len(results.rows)
    is_judged |= bool(survey.thresholds.limits)
    values: list[OptionValues] = []  # for each line of `rows`
    for model in results.models:
        lines = _Lines(builders, values, results, model["name"])
        verdicts = Verdicts(layout) if is_judged and layout.fits else None
        _add_model(analysis, lines, unread, thinking, verdicts, model, kept)
        analysis.judged += verdicts.groups(model["name"]) if verdicts else ()
    tables = {"rows": builders.pop("rows").frame()}
    tables["distributions"] = by_option(tables["rows"], values, _BY_OPTION)
    values.clear()
    tables |= {name: builder.frame() for name, builder in builders.items()}
    _finish(results, tables, has_one_source=len(analysis.sources) == len(results.models))
    judged = evaluated(results, analysis.judged, tables)
    tables |= {"unread": unread.frame(), **thinking.frames(), **judged.tables}
    analysis.tables = {name: table for name, table in tables.items() if len(table)}
    if survey.wordings:
        add_spreads(analysis.tables, results.models)
    analysis.assessments = judged.assessments
    analysis.notes = [*sorted(set(analysis.notes)), *judged.notes]
    return analysis


def _finish(results: SurveyResults, tables: dict[str, pd.DataFrame], has_one_source: bool) -> None:
    """Add the table of groups, and drop the columns that do not apply to this survey."""
    survey, unwanted = results.survey, [] if results.has_targets else ["uniform_tv"]
    if not any(row.has_right_answer for row in results.rows):
        unwanted += _OF_RIGHT_ANSWERS
    if tables["questions"].baseline_tv.isna().all():
        unwanted.append("baseline_tv")
    if not survey.labels or (survey.separate_labels and not survey.is_cheap):
        unwanted.append("line_tv")
    for name in "rows", "questions":
        tables[name] = tables[name].drop(columns=unwanted, errors="ignore")
    tables["groups"] = _groups(results, tables["rows"], tables["questions"])
    tables["rows"].pop("source")
    if not (survey.think or tables["rows"].thoughts_cut.any()):
        tables["rows"].pop("thoughts_cut")
    if has_one_source:
        tables["rows"].pop("served_as")
    for name in "rows", "questions", "groups":
        tables[name] = tables[name].astype(dict.fromkeys(REPLY_COUNTS, "Int64"))


def _add_model(
    analysis: Analysis,
    lines: "_Lines",
    unread: UnreadReplies,
    thinking: Thinking,
    verdicts: Verdicts | None,
    model: dict[str, Any],
    kept: int,
) -> None:
    results, name, answers, sources, notes = lines.results, model["name"], [], [], set()
    first_rows = analysis.first_rows[name] = []
    answering: dict[Source, None] = {}
    row_kinds: list[list[str]] = []
    drawn, correction = model.get("drawn") or repeat(None), results.order_correction(model)
    for index, (row, (source, asked), said) in enumerate(
        zip(results.rows, results.distributions(model), drawn, strict=False)
    ):
        own = list(map(correction.applied, asked)) if correction else asked
        corrected = [d is not raw for d, raw in zip(own, asked, strict=True)]
        answering |= dict.fromkeys(d.source for d in own)
        answers.append(answer := results.answer(row, own))
        sources.append(source)
        row_kinds.append([d.kind for d in own])
        thinking.add(name, row, answer.form, own)
        lines.row(row, answer, own, {"source": source, "drawn": said, "order_corrected": corrected})
        unread.add(name, row.name, own, source)
        if verdicts:
            verdicts.add(index, answer, asked)
        if len(first_rows) < kept:
            first_rows.append(own)
        notes |= {note for d in own for note in d.prompt.notes}
    analysis.notes += (f"{name}: {note}" for note in notes)
    analysis.sources += map(asdict, answering)
    analysis.notes += filter(None, [changed_model(name, answering)])
    analysis.first_pools[name] = _add_pools(lines, answers, sources, row_kinds)[:kept]


def _add_pools(
    lines: "_Lines", answers: list[Answer], sources: list[str], row_kinds: list[list[str]]
) -> list[tuple[Answer, list[str]]]:
    """The arguments have an entry for each row. Gives each pool's answer and kinds."""
    pools, pooled = lines.results.pools, []
    for pool in pools:
        by_setting = zip(*(row_kinds[i] for i in pool.rows), strict=True)
        pooled.append(
            (lines.results.pooled(pool, answers, sources), [*map(_pooled_kind, by_setting)])
        )
    # Rows that are each held to a right answer have `baseline_accuracy` instead.
    targets = [None if "shares_tv" in answer.figures else answer.target for answer, _ in pooled]
    baselines = baseline_distances(pools, targets)
    for pool, (answer, kinds), baseline in zip(pools, pooled, baselines, strict=True):
        lines.pool(pool, answer, [answers[i] for i in pool.rows], kinds, baseline)
    return pooled


def _pooled_kind(kinds: Iterable[str]) -> str:
    """That of the least certain."""
    return max(set(kinds), key=get_args(Kind).index)


class _Lines:
    """Writes one model's lines of each table."""

    def __init__(
        self,
        builders: dict[str, _Builder],
        values: list[OptionValues],
        results: SurveyResults,
        model: str,
    ) -> None:
        self._builders, self._values, self.results, self._model = builders, values, results, model
        self._settings = [str(each) for each in results.settings]

    def row(
        self, row: Row, answer: Answer, results: list[Distribution], more: dict[str, Any]
    ) -> None:
        groups = {
            f"by_{n}": value for n, value in zip(self.results.groups, row.groups, strict=True)
        }
        about = {"row": row.name, "question": row.question, "weight": row.weight, **groups}
        about |= {"excluded": ~answer.usable, "kind": [d.kind for d in results]}
        about |= {"instead": list(map(said_instead, results)), **more}
        about |= {"reply": [d.reply for d in results], "margin": [d.margin for d in results]}
        about["thoughts_cut"] = [d.sample and d.sample.thoughts_cut for d in results]
        about["served_as"] = [d.source.revision for d in results]
        if audits := [_audited(d.audit) for d in results if d.audit]:
            about |= {name: [each.get(name) for each in audits] for name in _AUDITED}
        self._by_setting("rows", about | measures.measure(answer, self.results.from_uniform))
        for number, (setting, d) in enumerate(zip(self._settings, results, strict=True)):
            common = {"model": self._model, "decoding": setting, "row": row.name, "kind": d.kind}
            target = None if answer.target is None else answer.target[number]
            self._values.append(OptionValues.of(d, target))
            if d.audit:
                self._orders(d.audit, common)

    def pool(
        self, pool: Pool, answer: Answer, own: list[Answer], kinds: Sequence[str], baseline: Floats
    ) -> None:
        about: dict[str, object] = {"question": pool.question, "group": pool.group}
        counted = {
            "baseline_tv": baseline if len(baseline) == len(kinds) else None,
            "rows": len(own),
            "excluded": np.sum([~each.usable for each in own], axis=0),
            "weight": sum(self.results.rows[index].weight for index in pool.rows),
            "kind": list(kinds),
        }
        measured = measures.measure(answer, self.results.from_uniform)
        self._by_setting("questions", about | counted | measured)
        for number, (setting, kind) in enumerate(zip(self._settings, kinds, strict=True)):
            shares = {
                "option": list(pool.form.options),
                "probability": answer.probabilities[number],
            }
            target = {} if answer.target is None else {"target": answer.target[number]}
            common = {"model": self._model, "decoding": setting, "kind": kind}
            self._builders["shares"].add(len(pool.form.options), common | about | shares | target)
        if (draws := self.results.survey.draws) and pool.group == EVERYONE:
            self._by_setting("diversity", about | measures.diversity(answer, draws))

    def _by_setting(self, table: str, values: Mapping[str, object]) -> None:
        common = {"model": self._model, "decoding": self._settings}
        self._builders[table].add(len(self._settings), {**common, **values})

    def _orders(self, audit: Audit, common: Mapping[str, object]) -> None:
        question, count = audit.question, audit.design.orders
        size, positions = len(question.options), list(range(1, len(question.options) + 1))
        shown = np.array([each.options for each in audit.design.showings[:count]])
        values = {
            "order": np.repeat(np.arange(1, count + 1), size),
            "position": positions * count,
            "label": list(question.answers) * count if question.labels else None,
            "option": [question.options[i] for i in shown.ravel()],
            "joint": np.take_along_axis(audit.joint[:count], shown, 1),
            "probability": np.take_along_axis(audit.probabilities[:count], shown, 1),
        }
        self._builders["orders"].add(count * size, {**common, **values})
        levels, moving = {"content": question.options, "label": question.answers}, question.movable
        for factor, shares in audit.preference.items():
            named = {"level": [*map(str, levels.get(factor, positions))][:moving], "share": shares}
            self._builders["preferences"].add(
                moving, {**common, "options": moving, "factor": factor, **named}
            )


def _audited(audit: Audit) -> dict[str, object]:
    found: dict[str, object] = {
        "orders": audit.design.orders,
        "flip_rate": audit.flip_rate,
        "noise_flip_rate": audit.noise_flip_rate,
        "flip_rate_upper": audit.flip_rate_upper,
        "unanswered": audit.unanswered,
        **{f"{factor}_tv": audit.pull(factor) for factor in FACTORS},
    }
    if audit.worst is not None:
        order = audit.design.showings[audit.worst[0]].options
        listed = " | ".join(audit.question.options[i] for i in order)
        found |= {"worst_tv": audit.worst[1], "worst_order": listed}
    return found


def _groups(results: SurveyResults, rows: pd.DataFrame, questions: pd.DataFrame) -> pd.DataFrame:
    """Weighted means over all of a group's rows, and its distance from the targets."""
    averaged = [name for name in _AVERAGED if name in rows]
    if not results.has_one_scale:
        rows = rows.assign(score=np.nan)  # a mean over different scales means nothing
    rows = rows.assign(**{name: rows[name].astype(float).mask(rows.excluded) for name in averaged})
    rows["answered"] = ~rows.excluded & is_answered(rows.valid_mass.to_numpy())
    if "flip_rate_upper" in rows:
        upper = rows.flip_rate_upper.astype(float)
        rows["flip_rate_upper"] = upper.mask(rows.excluded & upper.notna(), 1.0)
        averaged.append("flip_rate_upper")
    names: list[Any] = [EVERYONE, *(f"{name}=" + rows[f"by_{name}"] for name in results.groups)]
    stacked = pd.concat([rows.assign(group=name) for name in names], ignore_index=True)
    keys = [*RUN, "group"]
    groups = stacked.groupby(keys, sort=False).agg(
        rows=("row", "size"), excluded=("excluded", "sum"), weight=("weight", "sum")
    )
    groups = groups.join(weighted_means(stacked, keys, ["valid_mass", "answered", *averaged]))
    groups["mean_tv"] = weighted_means(questions, keys, ["tv"]).tv
    groups["max_tv"] = questions.groupby(keys, sort=False).tv.max()
    once = stacked.drop_duplicates([*keys, "source"])  # rows with one prompt share its replies
    groups = groups.join(once.groupby(keys, sort=False)[list(REPLY_COUNTS)].sum(min_count=1))
    groups["unread_shift"] = questions.groupby(keys, sort=False).unread_shift.max()
    groups["kind"] = stacked.groupby(keys, sort=False).kind.agg(_pooled_kind)
    table = groups.reset_index()
    return table.iloc[table.groupby(RUN, sort=False).ngroup().argsort(kind="stable")]
