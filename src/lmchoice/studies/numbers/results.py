"""A finished number study, read from its folder into tables."""

from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.decoding import Decoding, column_types
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.metrics import Floats
from lmchoice.results.by_option import OptionValues, by_option
from lmchoice.results.exclusion import is_excluded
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
    def shared(self) -> Results:
        """As `Results`, whose lines are the rows here, and whose `row` names a question."""
        labels = self._labels[[*LABELS, "decoding"]]
        names = labels.condition + " / " + labels.wording + " / " + labels.n.astype(str)
        limits = self.study.exclude
        threshold = np.maximum(limits.everywhere, limits.from_prior * self._labels.is_prior)
        found = [d for cell in self.found for d in cell]
        return Results.of(labels.assign(row=names), found, threshold)

    @cached_property
    def sources(self) -> list[dict[str, Any]]:
        return [asdict(source) for source in dict.fromkeys(d.source for d in self.shared)]

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        return list(self.contents["cells"])

    @property
    def primary(self) -> str:
        """The wording that gives the reported figures."""
        return self.study.wordings[0].name

    def nearest_range(self, n: int) -> int:
        return min(sorted(self.study.ranges), key=lambda each: abs(np.log(each / n)))

    @cached_property
    def _labels(self) -> pd.DataFrame:
        cells = pd.DataFrame(self.cells, columns=LABELS).rename_axis("cell").reset_index()
        cells["group"] = np.where(cells.condition == "base", "base", "tuned")
        settings = pd.DataFrame(
            {"setting": place, "decoding": str(each), **each.to_dict()}
            for place, each in enumerate(self.decodings)
        )
        settings = settings.astype(column_types(settings.columns))
        settings["is_prior"] = [d.is_prior for d in self.decodings]
        return cells.merge(settings, how="cross")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Labels and summaries. `cell` and `setting` index `found`.

        `excluded` names the threshold that a row fails, and is empty if it fails neither.
        """
        lines, found = self.shared.lines, self.shared.found
        everywhere = is_excluded(lines.valid_mass, self.study.exclude.everywhere)
        rows = self._labels.join(lines.drop(columns=[*LABELS, "decoding", "row", "weight"]))
        return rows.rename(columns={"replies": "samples"}).assign(
            tv_normalized=rows.tv / (1 - 1 / rows.n),
            entropy_deficit=np.array([d.entropy_deficit for d in found], dtype=float),
            support=pd.array([d.support for d in found], dtype="Int64"),
            noise_tv=np.array([d.noise_tv for d in found], dtype=float),
            tied=[d.tied for d in found],
            excluded=np.select([everywhere, lines.excluded], ["everywhere", "from_prior"], ""),
        )

    @cached_property
    def priors(self) -> pd.DataFrame:
        """The rows at temperature 1 with no filter that pass both thresholds."""
        return self.rows[self.rows.is_prior & (self.rows.excluded == "")]

    def probabilities(self, cell: int, setting: int) -> Floats:
        """Those of a row that is not excluded."""
        probabilities = self.found[cell][setting].probabilities
        assert probabilities is not None
        return probabilities

    def validated_joint(self, check: dict[str, Any]) -> Floats:
        """The exact result that one entry of the validation index was sampled to confirm."""
        cell: list[Distribution] = self.found[check["cell"]]
        return cell[self.decodings.index(Decoding(**check["decoding"]))].joint

    @property
    def setting_columns(self) -> list[str]:
        return ["decoding", *column_types(self.rows.columns)]

    def of_wordings(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Leave out translations and choices."""
        return rows[rows.wording.isin([each.name for each in self.study.wordings])]

    def distributions(self) -> pd.DataFrame:
        """A line for each row and option, with intervals unless every row is exact."""
        # As categories the labels cost a small integer a line, however long they are.
        labels = self.rows[[*LABELS, *self.setting_columns, "kind"]].astype("category")
        ends = [] if (self.rows.kind == "exact").all() else ["lower", "upper"]
        values = list(map(OptionValues.of, self.shared))
        return by_option(labels, values, [*labels, "option", "joint", "probability", *ends])


def read_results(folder: RunFolder) -> Results:
    return NumberResults.read(folder).shared
