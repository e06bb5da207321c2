"""`lmchoice check`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lmchoice.cli import fit, flags
from lmchoice.cli.terminal import note, print_json
from lmchoice.errors import InputError


def _count(meaning: str, default: int) -> object:
    return Option(metavar="N", help=f"Without DATA: {meaning}.  [default: {default}]")


def _values(given: list[str] | None) -> dict[str, float]:
    try:
        pairs = (text.split("=") for text in given or ())
        return {name.strip(): float(value) for name, value in pairs}
    except ValueError:
        raise InputError("--planted takes NAME=VALUE, such as omega=10") from None


def check(
    data: Annotated[
        Path | None,
        Argument(metavar="[DATA]", help="Choices whose first condition gives the pools and menus."),
    ] = None,
    choice_model: fit.ChoiceModels = None,
    simulations: Annotated[
        int | None, Option(metavar="N", help="Data sets to simulate.  [default: 100; for power 40]")
    ] = None,
    slope: Annotated[
        float | None, Option(metavar="S", help="Give the power to detect this slope of α on T.")
    ] = None,
    kappa: Annotated[
        float | None, Option(metavar="K", help="Give the power to detect this κ; implies m_31.")
    ] = None,
    alpha: Annotated[
        float | None,
        Option(metavar="A", help="The true α; for a slope, at the lowest temperature."),
    ] = None,
    planted: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Another true value, such as omega=10; repeat for each."),
    ] = None,
    temperatures: Annotated[
        str | None, Option(metavar="T,T,...", help="For a slope.  [default: 0,0.3,0.7,1,1.5]")
    ] = None,
    menus: Annotated[
        str | None,
        Option(metavar="N,N,...", help="Menus in a context.  [default: 100; for power 50,100,200]"),
    ] = None,
    presentations: Annotated[int | None, _count("orders of each menu", 3)] = None,
    items: Annotated[int | None, _count("alternatives in each context", 30)] = None,
    dimensions: Annotated[int | None, _count("features of an item", 32)] = None,
    consequences: fit.Consequences = None,
    copy: Annotated[
        float, Option(metavar="P", help="The chance that a repeat copies a menu's first choice.")
    ] = 0.0,
    position_bias: Annotated[
        float, Option(metavar="B", help="A bonus to the logit of the first position.")
    ] = 0.0,
    exact: Annotated[bool, Option("--exact", help="Simulate probabilities, not choices.")] = False,
    residual: Annotated[
        float, Option(metavar="SD", help="Noise in each logit by menu, and again by order.")
    ] = 0.0,
    features: fit.Features = None,
    lotteries: fit.Lotteries = None,
    orders: fit.Orders = None,
    risky_orders: fit.RiskyOrders = None,
    prior: fit.Priors = None,
    seed: fit.Seed = 0,
    out: fit.Out = None,
    ray: flags.Ray = None,
    as_json: flags.Json = False,
) -> None:
    """Test a design by simulation: parameter recovery, calibration or power."""
    from lmchoice.decisions.reports.check import findings, overview
    from lmchoice.explain import checking

    results = checking.check(
        data,
        fit.models(choice_model),
        simulations=simulations,
        menus=fit.numbers(menus, "--menus") or (),
        presentations=presentations,
        items=items,
        dimensions=dimensions,
        consequences=consequences,
        features=features,
        lotteries=lotteries,
        orders=orders,
        risky_orders=risky_orders,
        priors=fit.priors(prior),
        alpha=alpha,
        planted=_values(planted),
        slope=slope,
        temperatures=fit.numbers(temperatures, "--temperatures"),
        kappa=kappa,
        copy=copy,
        position_bias=position_bias,
        exact=exact,
        residual=residual,
        seed=seed,
        out=out,
        progress=note,
        ray=ray,
    )
    if as_json:
        print_json(dict(results))
    else:
        fit.show(overview(results), findings(results))
    if out:
        note(f"report: {out / 'report.html'}")
