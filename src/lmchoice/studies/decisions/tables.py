"""A decision study's own tables. Those of its fits come from `decisions.reports`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.decisions.fitting.wording import Entry
from lmchoice.results.by_option import OptionValues, by_option
from lmchoice.studies.decisions import consistency
from lmchoice.studies.decisions.answers import Answers
from lmchoice.studies.decisions.temperature import temperature_curve


def tables(data: dict[str, Any], everything: Sequence[Answers]) -> dict[str, pd.DataFrame]:
    """Empty ones are left out, but for the log of what is missing."""
    distributions = pd.concat(map(_distributions, everything), ignore_index=True)
    assessments = pd.DataFrame(data["assessments"])
    if len(assessments):
        assessments = assessments.drop(columns="features")
        assessments["item"] = np.array(data["names"]["uncertain"])[assessments["item"]]
    found = {
        "distributions": distributions,
        "consistency": consistency.overview(everything),
        "positions": consistency.positions(everything),
        "inconsistency": consistency.split(everything),
        "changes": consistency.changes(everything),
        "assessments": assessments,
        "traces": pd.DataFrame(
            {name: each.labels[name] for name in ("condition", "context", "role")}
            | trace
            | {"option": _alternative(each, trace)}
            for each in everything
            for trace in each.entry.get("traces", ())
        ),
        "models": pd.DataFrame(
            filter(None, (each.entry["source"] for each in everything))
        ).drop_duplicates(),
        "temperature_curve": temperature_curve(fullest(data["analysis"])),
        "formats": _formats(data["formats"]),
        "beliefs_and_gaps": _beliefs(data["analysis"]),
        **_for_fit(data, everything),
    }
    return {name: frame for name, frame in found.items() if len(frame)} | {
        "missing": _missing(everything)
    }


def _alternative(each: Answers, trace: dict[str, Any]) -> str | None:
    """The one whose number was the answer."""
    options, number = each.options[trace["presentation"] - 1], trace["option"]
    return number and f"{number}. {options[int(number) - 1]}"


def _distributions(each: Answers) -> pd.DataFrame:
    """Every presentation is listed. One that was not asked, or is excluded, has blanks."""
    labels = pd.DataFrame({**each.labels, "kind": each.entry["kind"], "menu": each.menu + 1})
    labels["presentation"] = labels.index + 1
    intervals = each.entry.get("intervals") or [None] * len(labels)
    values = [
        OptionValues(options, joint, p[: len(options)] if kept else None, *ends or ())
        for options, joint, p, kept, ends in zip(
            each.options, each.entry["joint"], each.probabilities, each.kept, intervals, strict=True
        )
    ]
    columns = [*labels, "position", "option", "joint", "probability"]
    table = by_option(labels, values, columns + ["lower", "upper"] * ("intervals" in each.entry))
    return table.rename(columns={"option": "alternative"})


def _for_fit(data: dict[str, Any], everything: Sequence[Answers]) -> dict[str, pd.DataFrame]:
    """The fitted choices, as `lmchoice fit` reads them."""
    names = {each["name"] for each in data["analysis"]["conditions"]} if data["analysis"] else set()
    fitted = [each for each in everything if each.role == "main" and each.condition in names]
    choices, features = [], []
    for each in fitted:
        frame = _distributions(each)
        frame["chosen"] = each.responses[each.shown >= 0]
        kept = "condition temperature context menu presentation position alternative chosen"
        choices.append(
            frame[(each.kept & each.responses.any(axis=1)).repeat(each.sizes)][kept.split()]
        )
        if each.context == "uncertain":
            pool = pd.DataFrame(each.pool()).rename(columns=lambda i: f"feature_{i + 1}")
            features.append(
                pd.DataFrame(
                    {"condition": each.condition, "alternative": data["names"]["uncertain"]}
                ).join(pool)
            )
    lotteries = pd.DataFrame(data["lotteries"], data["names"].get("risky"), data["outcomes"])
    lotteries = lotteries.rename_axis("alternative")[: len(data["names"].get("risky", ()))]
    if data.get("by_outcome"):
        lotteries = lotteries.set_axis(data["amounts"], axis=1)
        lotteries = lotteries.melt(None, None, "outcome", "probability", ignore_index=False)
        lotteries = lotteries.query("probability > 0").loc[data["names"].get("risky", [])]
    return {
        "choices": pd.concat(choices or [pd.DataFrame()]),
        "features": pd.concat(features or [pd.DataFrame()]),
        "lotteries": lotteries.reset_index(),
    }


def _missing(everything: Sequence[Answers]) -> pd.DataFrame:
    rows = []
    for each in everything:
        if each.counts is None:
            low = np.flatnonzero(each.asked & ~each.kept)
            found = [(n, None, 1, f"valid mass {each.joint[n].sum():.1e}") for n in low]
        else:
            found = each.entry["missed"]
        unasked = [(n, None, 1, "an assessment is missing") for n in np.flatnonzero(~each.asked)]
        rows += [
            (each.condition, each.context, each.role, n + 1, why, times, text)
            for n, text, times, why in (*found, *unasked)
        ]
    return pd.DataFrame(
        rows, columns=["condition", "context", "role", "presentation", "reason", "count", "reply"]
    )


def fullest(analysis: Entry | None) -> list[Entry]:
    """The fits of the model that tells most sensitivities apart. For money, the plainest model's,
    whose ω is likeliest to keep one unit."""
    fits = analysis["fits"] if analysis else []
    best = max(
        fits,
        key=lambda fit: (
            len({"alpha", "omega"} & set(fit["priors"]))
            + len(fit["parameters"]) / (9 if fit["priors"] else -9)
        ),
        default=None,
    )
    return [fit for fit in fits if best and fit["choice_model"] == best["choice_model"]]


def _formats(analysis: Entry | None) -> pd.DataFrame:
    fits = {fit["condition"]: fit for fit in analysis["fits"]} if analysis else {}
    rows = []
    for pair in analysis["pairs"] if analysis else ():
        first, second = fits[pair["first"]], fits[pair["second"]]
        if (first["factors"]["format"], second["factors"]["format"]) == ("numbers", "words"):
            found = pair["robust"]
            rows.append(
                {
                    "condition": pair["first"].removesuffix(", numbers"),
                    "omega_numbers": first["robust"]["parameters"]["omega"]["median"],
                    "omega_words": second["robust"]["parameters"]["omega"]["median"],
                    **{f"ratio_{key}": found["ratio"][key] for key in ("median", "q05", "q95")},
                    "flags": "; ".join(found["flags"]),
                }
            )
    return pd.DataFrame(rows)


def _beliefs(analysis: Entry | None) -> pd.DataFrame:
    """The entropy of fitted or stated probabilities, and the gap between each menu's best two."""
    rows = []
    for fit in fullest(analysis):
        flags = sorted(
            {flag for each in fit["robust"]["parameters"].values() for flag in each["flags"]}
        )
        for context, values in fit["robust"]["values"].items():
            low, median, high = np.quantile(values["gap"], [0.25, 0.5, 0.75])
            rows.append(
                {
                    "condition": fit["condition"],
                    "context": context,
                    "entropy": np.mean(values["entropy"]),
                    "gap_q25": low,
                    "gap_median": median,
                    "gap_q75": high,
                    "flags": "; ".join(flags),
                }
            )
    return pd.DataFrame(rows)
