"""`lmchoice.fit`"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lmchoice.decisions.catalogue import default_name
from lmchoice.decisions.fitting.analysis import analyse, check_plan
from lmchoice.decisions.fitting.cache import Progress
from lmchoice.decisions.fitting.fits import draws_keys
from lmchoice.decisions.fitting.settings import Plan, Sampler
from lmchoice.decisions.inputs.pools import Source
from lmchoice.decisions.inputs.reading import Data, read_conditions, read_predictors
from lmchoice.decisions.reports import fit as fit_report
from lmchoice.explain.outputs import ChoiceResults, Models, as_models, computed, given
from lmchoice.explain.sources import as_tables
from lmchoice.results.results import HasResults, Results
from lmchoice.store.folder import check_spares

if TYPE_CHECKING:
    import xarray


def fit(
    data: Data | Results | HasResults,
    choice_models: Models = None,
    *,
    temperatures: Sequence[float] | None = None,
    features: Source | None = None,
    lotteries: Source | None = None,
    alternatives: Sequence[str] = (),
    price: str | None = None,
    orders: str | Path | None = None,
    risky_orders: str | Path | None = None,
    consequences: int | None = None,
    priors: Mapping[str, tuple[float, float]] | None = None,
    hierarchical: bool = False,
    design: Source | Mapping[str, Sequence[float]] | None = None,
    compare: bool = False,
    sensitivity: bool = False,
    chains: int | None = None,
    tune: int | None = None,
    draws: int | None = None,
    seed: int | None = None,
    sampler: Sampler | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> ChoiceResults:
    """Fit choice models to choices among menus, or to their probabilities.

    Args:
        data: A long table (a path or a DataFrame), a Stan JSON file, a `Condition`, what
            `pick_many` or `run` gave, or a run folder; or a list of these.
        choice_models: ev, crra, cpt, logit, m_01, m_02, m_11, m_21, m_31, m_0 to m_3, or your
            own; one or a list. The default is cpt for outcomes and probabilities, m_21 for other
            lotteries, m_01 for features, and logit for named items.
        temperatures: One for each condition, to fit trends.
        features: The items' features, numeric or categorical.
        lotteries: A row for each outcome and its probability; or a column for each consequence,
            the worst first.
        alternatives: For results whose options are labels: a column for each option, which holds
            the name of the alternative that it stands for.
        price: For logit: the feature that willingness to pay is measured in. The default is one
            named price or cost.
        orders: For Stan JSON: the file of problems, with their display orders.
        risky_orders: The same for the risky menus.
        consequences: How many there are, if the data do not say. The default is 3.
        priors: The mean and sd of log alpha, omega or kappa, such as {"alpha": (2.5, 1)}.
        hierarchical: Also fit all conditions in one model.
        design: Predictors for the hierarchical model, which it implies: a table with a column
            `condition`, or a mapping from each predictor to its value in each condition.
        compare: Compare the models on held-out menus.
        sensitivity: Refit under other priors, and other scales of the features.
        chains: Markov chains. The default is 4.
        tune: Warm-up steps in each chain. The default is 400.
        draws: Draws kept from each chain. The default is 1,000.
        seed: The same seed gives the same numbers. The default is 0.
        sampler: All the sampler's settings. The four above replace its own, where they are given.
        out: A folder for the draws and a report, in which no fit is repeated. Without it nothing
            is written, and the result holds the draws.
        progress: Called with a line of text as each fit begins.
    """
    sampler = replace(
        sampler or Sampler(), **given(chains=chains, tune=tune, draws=draws, seed=seed)
    )
    sources, tables = as_tables(data, alternatives)
    if out is not None:
        check_spares(Path(out), [*sources, features, lotteries, orders, risky_orders, design])
    conditions = read_conditions(
        tables,
        features=features,
        lotteries=lotteries,
        orders=orders,
        risky_orders=risky_orders,
        consequences=consequences,
        temperatures=temperatures,
    )
    models = as_models(choice_models, default_name(conditions))
    names = tuple(each if isinstance(each, str) else getattr(each, "name", "") for each in models)
    if design is not None and not isinstance(design, Mapping):
        design = read_predictors(design, conditions)
    plan = Plan(
        models,
        priors or {},
        sampler,
        hierarchical=names if hierarchical or design is not None else (),
        design=design,
        compare=compare,
        sensitivity=sensitivity,
        price=price,
    )
    check_plan(conditions, plan)
    trees: dict[str, xarray.DataTree] = {}
    compute = partial(analyse, conditions, plan, progress=progress, draws=trees)
    results = computed("fit", out, compute, fit_report.build_report)
    summary, frames = fit_report.summary(results), fit_report.tables(results)
    if out is not None:
        return ChoiceResults(summary, frames, Path(out))
    keys = (draws_keys(model, each, sampler) for each in conditions for model in plan.models)
    return ChoiceResults(summary, frames, None, [[trees[key] for key in forms] for forms in keys])
