"""A finished number study, read from its folder into tables."""

from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers import metrics
from lmchoice.answers.decoding import Decoding, column_types
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats
from lmchoice.answers.reader import MISSES
from lmchoice.results.results import Results
from lmchoice.runner.reading import read_cell
from lmchoice.store.folder import RunFolder
from lmchoice.studies.numbers.schema import NumberStudy

LABELS = ["line", "model", "condition", "task", "wording", "n"]


@dataclass(frozen=True)
class NumberResults:
    """A *cell* is one question to one checkpoint, and a *row* is a cell under one setting."""

    study: NumberStudy
    contents: dict[str, Any]
    decodings: list[Decoding]
    found: list[list[Distribution]]  # for each cell, by setting

    @classmethod
    def read(cls, folder: RunFolder) -> "NumberResults":
        contents = folder.contents
        decodings = [Decoding(**each) for each in contents["decodings"]]
        study = NumberStudy.model_validate(contents["study"])
        texts = {each.name: each for each in study.texts}
        question = cache(lambda name, condition, n: study.question(texts[name], condition, n))
        found = [
            read_cell(
                folder.records,
                cell,
                question(cell["wording"], cell["condition"], cell["n"]),
                decodings,
            )
            for cell in contents["cells"]
        ]
        return cls(study, contents, decodings, found)

    @cached_property
    def joints(self) -> list[Floats]:
        """For each cell, [settings, options]."""
        return [np.array([d.joint for d in cell]) for cell in self.found]

    @cached_property
    def sources(self) -> list[dict[str, Any]]:
        return [
            asdict(each) for each in dict.fromkeys(d.source for cell in self.found for d in cell)
        ]

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        return list(self.contents["cells"])

    @cached_property
    def probabilities(self) -> list[Floats]:
        """As `joints`; NaN where valid mass is zero."""
        with np.errstate(invalid="ignore"):
            return [joint / joint.sum(-1, keepdims=True) for joint in self.joints]

    @property
    def primary(self) -> str:
        """The wording that gives the reported figures."""
        return self.study.wordings[0].name

    def nearest_range(self, n: int) -> int:
        return min(sorted(self.study.ranges), key=lambda each: abs(np.log(each / n)))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Labels and summaries. `cell` and `setting` index the arrays above."""
        cells = pd.DataFrame(self.cells, columns=LABELS).rename_axis("cell").reset_index()
        cells["group"] = np.where(cells.condition == "base", "base", "tuned")
        settings = pd.DataFrame(
            {"setting": place, "decoding": str(each), **each.to_dict()}
            for place, each in enumerate(self.decodings)
        )
        settings = settings.astype(column_types(settings.columns))
        settings["is_prior"] = [d.is_prior for d in self.decodings]
        each = [d for cell in self.found for d in cell]
        rows = cells.merge(settings, how="cross").assign(
            kind=[d.kind for d in each],
            tied=[d.tied for d in each],
            noise_tv=np.array([d.noise_tv for d in each], dtype=float),
        )
        rows["samples"] = pd.array(
            [d.sample.size if d.sample else None for d in each], dtype="Int64"
        )
        for miss in MISSES:
            rows[miss] = pd.array(
                [d.sample.misses[miss] if d.sample else None for d in each], dtype="Int64"
            )

        shifts = [d.sample and d.sample.unread_shift for d in each]
        rows["unread_shift"] = np.array(shifts, dtype=float)

        parts = [
            _summaries(joint, p, cell[0].options)
            for cell, joint, p in zip(self.found, self.joints, self.probabilities, strict=True)
        ]
        for name in parts[0]:
            rows[name] = np.concatenate([part[name] for part in parts])
        rows["tv_normalized"] = rows.tv / (1 - 1 / rows.n)
        rows["support"] = rows.support.astype("Int64")
        rows.loc[rows.valid_mass == 0, ["mode", "support", "entropy_deficit"]] = None

        limits = self.study.exclude
        rows["excluded"] = np.select(
            [
                (rows.valid_mass < limits.everywhere) | (rows.valid_mass == 0),
                rows.is_prior & (rows.valid_mass < limits.from_prior),
            ],
            ["everywhere", "from_prior"],
            "",
        )
        return rows

    @cached_property
    def priors(self) -> pd.DataFrame:
        """The rows at temperature 1 with no filter that pass both thresholds."""
        return self.rows[self.rows.is_prior & (self.rows.excluded == "")]

    def vectors(self, rows: pd.DataFrame) -> list[Floats]:
        return [self.probabilities[c][s] for c, s in zip(rows.cell, rows.setting, strict=True)]

    def validated_joint(self, check: dict[str, Any]) -> Floats:
        """The exact result that one entry of the validation index was sampled to confirm."""
        return np.asarray(
            self.joints[check["cell"]][self.decodings.index(Decoding(**check["decoding"]))]
        )

    @property
    def setting_columns(self) -> list[str]:
        return ["decoding", *column_types(self.rows.columns)]

    def of_wordings(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Leave out translations and choices."""
        return rows[rows.wording.isin([each.name for each in self.study.wordings])]

    def distributions(self) -> pd.DataFrame:
        """A line for each row and option."""
        rows = self.rows[[*LABELS, *self.setting_columns, "kind"]]
        # As categories the labels cost a small integer a line, however long they are.
        table = rows.astype(dict.fromkeys(rows.columns, "category")).loc[rows.index.repeat(rows.n)]
        options = [np.tile(np.array(cell[0].options, object), len(cell)) for cell in self.found]
        table = table.reset_index(drop=True).assign(
            option=pd.Categorical(np.concatenate(options)),
            joint=np.concatenate(self.joints, axis=None),
            probability=np.concatenate(self.probabilities, axis=None),
        )
        if (self.rows.kind == "exact").all():
            return table
        ends = [
            d.interval or np.full((2, len(d.options)), np.nan) for cell in self.found for d in cell
        ]
        lower, upper = np.concatenate(ends, axis=1)
        return table.assign(lower=lower, upper=upper)


def _summaries(joint: Floats, p: Floats, options: tuple[str, ...]) -> dict[str, Any]:
    return {
        "valid_mass": np.minimum(joint.sum(-1), 1),
        **{name: distance(p) for name, distance in metrics.DISTANCES.items()},
        "entropy_deficit": metrics.entropy_deficit(p),
        "support": metrics.support(p),
        "mode": np.array([metrics.mode(row, options) for row in joint], dtype=object),
        "p_mode": p.max(-1),
    }


def read_results(folder: RunFolder) -> Results:
    """A row is a question. The line and the checkpoint that it was put to are columns."""
    stored = NumberResults.read(folder)
    rows = stored.rows
    labels = rows[[*LABELS, "decoding"]].assign(
        row=rows.condition + " / " + rows.wording + " / " + rows.n.astype(str),
        excluded=rows.excluded != "",
    )
    return Results.of(labels, [d for cell in stored.found for d in cell])
