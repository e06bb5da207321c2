"""`lmchoice fit`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lmchoice.cli import flags
from lmchoice.cli.terminal import note, print_json, print_points
from lmchoice.errors import InputError
from lmchoice.text import harmless

if TYPE_CHECKING:
    import pandas as pd

ChoiceModels = Annotated[
    list[str] | None,
    Option(
        "--choice-model",
        metavar="NAME",
        help="m_01, m_02, m_11, m_21, m_31, or m_0 to m_3; repeat for each. "
        " [default: m_21 with risky choices, else m_01]",
    ),
]
Priors = Annotated[
    list[str] | None,
    Option(
        "--prior",
        metavar="NAME=MU,SD",
        help="A log-normal prior on alpha, omega or kappa, such as alpha=2.5,1.",
    ),
]
Features = Annotated[
    Path | None, Option(metavar="FILE", help="For a long table: the uncertain items' features.")
]
Lotteries = Annotated[
    Path | None,
    Option(metavar="FILE", help="For a long table: the lotteries, worst consequence first."),
]
Orders = Annotated[
    Path | None, Option(metavar="FILE", help="For Stan JSON: the problems, with display orders.")
]
RiskyOrders = Annotated[Path | None, Option(metavar="FILE", help="The same for the risky menus.")]
Consequences = Annotated[
    int | None,
    Option(metavar="K", help="How many there are, if the data do not say.  [default: 3]"),
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Keep the work and a report here. A rerun resumes.")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same numbers.")]


def fit(
    data: Annotated[
        list[Path],
        Argument(
            metavar="DATA...", help="A long table of choices, or Stan JSON for each condition."
        ),
    ],
    choice_model: ChoiceModels = None,
    temperatures: Annotated[
        str | None, Option(metavar="T,T,...", help="One for each condition, to fit trends.")
    ] = None,
    features: Features = None,
    lotteries: Lotteries = None,
    orders: Orders = None,
    risky_orders: RiskyOrders = None,
    consequences: Consequences = None,
    prior: Priors = None,
    hierarchical: Annotated[
        bool, Option("--hierarchical", help="Also fit all conditions in one model.")
    ] = False,
    design: Annotated[
        Path | None, Option(metavar="FILE", help="Predictors for the hierarchical model.")
    ] = None,
    compare: Annotated[bool, Option("--compare", help="Compare models on held-out menus.")] = False,
    sensitivity: Annotated[
        bool, Option("--sensitivity", help="Refit under other priors and scales of the features.")
    ] = False,
    chains: Annotated[int, Option(metavar="N", help="Markov chains.")] = 4,
    tune: Annotated[int, Option(metavar="N", help="Warm-up steps in each chain.")] = 400,
    draws: Annotated[int, Option(metavar="N", help="Draws kept from each chain.")] = 1000,
    seed: Seed = 0,
    out: Out = None,
    as_json: flags.Json = False,
) -> None:
    """Fit expected-utility models to choices among menus."""
    from lmchoice.decisions import api
    from lmchoice.decisions.reports.findings import cautions, findings
    from lmchoice.decisions.reports.fit import estimates

    results = api.fit(
        data,
        model_names(choice_model),
        temperatures=numbers(temperatures, "--temperatures"),
        features=features,
        lotteries=lotteries,
        orders=orders,
        risky_orders=risky_orders,
        consequences=consequences,
        priors=priors(prior),
        hierarchical=hierarchical,
        design=design,
        compare=compare,
        sensitivity=sensitivity,
        chains=chains,
        tune=tune,
        draws=draws,
        seed=seed,
        out=out,
        progress=note,
    )
    for text in cautions(results):
        note(f"note: {text}")
    if as_json:
        print_json(dict(results))
    else:
        legend = "Medians and 90% intervals. Robust ones allow for repeated menus and position."
        show(estimates(results), [legend, *findings(results)])
    if out:
        note(f"report: {out / 'report.html'}")


def show(frame: pd.DataFrame, sentences: Sequence[str]) -> None:
    """Plain columns, never wrapped or cut, so that a flag stays beside its number."""
    from rich.cells import cell_len

    rows = [
        [harmless(cell).replace("\n", " ") for cell in row]
        for row in [list(frame.columns), *frame.to_numpy().tolist()]
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())
    print()
    print_points(sentences)


def model_names(given: list[str] | None) -> list[str]:
    return [name.strip() for each in given or () for name in each.split(",")]


def numbers(text: str | None, flag: str) -> list[float] | None:
    try:
        return None if text is None else [float(each) for each in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers with commas between them, got {text!r}") from None


def priors(given: list[str] | None) -> dict[str, tuple[float, float]]:
    found = {}
    for text in given or ():
        name, _, values = text.partition("=")
        try:
            mu, sigma = map(float, values.split(","))
        except ValueError:
            raise InputError(
                f"--prior takes NAME=MU,SD, such as alpha=2.5,1; got {text!r}"
            ) from None
        found[name.strip()] = mu, sigma
    return found
