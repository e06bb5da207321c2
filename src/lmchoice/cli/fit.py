"""`lmchoice fit`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
        help="ev, crra, cpt, logit, m_01, m_02, m_11, m_21, m_31, m_0 to m_3, or your own FILE.py; "
        "repeat for each.  [default: cpt, m_21, m_01 or logit, by the data]",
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
    Path | None, Option(metavar="FILE", help="The items' features, numeric or categorical.")
]
Lotteries = Annotated[
    Path | None,
    Option(metavar="FILE", help="Outcomes and probabilities; or consequences, the worst first."),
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
            metavar="DATA...",
            help="A long table of choices, a run folder, or Stan JSON for each condition.",
        ),
    ],
    choice_model: ChoiceModels = None,
    temperatures: Annotated[
        str | None, Option(metavar="T,T,...", help="One for each condition, to fit trends.")
    ] = None,
    features: Features = None,
    lotteries: Lotteries = None,
    alternatives: Annotated[
        str | None,
        Option(metavar="COL,COL,...", help="For a run: the columns that its options stand for."),
    ] = None,
    price: Annotated[
        str | None,
        Option(metavar="NAME", help="For logit: the price feature.  [default: price or cost]"),
    ] = None,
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
    """Fit choice models to choices among menus, or to their probabilities."""
    from lmchoice.decisions.reports.findings import cautions, findings, legends
    from lmchoice.decisions.reports.fit import estimates
    from lmchoice.explain import fitting

    results = fitting.fit(
        data,
        models(choice_model),
        temperatures=numbers(temperatures, "--temperatures"),
        features=features,
        lotteries=lotteries,
        alternatives=[name.strip() for name in alternatives.split(",")] if alternatives else (),
        price=price,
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
        show(estimates(results), [*legends(results), *findings(results)])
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


def models(given: list[str] | None) -> list[Any]:
    """Names, and the models that are defined in any Python files among them."""
    found: list[Any] = []
    for each in given or ():
        found += _in_file(Path(each)) if each.endswith(".py") else map(str.strip, each.split(","))
    return found


def _in_file(path: Path) -> list[Any]:
    import runpy

    from lmchoice.decisions.models.pymc_model import PymcModel

    if not path.is_file():
        raise InputError(f"there is no file {path}")
    names = runpy.run_path(str(path), run_name=path.stem)
    found = [
        each
        for each in names.values()
        if isinstance(each, PymcModel) and each.function.__module__ == path.stem
    ]
    if not found:
        raise InputError(f"{path} has no function under @lottery_model or @item_model")
    return found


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
