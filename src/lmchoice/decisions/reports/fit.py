"""The report of `lmchoice fit`. A study takes its `sections`, `tables` and `summary` from here."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from lmchoice.decisions.reports import plots
from lmchoice.decisions.reports.findings import cautions, findings
from lmchoice.decisions.reports.tidy import context_contrasts, tables
from lmchoice.decisions.seu.wording import SYMBOLS, Entry, forms, measured, series_name, spanned
from lmchoice.report.parts import Bullets, Caution, Part, Report, Section, Table, Text, tabled
from lmchoice.store.folder import RunFolder

__all__ = ["build_report", "estimates", "sections", "stored", "summary", "tables"]

Frames = Mapping[str, pd.DataFrame]

_FOR_FIGURES = ("density", "densities", "values")
_MEANING = (
    "α says how consistently choices follow the expected utilities that the model itself infers "
    "from the features. It is no absolute measure of rationality: a chooser can be consistent "
    "about the wrong things.",
    "α compares conditions that share their stimuli and the scale of their features. Halve the "
    "features and α rises, though no choice has changed.",
    "ω rests on stated probabilities and does not depend on that scale. So ω < α, or κ < 1, can be "
    "an artefact of it. The two contexts also differ in more than how probabilities are given.",
    "Where choices are nearly deterministic, the upper end of an interval belongs to the prior. "
    "δ is barely identified unless some menus of lotteries lack a dominant option.",
    "Differences between conditions treat their fits as independent. They describe these items, "
    "and do not allow for a new sample of items or prompts.",
)
_ELPD = (
    "elpd is the log-probability of menus that the fit did not see; higher is better. "
    "A difference below 4, or below twice its standard error, decides nothing."
)
_P_VALUES = (
    "Each p-value is the chance that the published model's own choices would score at least as "
    "high as the real ones: in log-likelihood (ll), in choices of the likeliest option (modal), or "
    "in summed probability (prob). Near 1, the model is more regular than the chooser; near 0, "
    "less. These statistics are nearly blind to repeats and to position."
)


def build_report(folder: RunFolder) -> Report:
    results = stored(folder)
    models = ", ".join(dict.fromkeys(fit["choice_model"] for fit in results["fits"]))
    count = len(results["conditions"])
    subtitle = (
        f"{models} fitted to {count} condition{'s' * (count != 1)}. "
        "The published models are Jeff Helzner's, from the SEU Sensitivity Project."
    )
    return Report(
        "Sensitivity to expected utility",
        subtitle,
        sections(results),
        summary(results),
        tables(results),
    )


def stored(folder: RunFolder) -> dict[str, Any]:
    return dict(folder.records[folder.contents["results"]])


def summary(results: Any) -> Any:
    """The results without what serves only to draw figures."""
    if isinstance(results, dict):
        return {key: summary(value) for key, value in results.items() if key not in _FOR_FIGURES}
    return [summary(each) for each in results] if isinstance(results, list) else results


def estimates(results: Entry) -> pd.DataFrame:
    """The sensitivities in words, each with whatever must be known of it."""
    return pd.DataFrame(
        {
            "Condition": fit["condition"],
            "Model": fit["choice_model"],
            "Parameter": SYMBOLS[name],
            **{label.title(): measured(form["parameters"][name]) for label, form in forms(fit)},
        }
        for fit in results["fits"]
        for name in fit["parameters"]
    )


def sections(results: Entry) -> list[Section]:
    """Sections with nothing to show are left out."""
    frames = tables(results)
    parts: dict[str, Sequence[Part]] = {
        "Findings": _findings(results),
        "What α means": [Bullets(_MEANING)],
        "Posteriors": _posteriors(results, frames),
        "Conditions compared": _compared(results),
        "Uncertain against risky": _contexts(results),
        "Hierarchical model": _hierarchy(frames),
        "Model comparison": _prefaced(_ELPD, _table(frames, "model_comparison", "Held-out menus")),
        "Priors and scale": [
            *_sensitivity(results),
            *_table(frames, "sensitivity", "Each fit under each variation", folded=True),
        ],
        "Predictive checks": [
            Text(_P_VALUES),
            plots.predictive(results["fits"]),
            *_table(frames, "predictive_checks", "Predictive p-values"),
        ],
        "Prior calibration": [
            *map(plots.calibration, results["calibration"]),
            *_table(
                frames, "prior_calibration", "Rates on the first condition's menus", folded=True
            ),
        ],
        "Sampling": _sampling(results, frames),
    }
    return [Section(title, each) for title, each in parts.items() if each]


def _table(
    frames: Frames, name: str, caption: str, drop: Sequence[str] = (), *, folded: bool = False
) -> list[Part]:
    if name not in frames:
        return []
    return tabled(caption, _shown(frames[name], drop), name, folded=folded)


def _posteriors(results: Entry, frames: Frames) -> list[Part]:
    fits = results["fits"]
    names = [name for name in SYMBOLS if any(name in fit["parameters"] for fit in fits)]
    caption = (
        "Summaries. Contraction is the share of the prior's variance in the logarithm that the "
        "choices remove."
    )
    others = "Utility steps, position and repeats"
    return [
        *(plot(fits, name) for name in names for plot in (plots.forest, plots.densities)),
        *_table(frames, "posteriors", caption, ["temperature", "reading"], folded=True),
        *_table(frames, "other_parameters", others, ["temperature"], folded=True),
    ]


def _hierarchy(frames: Frames) -> list[Part]:
    return _prefaced(
        "Effects are on the logarithm, for one unit of the predictor. σ is the spread of "
        "conditions around the trend. A Bayes factor above 1 favours an effect over none, and "
        "is capped at 100.",
        _table(frames, "hierarchical_effects", "Effects")
        + _table(frames, "hierarchical_levels", "Each condition, pooled", folded=True),
    )


def _prefaced(text: str, parts: list[Part]) -> list[Part]:
    return [Text(text), *parts] if parts else []


def _shown(frame: pd.DataFrame, drop: Sequence[str]) -> pd.DataFrame:
    """Without empty columns, and with flags last."""
    kept = [name for name in frame if name not in drop and frame[name].ne("").any()]
    frame = frame[sorted(kept, key=lambda name: name == "flags")].replace({"parameter": SYMBOLS})
    sizes = {
        name: frame[name].round().astype(int) for name in ("ess_bulk", "ess_tail") if name in frame
    }
    return frame.assign(**sizes)


def _findings(results: Entry) -> list[Part]:
    conclusions = findings(results)
    return [
        *map(Caution, cautions(results)),
        *([Bullets(conclusions)] if conclusions else []),
        Text(
            "Each model is fitted twice. The published form counts every choice as independent and "
            "ignores display position. The robust form estimates how far repeats of a menu copy "
            "each other, and has a position term where the order is known. Conclusions rest on the "
            "robust form, and call a direction clear if its 90% interval excludes zero."
        ),
        Table("Medians and 90% intervals", estimates(results), "posteriors"),
    ]


def _compared(results: Entry) -> list[Part]:
    parts: list[Part] = []
    if trends := results["trends"]:
        rows = pd.DataFrame(
            {
                "Model": series_name(each),
                "Parameter": SYMBOLS[each["parameter"]],
                "Form": label,
                "Slope": spanned(form["slope"], form["flags"]),
                "Slope of the logarithm": spanned(form["log_slope"]),
                "P(negative)": form["p_negative"],
                "P(falls at every step)": form["p_monotone"],
            }
            for each in trends
            for label, form in forms(each)
        )
        names = dict.fromkeys(each["parameter"] for each in trends)
        parts += [plots.across_models(results, name) for name in names]
        parts += [plots.slopes(trends), Table("Slopes on temperature", rows, "trends")]
    if results["pairs"]:
        rows = pd.DataFrame(
            {
                "Model": each["choice_model"],
                "Parameter": SYMBOLS[each["parameter"]],
                "First": each["first"],
                "Second": each["second"],
                "Difference, robust": spanned(
                    each["robust"]["difference"], each["robust"]["flags"]
                ),
                **{f"P(first is higher), {label}": _strength(form) for label, form in forms(each)},
            }
            for each in results["pairs"]
        )
        caption = "Pairs: ●●● above 0.95, ●● above 0.80, ● above 0.65"
        parts.append(Table(caption, rows, "pairs", folded=len(rows) > 20))
    return parts


def _strength(form: Entry) -> str:
    return " ".join([f"{form['p_higher']:.3f}", form["strength"], *form["flags"]])


def _contexts(results: Entry) -> list[Part]:
    rows = [
        {
            "Model": series_name(each),
            "Form": label,
            "Condition": name,
            "α − ω": spanned(found["difference"], found["flags"]),
            "κ = ω / α": spanned(found["kappa"]) if "kappa" in found else None,
            "P(α > ω) = P(κ < 1)": found["p_higher"],
        }
        for each, label, name, found in context_contrasts(results)
        if "kappa" in found or len(each["conditions"]) > 1
    ]
    return [Table("α against ω", pd.DataFrame(rows), "contexts")] if rows else []


def _sensitivity(results: Entry) -> list[Part]:
    rows = []
    for each in results["sensitivity"]:
        priors = "; ".join(
            f"{SYMBOLS[n]} ({p['mu']:g}, {p['sigma']:g})" for n, p in each["priors"].items()
        )
        claims = [
            (t, f"slope of {SYMBOLS[t['parameter']]}", spanned(t["slope"], t["flags"]))
            for t in each["trends"]
        ]
        claims += [
            (c, "mean of α − ω", spanned(c["aggregate"]["difference"], c["aggregate"]["flags"]))
            for c in each["contexts"]
        ]
        rows += [
            {
                "Model": series_name(entry),
                "Quantity": quantity,
                "Variation": each["variation"],
                "Log-normal priors": priors,
                "Robust": figures,
            }
            for entry, quantity, figures in claims
        ]
    if not rows:
        return []
    frame = pd.DataFrame(rows).sort_values(["Model", "Quantity"], kind="stable")
    return [Table("The conclusions under other priors, and other scales of the features", frame)]


def _sampling(results: Entry, frames: Frames) -> list[Part]:
    data = pd.DataFrame(
        {"condition": each["name"], "temperature": each["temperature"], "context": context, **found}
        for each in results["conditions"]
        for context, found in each["contexts"].items()
    ).astype({"features": "Int64", "choices": "Int64"})
    caption = "Diagnostics: the worst R-hat and effective sizes among the sensitivities"
    return [
        *tabled("The data", _shown(data, [])),
        *_table(frames, "diagnostics", caption, ["temperature", "draws_file", "saturated"]),
    ]
