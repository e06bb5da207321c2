"""What pairs of responses show, in sentences and in a report."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.figure import Figure as Canvas

from lmchoice.report.parts import Figure, Part, Text, constant_columns, tabled
from lmchoice.report.prose import listed, shortened
from lmchoice.results.evaluation.assessment import Assessment, labelled_frame
from lmchoice.results.evaluation.findings import with_ends
from lmchoice.views.wording import quote

_MOST_DRAWN = 40


def sentences(made: Assessment) -> Iterator[str]:
    rated = [line for line in made.tables.get("ratings", ()) if line["source"] == "judge"]
    if len(rated) > 1:
        best, worst = (
            f"{quote(line['system'])} (win rate {line['win_rate']:.3f}"
            + (f", rating {line['rating']:.0f})" if "rating" in line else ")")
            for line in (rated[0], rated[-1])
        )
        yield f"Of {len(rated):,} systems, the judge puts {best} first and {worst} last."
    titles = {"position_pull": "being shown first", "length_pull": "being twice as long"}
    pulls = [
        f"{with_ends(made.metrics[n], 2)} for {t}" for n, t in titles.items() if n in made.metrics
    ]
    if pulls:
        true = made.metrics.get("true_length_pull")
        beside = f" In the labels, length is worth {with_ends(true, 2)}." if true else ""
        yield f"A response's log-odds of winning change by {listed(pulls)}.{beside}"


def parts(assessments: Sequence[Assessment]) -> Iterator[Part]:
    rated = [
        (each.group, each.tables["ratings"]) for each in assessments if each.tables.get("ratings")
    ]
    if not rated:
        return
    yield Text(
        "A tie is half a win. Ratings are Bradley–Terry's, allowing for position, on the Elo scale "
        "with a mean of 1,000: 400 points are odds of ten to one. Adjusted ones also allow "
        "for length."
    )
    if "rating" in (first := pd.DataFrame(rated[0][1])):
        about = f", for {rated[0][0].name}" * (len(assessments) > 1)
        names = first.system.unique()[:_MOST_DRAWN].tolist()
        shown = first[first.system.isin(names)].astype(
            {"rating_lower": float, "rating_upper": float}
        )
        size = 7, 1.2 + 0.25 * len(names)
        yield Figure(
            "ratings",
            f"Ratings{about}, with 95% intervals.",
            lambda c: _draw(c, shown, names),
            size,
        )
    table = labelled_frame(rated)
    same = constant_columns(table, rated[0][0].labels)
    yield from tabled("Every system", table.drop(columns=same), "ratings")


def _draw(canvas: Canvas, lines: pd.DataFrame, names: list[str]) -> None:
    axes = canvas.add_subplot()
    for number, (source, own) in enumerate(lines.groupby("source", sort=False)):
        y = own.system.map(names.index) + 0.25 * number
        axes.hlines(y, own.rating_lower, own.rating_upper, color=f"C{number}", linewidth=1)
        axes.scatter(own.rating, y, s=18, label=f"by the {source}")
    axes.set_yticks(range(len(names)), [shortened(name) for name in names])
    axes.set(xlabel="rating", ylim=(len(names) - 0.4, -0.6))
    canvas.legend(loc="outside upper center", ncols=2)
