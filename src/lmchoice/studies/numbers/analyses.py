"""The analyses of a number study, each a table. docs/numbers.md defines them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.reader import MISSES
from lmchoice.studies.numbers import heuristics
from lmchoice.studies.numbers.results import LABELS, NumberResults
from lmchoice.studies.numbers.schema import INTEGERS

SUMMARIES = ["valid_mass", "tv", "tv_normalized", "entropy_deficit", "support", "mode", "p_mode"]
SPREAD = ["count", "median", "q25", "q75", "wordings", "wording_low", "wording_high"]

# The modes that sampled studies reported, as Ansari (arXiv:2610.36178) gives them.
EARLIER_MODES = {5: ("3",), 10: ("7",), 100: ("37", "47", "73")}
# What Kubovy and Psotka's account expects: the measure, and whether it is high or low.
HUMAN_ACCOUNT = {
    "endpoints": ("endpoints", "avoided"),
    "the midpoint": ("midpoint", "avoided"),
    "even numbers": ("odd_vs_even_top1", "favoured"),
    "multiples of 3": ("multiples_of_3_vs_others_top1", "avoided"),
}


def sign_test(changes: pd.Series) -> float:
    """Two-sided. Changes of exactly zero are dropped."""
    up, down = int((changes > 0).sum()), int((changes < 0).sum())
    return float(
        min(1, 2 * sum(comb(up + down, k) for k in range(min(up, down) + 1)) / 2 ** (up + down))
    )


def leaning(row: Any, parity: float) -> str:
    """Clear means well away from parity, with both quartiles and all wordings on one side."""
    if pd.isna(row["median"]):
        return "no figure"
    low, high = (0.8, 1.25) if parity == 1 else (0.25, 0.75)
    if row["median"] < low and row["q75"] < parity:
        return "avoided" if row["wording_high"] < parity else "depends on wording"
    if row["median"] > high and row["q25"] > parity:
        return "favoured" if row["wording_low"] > parity else "depends on wording"
    return "not clear"


@dataclass(frozen=True)
class Analyses:
    results: NumberResults

    def spread(self, rows: pd.DataFrame, by: list[str], value: str) -> pd.DataFrame:
        """The first wording's median and quartiles, and the range of medians over wordings."""
        rows = self.results.of_wordings(rows).dropna(subset=value).astype({value: float})
        if "model" in rows:  # a base that several lines share counts once
            rows = rows.drop_duplicates([*by, "wording", "model", "condition"])
        medians = rows.groupby([*by, "wording"], sort=False)[value].median().groupby(by, sort=False)
        first = rows[rows.wording == self.results.primary].groupby(by, sort=False)[value]
        table: pd.DataFrame = medians.agg(
            wordings="size", wording_low="min", wording_high="max"
        ).assign(
            count=first.size(),
            median=first.median(),
            q25=first.quantile(0.25),
            q75=first.quantile(0.75),
        )
        return table.fillna({"count": 0}).astype({"count": int})[SPREAD].reset_index()

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        rows, limits = self.results.rows, self.results.study.exclude
        reasons = {
            "everywhere": f"valid mass below {limits.everywhere:g}: left out of every analysis",
            "from_prior": (
                f"valid mass below {limits.from_prior:g}: left out of analyses of the prior"
            ),
        }
        rows = rows[rows.excluded != ""]
        return rows[[*LABELS, "decoding", "valid_mass", "excluded"]].assign(
            reason=rows.excluded.map(reasons)
        )

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A base checkpoint beside its twin's prefill, wherever both are retained."""
        keys, priors = ["line", "task", "wording", "n"], self.results.priors
        base, tuned = (
            priors[priors.condition == condition][[*keys, "cell", "setting", *SUMMARIES]]
            for condition in ("base", "prefill")
        )
        pairs = base.merge(tuned, on=keys, suffixes=("_base", "_tuned"))
        for name in "tv", "tv_normalized", "entropy_deficit":
            pairs[f"{name}_change"] = pairs[f"{name}_tuned"] - pairs[f"{name}_base"]
        return pairs

    @cached_property
    def tuning(self) -> pd.DataFrame:
        tables = []
        for name in "tv", "entropy_deficit", "tv_normalized":
            table = self._changes(self.pairs, ["n"], f"{name}_change")
            tables.append(table.assign(measure=name)[["measure", *table.columns]])
        return pd.concat(tables, ignore_index=True)

    def _changes(self, pairs: pd.DataFrame, by: list[str], value: str) -> pd.DataFrame:
        signs = (
            pairs[pairs.wording == self.results.primary]
            .groupby(by)[value]
            .agg(up=lambda x: (x > 0).sum(), down=lambda x: (x < 0).sum(), sign_test_p=sign_test)
        )
        table = self.spread(pairs, by, value).join(signs, on=by).sort_values(by)
        return table.astype({"up": "Int64", "down": "Int64"}).reset_index(drop=True)

    @cached_property
    def ranges(self) -> pd.DataFrame:
        table = self.spread(self.results.priors, ["n", "group"], "tv_normalized")
        return table.sort_values(["n", "group"], ignore_index=True)

    @cached_property
    def heuristic_rows(self) -> pd.DataFrame:
        priors = self.results.priors
        priors = priors[priors.task == INTEGERS]
        found = []
        for place, cell, setting in zip(priors.index, priors.cell, priors.setting, strict=True):
            d, p = self.results.found[cell][setting], self.results.probabilities(cell, setting)
            noise = (
                heuristics.noise_ranges(1, len(p), int(d.sample.counts.sum())) if d.sample else {}
            )
            for name, value in heuristics.measure(p).items():
                verdict = heuristics.against_noise(value, noise.get(name))
                found.append((place, name, value, verdict == heuristics.WITHIN_NOISE))
        values = pd.DataFrame(found, columns=["row", "measure", "value", "within_noise"]).set_index(
            "row"
        )
        return priors[[*LABELS, "group"]].join(values, how="inner").reset_index(drop=True)

    @cached_property
    def heuristics(self) -> pd.DataFrame:
        order = {name: place for place, name in enumerate(heuristics.MEASURES)}
        table = self.spread(self.heuristic_rows, ["measure", "n", "group"], "value")
        table = table.sort_values(
            ["measure", "n", "group"],
            key=lambda column: column.map(order) if column.name == "measure" else column,
            ignore_index=True,
        )
        table["leaning"] = [
            leaning(row, heuristics.MEASURES[row["measure"]].parity) for _, row in table.iterrows()
        ]
        rows = self.heuristic_rows[self.heuristic_rows.wording == self.results.primary]
        keys = ["measure", "n", "group"]
        noisy = table.join(rows.groupby(keys).within_noise.mean(), on=keys).within_noise >= 0.5
        table.loc[noisy, "leaning"] = "not clear"
        return table

    @cached_property
    def people(self) -> pd.DataFrame:
        rows = []
        for avoided, (name, expected) in HUMAN_ACCOUNT.items():
            for _, row in self.heuristics[self.heuristics.measure == name].iterrows():
                undecided = row.leaning not in ("avoided", "favoured")
                fit = (
                    row.leaning if undecided else "fits" if row.leaning == expected else "opposite"
                )
                rows.append({"people_avoid": avoided, **row.to_dict(), "verdict": fit})
        columns = ["people_avoid", "n", "group", "verdict", "measure", *SPREAD]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def sampler_rows(self) -> pd.DataFrame:
        """Each filtered row beside the unfiltered one at its temperature."""
        rows = self.results.rows
        rows = rows[(rows.excluded != "everywhere") & (rows.temperature > 0)]
        names = [_filters(each) for each in self.results.decodings]
        rows = rows.assign(filter=np.array(names, dtype=object)[rows.setting])
        plain = rows[rows["filter"] == ""][["cell", "temperature", "tv", "support"]]
        both = rows[rows["filter"] != ""].merge(
            plain, on=["cell", "temperature"], suffixes=("", "_0")
        )
        both = both.assign(tv_added=both.tv - both.tv_0, support_lost=both.support_0 - both.support)
        return both[[*LABELS, "group", "temperature", "filter", "tv_added", "support_lost"]]

    @cached_property
    def sampler(self) -> pd.DataFrame:
        by = ["n", "group", "temperature", "filter"]
        lost = self.spread(self.sampler_rows, by, "support_lost")[[*by, "median"]]
        table = self.spread(self.sampler_rows, by, "tv_added")
        table = table.merge(lost.rename(columns={"median": "support_lost"}), on=by)
        return table.sort_values(by, ignore_index=True)

    @cached_property
    def modes(self) -> pd.DataFrame:
        """The three leading modes of each range, and any that earlier studies reported."""
        priors = self.results.of_wordings(self.results.priors)
        priors = priors.drop_duplicates(["model", "condition", "wording", "n"])
        found = []
        for (n, group), rows in priors.groupby(["n", "group"]):
            counts = Counter(rows["mode"][rows.wording == self.results.primary])
            leading = sorted(counts, key=lambda mode: (-counts[mode], int(mode)))[:3]
            earlier = EARLIER_MODES.get(int(str(n)), ())
            for mode in dict.fromkeys([*leading, *earlier]) if counts else ():
                shares = (rows["mode"] == mode).groupby(rows.wording).mean()
                shown = counts[mode], counts.total(), counts[mode] / counts.total()
                over_n = int(mode) / int(str(n))
                found.append(
                    (n, group, mode, *shown, shares.min(), shares.max(), over_n, mode in earlier)
                )
        names = (
            "n group mode conditions of share wording_low wording_high mode_over_n earlier_studies"
        )
        return pd.DataFrame(found, columns=names.split())

    @cached_property
    def named_pairs(self) -> pd.DataFrame:
        found = []
        p = self.results.probabilities
        for pair in self.pairs[self.pairs.task == INTEGERS].to_dict("records"):
            for integer in (each for each in self.results.study.named if each <= pair["n"]):
                base, tuned = (
                    p(pair[f"cell_{side}"], pair[f"setting_{side}"])[integer - 1]
                    for side in ("base", "tuned")
                )
                found.append(
                    (integer, pair["n"], pair["line"], pair["wording"], base, tuned, tuned - base)
                )
        names = ["integer", "n", "line", "wording", "base", "tuned", "change"]
        return pd.DataFrame(found, columns=names).astype(dict.fromkeys(names[-3:], float))

    @cached_property
    def named(self) -> pd.DataFrame:
        by, pairs = ["integer", "n"], self.named_pairs
        levels = (
            pairs[pairs.wording == self.results.primary].groupby(by)[["base", "tuned"]].median()
        )
        table = self._changes(pairs, by, "change").join(levels, on=by)
        return table.assign(
            base_over_uniform=table.pop("base") * table.n,
            tuned_over_uniform=table.pop("tuned") * table.n,
        )

    @cached_property
    def languages(self) -> pd.DataFrame:
        """The first wording and its translations."""
        study = self.results.study
        origins = {
            each.name: each.origin or "" for each in (study.wordings[0], *study.translations)
        }
        rows = self.results.rows
        rows = rows[rows.wording.isin(origins) & rows.n.isin(study.translation_ranges)]
        table = self._by_group(rows if study.translations else rows[:0], ["n", "wording"])
        table = table.sort_values("n", kind="stable", ignore_index=True)
        return table.assign(origin=table.wording.map(origins))

    @cached_property
    def choices(self) -> pd.DataFrame:
        return self._by_group(self.results.rows[self.results.rows.task != INTEGERS], ["task", "n"])

    def _by_group(self, rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
        """Medians at the prior: of valid mass over all conditions, the rest over those kept."""
        rows = rows[rows.is_prior].drop_duplicates([*by, "model", "condition"])
        found = []
        for _, asked in rows.groupby(by, sort=False):
            for group, each in asked.groupby("group"):
                kept = each[each.excluded == ""]
                mode, times = next(iter(Counter(kept["mode"]).most_common(1)), (None, 0))
                figures = each.valid_mass.median(), kept.tv_normalized.median(), mode, times
                found.append((*asked[by].iloc[0], group, len(kept), len(each), *figures))
        names = "group kept of valid_mass tv_normalized leading_mode conditions_on_it"
        return pd.DataFrame(found, columns=[*by, *names.split()])

    def tables(self) -> dict[str, pd.DataFrame]:
        inner = [f"{name}_{side}" for name in ("cell", "setting") for side in ("base", "tuned")]
        return {
            "distributions": self.results.distributions(),
            "rows": self.results.rows[
                [
                    *LABELS,
                    *self.results.setting_columns,
                    "kind",
                    *SUMMARIES,
                    "noise_tv",
                    "samples",
                    *MISSES,
                    "unread_shift",
                    "tied",
                    "excluded",
                ]
            ],
            "exclusions": self.exclusions,
            "pairs": self.pairs.drop(columns=inner),
            "tuning": self.tuning,
            "ranges": self.ranges,
            "heuristics": self.heuristics,
            "heuristic_rows": self.heuristic_rows,
            "people": self.people,
            "modes": self.modes,
            "named": self.named,
            "named_pairs": self.named_pairs,
            "sampler": self.sampler,
            "sampler_rows": self.sampler_rows,
            "languages": self.languages,
            "choices": self.choices,
        }


def _filters(decoding: Decoding) -> str:
    return str(decoding).partition(", ")[2]
