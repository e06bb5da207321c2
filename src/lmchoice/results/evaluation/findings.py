"""What an assessment shows, in sentences."""

from collections.abc import Iterator, Mapping

from lmchoice.report.prose import counted, listed
from lmchoice.results.evaluation.assessment import Assessment
from lmchoice.results.intervals import Interval
from lmchoice.views.wording import quote

Metrics = Mapping[str, Interval]

_MOST_RATES = 5
_RATED = {"accuracy": "agreement", "kappa": "kappa", "spearman": "Spearman"}


def with_ends(figure: Interval, digits: int = 3) -> str:
    estimate, lower, upper = (f"{value + 0:.{digits}f}" for value in figure[:3])
    return f"{estimate} ({lower} to {upper})"


def sentences(made: Assessment) -> list[str]:
    metrics = made.metrics
    return [
        *_accuracy(metrics),
        *_orders(metrics),
        *_scale(metrics),
        *_raters(metrics),
        *_probabilities(made),
        *_corrected(made),
        *_triage(made),
    ]


def _accuracy(metrics: Metrics) -> Iterator[str]:
    if (accuracy := metrics.get("accuracy")) is None:
        return
    baseline, kappa = metrics["baseline_accuracy"], metrics.get("kappa")
    yield (
        f"Accuracy is {with_ends(accuracy)} over {counted(accuracy.n, 'labelled row')}"
        f"{f', and kappa {with_ends(kappa)}' if kappa else ''}. Always giving the commonest label "
        f"would get {baseline.estimate:.3f}."
    )
    if kappa and kappa.lower <= 0:
        yield "These answers are not shown to be better than chance."
    if every := metrics.get("accuracy_all"):
        yield f"If rows with no verdict count as wrong, accuracy is {with_ends(every)}."
    if answered := metrics.get("accuracy_answered"):
        yield f"Over the rows with a verdict alone, accuracy is {with_ends(answered)}."


def _orders(metrics: Metrics) -> Iterator[str]:
    if given := metrics.get("accuracy_given_order"):
        text = f"In the given order alone, accuracy is {with_ends(given)}"
        if each := metrics.get("accuracy_mean_order"):
            text += f"; in one order taken at random, {with_ends(each)}"
        yield text + "."


def _scale(metrics: Metrics) -> Iterator[str]:
    if "spearman" in metrics:
        yield (
            f"Against the true scores, Spearman is {with_ends(metrics['spearman'])} and Kendall "
            f"{with_ends(metrics['kendall'])}."
        )
    if "mae" in metrics:
        yield (
            f"The mean absolute error is {with_ends(metrics['mae'])}, and the mean of score less "
            f"truth {with_ends(metrics['mean_error'])}."
        )


def _raters(metrics: Metrics) -> Iterator[str]:
    for name, title in _RATED.items():
        if (theirs := metrics.get(f"rater_{name}")) and (own := metrics.get(f"model_rater_{name}")):
            yield (
                f"Between two raters, {title} is {with_ends(theirs)}; between the model and one "
                f"rater, {with_ends(own)}."
            )


def _probabilities(made: Assessment) -> Iterator[str]:
    titles = {"ece": "calibration error", "brier": "Brier score", "log_loss": "log loss"}
    for opening, prefix in ("The", ""), ("After calibration, on held-out rows, the", "calibrated_"):
        parts = [
            f"{title} is {with_ends(made.metrics[prefix + name])}"
            for name, title in titles.items()
            if prefix + name in made.metrics
        ]
        if parts:
            yield f"{opening} {listed([parts[0], *(f'the {part}' for part in parts[1:])])}."
    if made.calibration and made.calibration.slope == 0:
        yield "The calibration ignores the judge, whose probabilities tell nothing of the truth."


def _corrected(made: Assessment) -> Iterator[str]:
    subjects = {"mean": made.metrics} | {f"rate of {quote(o)}": m for o, m in made.rates.items()}
    for subject, metrics in list(subjects.items())[: _MOST_RATES + 1]:
        if "corrected_mean" in metrics:
            yield (
                f"The true {subject} is estimated at {with_ends(metrics['corrected_mean'])}. The "
                f"labels alone give {with_ends(metrics['labelled_mean'])}, and the judge alone "
                f"{metrics['model_mean'].estimate:.3f}."
            )
    for line in made.tables.get("labels_needed", [])[:_MOST_RATES]:
        subject = "" if line["option"] is None else f" for {quote(line['option'])}"
        opening = f"A width of {line['width']:g}{subject}"
        if line["more"] is None:
            yield f"{opening} needs more rows: labelling all of these would not give it."
        elif line["more"]:
            yield f"{opening} needs about {counted(line['more'], 'more label')}."
        else:
            yield f"{opening} needs no more labels."


def _triage(made: Assessment) -> Iterator[str]:
    for line in made.tables.get("triage", ()):
        promise = f"an error rate of at most {line['max_error']:g}"
        if line["decided"]:
            yield (
                f"With 95% confidence, rows with a confidence above {line['confidence_above']:.6g} "
                f"have {promise}. That decides {counted(line['decided'], 'row')}, and leaves "
                f"{line['to_review']:,} for a person."
            )
        else:
            yield f"No rows can be shown to have {promise}, so all are left for a person."
