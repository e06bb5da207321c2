"""An analysis as tidy tables of numbers. Every row carries its flags."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from lmchoice.decisions.fitting.wording import NOT_CONVERGED, Entry, forms

Rows = Iterator[dict[str, Any]]


def tables(results: Entry) -> dict[str, pd.DataFrame]:
    """By file name. Tables that would be empty are left out."""
    makers = {
        "posteriors": _posteriors,
        "diagnostics": _diagnostics,
        "predictive_checks": _checks,
        "other_parameters": _others,
        "participants": _participants,
        "trends": _trends,
        "pairs": _pairs,
        "contexts": _contexts,
        "prior_calibration": _calibration,
        "hierarchical_effects": _effects,
        "hierarchical_levels": _levels,
        "model_comparison": _comparison,
        "sensitivity": _sensitivity,
    }
    frames = {name: pd.DataFrame(map(_flat, make(results))) for name, make in makers.items()}
    return {name: frame for name, frame in frames.items() if len(frame)}


def _flat(row: Entry, prefix: str = "") -> dict[str, Any]:
    """Nested keys are joined by underscores, and lists of words by semicolons."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}_")
        elif value is not None or key not in ("log_slope", "ratio"):  # of signed parameters
            flat[prefix + key] = "; ".join(value) if isinstance(value, list) else value
    return flat


def _some(entry: Entry, *keys: str) -> dict[str, Any]:
    return {key: entry[key] for key in keys}


def _forms(results: Entry) -> Iterator[tuple[dict[str, Any], Entry]]:
    for fit in results["fits"]:
        for label, form in forms(fit):
            yield _some(fit, "condition", "temperature", "choice_model") | {"form": label}, form


def _unconverged(form: Entry) -> dict[str, list[str]]:
    return {"flags": [] if form["converged"] else [NOT_CONVERGED]}


def _posteriors(results: Entry) -> Rows:
    for head, form in _forms(results):
        yield from (head | {"parameter": name, **each} for name, each in form["parameters"].items())


def _diagnostics(results: Entry) -> Rows:
    for head, form in _forms(results):
        yield head | form["diagnostics"] | _some(form, "draws_file")
    for head, form in _hierarchical(results):
        yield {"condition": "all"} | head | form["diagnostics"] | _some(form, "draws_file")


def _checks(results: Entry) -> Rows:
    for fit in results["fits"]:
        yield _some(fit, "condition", "choice_model") | fit["ppc"] | _unconverged(fit)


def _others(results: Entry) -> Rows:
    for head, form in _forms(results):
        named = {f"δ{step}": each for step, each in enumerate(form["delta"], 1)}
        for context, terms in form["position"].items():
            named |= {f"b, position {w}, {context}": each for w, each in enumerate(terms, 2)}
        for context, kinds in form["repeats"].items():
            named |= {f"copying, {k.replace('_', ' ')}, {context}": v for k, v in kinds.items()}
        for key, label in ("residuals", "sd of residuals"), ("variance", "share of variance"):
            for context, kinds in form.get(key, {}).items():
                named |= {f"{label}, {k.replace('_', ' ')}, {context}": v for k, v in kinds.items()}
        if form.get("spread") and "spread" not in form["parameters"]:
            named["spread"] = form["spread"]
        for name, sd in (form.get("participants") or {"sd": {}})["sd"].items():
            label = f"sd over participants, {'log ' if sd['of_logarithm'] else ''}{name}"
            named[label] = _some(sd, "median", "q05", "q95")
        yield from (
            head | {"parameter": n, **each} | _unconverged(form) for n, each in named.items()
        )


def _participants(results: Entry) -> Rows:
    for head, form in _forms(results):
        people = form.get("participants") or {"each": {}}
        for name, intervals in people["each"].items():
            flags = form["parameters"].get(name, _unconverged(form))["flags"]
            for who, each in zip(people["names"], intervals, strict=True):
                yield head | {"participant": who, "parameter": name, **each, "flags": flags}


def _trends(results: Entry) -> Rows:
    for each in results["trends"]:
        for label, form in forms(each):
            head = _some(each, "choice_model", "factors", "parameter") | {"form": label}
            yield head | _some(form, "slope", "log_slope", "p_negative", "p_monotone", "flags")


def _pairs(results: Entry) -> Rows:
    for each in results["pairs"]:
        for label, form in forms(each):
            head = _some(each, "choice_model", "parameter", "first", "second") | {"form": label}
            yield head | _some(form, "p_higher", "strength", "difference", "ratio", "flags")


def context_contrasts(results: Entry) -> Iterator[tuple[Entry, str, str, Entry]]:
    """α against ω: the series, the form, the condition (or their mean), and the figures."""
    for series in results["contexts"]:
        for label, form in forms(series):
            names = [*series["conditions"], "mean over conditions"]
            for name, found in zip(names, [*form["by_condition"], form["aggregate"]], strict=True):
                yield series, label, name, found


def _contexts(results: Entry) -> Rows:
    for series, label, name, found in context_contrasts(results):
        head = _some(series, "choice_model", "factors") | {"form": label, "condition": name}
        yield head | {key: value for key, value in found.items() if key != "can_show"}


def _calibration(results: Entry) -> Rows:
    for each in results["calibration"]:
        for row in each["grid"]:
            for context, rate in row["rates"].items():
                head = _some(each, "choice_model") | row["priors"] | _some(row, "in_use")
                yield head | {"context": context, "rate": rate}


def _hierarchical(results: Entry) -> Iterator[tuple[dict[str, Any], Entry]]:
    for each in results["hierarchical"]:
        for label, form in each["forms"].items():
            yield _some(each, "choice_model") | {"form": label}, form


def _effects(results: Entry) -> Rows:
    for head, form in _hierarchical(results):
        yield from (head | each for each in form["effects"])
        yield from (head | {"predictor": "σ", **each} for each in form["sigma"])


def _levels(results: Entry) -> Rows:
    for head, form in _hierarchical(results):
        yield from (head | each for each in form["conditions"])


def _comparison(results: Entry) -> Rows:
    pooled = [
        {"condition": f"all, hierarchical {each['choice_model']}", **table}
        for each in results["hierarchical"]
        for table in each["comparison"]
    ]
    for table in [*results["comparison"], *pooled]:
        head = _some(table, "condition", "contexts", "menus", "refitted_menus")
        yield from (head | row for row in table["models"])


def _sensitivity(results: Entry) -> Rows:
    for each in results["sensitivity"]:
        head = _some(each, "choice_model", "variation")
        for fit in each["fits"]:
            for name, found in fit["parameters"].items():
                figures = _some(found, "median", "q05", "q95", "contraction", "flags")
                yield head | {"condition": fit["condition"], "parameter": name} | figures
