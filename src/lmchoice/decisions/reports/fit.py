"""The report of `lmchoice fit`. A study takes its `sections`, `tables` and `summary` from here."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from lmchoice.decisions.fitting.wording import Entry, forms, measured, series_name, spanned, symbol
from lmchoice.decisions.reports import plots
from lmchoice.decisions.reports.findings import cautions, findings, legends
from lmchoice.decisions.reports.tidy import context_contrasts, tables
from lmchoice.report.parts import Bullets, Caution, Part, Report, Section, Table, Text, tabled
from lmchoice.store.folder import RunFolder

__all__ = ["build_report", "estimates", "sections", "stored", "summary", "tables"]

Frames = Mapping[str, pd.DataFrame]

_FOR_FIGURES = ("density", "densities", "values")
_MEANINGS = {
    "alpha": (
        "α says how consistently choices follow the expected utilities that the model itself "
        "infers from the features. It is no absolute measure of rationality: a chooser can be "
        "consistent about the wrong things.",
        "α compares conditions that share their stimuli and the scale of their features. Halve the "
        "features and α rises, though no choice has changed. So ω < α, or κ < 1, can be an "
        "artefact of that scale.",
    ),
    "omega": (
        "ω is the sensitivity to expected utility where probabilities are stated: the log-odds of "
        "taking the best consequence for sure over the worst.",
        "δ holds the steps in utility between consequences. It is barely identified unless some "
        "menus lack a dominant lottery.",
    ),
    "omega in money": (
        "In a model of money lotteries, ω is the change in log-odds for one unit of value. That "
        "unit depends on the currency and on the curvature, so compare ω only where both agree.",
    ),
    "curvature": (
        "Curvature is the power of an outcome's size. Below 1, the chooser avoids risk in gains "
        "and seeks it in losses.",
    ),
    "loss_aversion": ("Loss aversion is how many times more a loss counts than an equal gain.",),
    "weighting": ("A weighting below 1 gives unlikely extremes more than their probability.",),
    "utility": ("Utilities sum to zero. The difference of two is the log-odds between the items.",),
    "part_worth": (
        "A part-worth is the change in log-odds for one unit of an attribute, or for a category "
        "in place of the first.",
    ),
    "willingness_to_pay": ("Willingness to pay is the rise in price that cancels a part-worth.",),
    "spread": ("The spread is the standard deviation of the items' logits.",),
}
_DIFFERENCES = (
    "Where choices are nearly deterministic, the upper end of an interval belongs to the prior. "
    "Differences between conditions treat their fits as independent. They describe these items, "
    "and do not allow for a new sample of items or prompts."
)
_ELPD = (
    "elpd is the log-probability of menus that the fit did not see; higher is better. "
    "A difference below 4, or below twice its standard error, decides nothing. The squared error "
    "is that of the predicted shares on those menus."
)
_P_VALUES = (
    "Each p-value is the chance that the model's own responses would score at least as "
    "high as the real ones: in log-likelihood (ll), in choices of the likeliest option (modal), or "
    "in summed probability (prob). Near 1, the model is more regular than the chooser; near 0, "
    "less. These statistics are nearly blind to repeats and to position."
)


def build_report(folder: RunFolder) -> Report:
    results = stored(folder)
    models = ", ".join(dict.fromkeys(fit["choice_model"] for fit in results["fits"]))
    count = len(results["conditions"])
    subtitle = f"{models} fitted to {count} condition{'s' * (count != 1)}."
    if seu := any(fit["priors"] for fit in results["fits"]):
        subtitle += (
            " The published SEU models are Jeff Helzner's, from the SEU Sensitivity Project."
        )
    return Report(
        "Sensitivity to expected utility" if seu else "Choice models",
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
    """The parameters in words, each with whatever must be known of it."""
    frame = pd.DataFrame(
        {
            "Condition": fit["condition"],
            "Model": fit["choice_model"],
            "Parameter": symbol(name),
            **{label.title(): measured(form["parameters"][name]) for label, form in forms(fit)},
        }
        for fit in results["fits"]
        for name in fit["parameters"]
    )
    if all(fit.get("responses") == "probabilities" for fit in results["fits"]):
        return frame.drop(columns="Published").rename(columns={"Robust": "Estimate"})
    return frame


def sections(results: Entry) -> list[Section]:
    """Sections with nothing to show are left out."""
    frames = tables(results)
    parts: dict[str, Sequence[Part]] = {
        "Findings": _findings(results),
        "What the parameters mean": _meanings(results),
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
    every = list(dict.fromkeys(name for fit in fits for name in fit["parameters"]))
    names = [name for name in every if "[" not in name]
    stems = dict.fromkeys(name.partition("[")[0] for name in every if "[" in name)
    caption = (
        "Summaries. Contraction is the share of the prior's variance in the logarithm that the "
        "choices remove."
    )
    others = "Utility steps, position, repeats, residuals and differences between participants"
    return [
        *([plots.variance(fits)] if any(fit["robust"].get("variance") for fit in fits) else []),
        *(plots.entries(fits, stem) for stem in stems),
        *(plot(fits, name) for name in names for plot in (plots.forest, plots.densities)),
        *_table(frames, "posteriors", caption, ["temperature", "reading"], folded=True),
        *_table(frames, "other_parameters", others, ["temperature"], folded=True),
        *_table(frames, "participants", "Each participant", ["temperature"], folded=True),
    ]


def _meanings(results: Entry) -> list[Part]:
    """Of the parameters that these results have."""
    have = {name.partition("[")[0] for fit in results["fits"] for name in fit["parameters"]}
    if any(not fit["priors"] and "omega" in fit["parameters"] for fit in results["fits"]):
        have.add("omega in money")
    if not any(fit["priors"] and "omega" in fit["parameters"] for fit in results["fits"]):
        have.discard("omega")
    texts = [text for name, each in _MEANINGS.items() if name in have for text in each]
    return [Bullets([*texts, _DIFFERENCES])]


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
    frame = frame[sorted(kept, key=lambda name: name == "flags")]
    if "parameter" in frame:
        frame = frame.assign(parameter=frame["parameter"].map(symbol))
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
            f"{legends(results)[0]} Conclusions rest on the robust form, and call a direction "
            "clear if its 90% interval excludes zero."
        ),
        Table("Medians and 90% intervals", estimates(results), "posteriors"),
    ]


def _compared(results: Entry) -> list[Part]:
    parts: list[Part] = []
    if trends := results["trends"]:
        rows = pd.DataFrame(
            {
                "Model": series_name(each),
                "Parameter": symbol(each["parameter"]),
                "Form": label,
                "Slope": spanned(form["slope"], form["flags"]),
                "Slope of the logarithm": form["log_slope"] and spanned(form["log_slope"]),
                "P(negative)": form["p_negative"],
                "P(falls at every step)": form["p_monotone"],
            }
            for each in trends
            for label, form in forms(each)
        )
        trends = [each for each in trends if "[" not in each["parameter"]]
        names = dict.fromkeys(each["parameter"] for each in trends)
        parts += [plots.across_models(results, name) for name in names]
        parts += [plots.slopes(trends)] if trends else []
        parts += [Table("Slopes on temperature", rows, "trends")]
    if results["pairs"]:
        rows = pd.DataFrame(
            {
                "Model": each["choice_model"],
                "Parameter": symbol(each["parameter"]),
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
        if name in each["conditions"] or len(each["conditions"]) > 1
    ]
    return [Table("α against ω", pd.DataFrame(rows), "contexts")] if rows else []


def _sensitivity(results: Entry) -> list[Part]:
    rows = []
    for each in results["sensitivity"]:
        priors = "; ".join(
            f"{symbol(n)} ({p['mu']:g}, {p['sigma']:g})" for n, p in each["priors"].items()
        )
        claims = [
            (t, f"slope of {symbol(t['parameter'])}", spanned(t["slope"], t["flags"]))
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
