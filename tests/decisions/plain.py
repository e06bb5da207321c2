"""The choice model written out plainly, row by row, with nothing from lmchoice's own."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from lmchoice.decisions.data import Choices, Condition


def log_likelihood(choices, values, position=None, repeat_weight=(0, 0)):
    """`values` are sensitivity × η. Returns the total for each menu, by its set of members."""
    totals, history = {}, {}
    orders = [tuple(member for member in row if member >= 0) for row in choices.shown.tolist()]
    keys = orders if position is not None else [frozenset(order) for order in orders]
    for row in sorted(range(len(keys)), key=lambda row: keys.index(keys[row])):
        order, menu = orders[row], frozenset(orders[row])
        bias = position[: len(order)] if position is not None else 0
        logs = log_softmax(values[list(order)] + bias)
        for place, count in enumerate(choices.responses[row].astype(int)):
            for _ in range(count):
                earlier = history.setdefault(menu, [])
                pulls = [(repeat_weight[int(key != keys[row])], member) for key, member in earlier]
                own = sum(pull for pull, member in pulls if member == order[place])
                top = np.log(np.exp(logs[place]) + own) if own else logs[place]
                totals[menu] = totals.get(menu, 0) + top - np.log1p(sum(p for p, _ in pulls))
                earlier.append((keys[row], order[place]))
    return totals


def condition(
    seed=0, alpha=25.0, omega=15.0, *, name="a", temperature=None, menus=60, first=0.0, **how
):
    """12 items of 4 features and 12 lotteries, 3 orders a menu. `seed` moves only the choices."""
    fixed, rng = np.random.default_rng(5), np.random.default_rng(seed)
    features = fixed.normal(0, 0.4, (12, 4))
    lotteries = fixed.dirichlet(np.ones(3), 12)
    utility = np.array([0, 0.35, 1])
    beliefs = softmax(features @ fixed.normal(size=(4, 3)), axis=1)
    contexts = [
        _choices(pool, sensitivity * chances @ utility, menus, first, fixed, rng, **how)
        for pool, chances, sensitivity in (
            (features, beliefs, alpha),
            (lotteries, lotteries, omega),
        )
    ]
    return Condition(name, *contexts, temperature=temperature)


def _choices(pool, values, menus, first, fixed, rng, copied=False, exact=False):
    shown, responses = [], []
    for _ in range(menus):
        members, chosen = fixed.choice(len(pool), fixed.integers(2, 5), replace=False), None
        for _ in range(3):
            shown.append(order := fixed.permutation(members).tolist())
            chances = softmax(values[order] + first * (np.arange(len(order)) == 0))
            if chosen is None or not copied:
                chosen = rng.choice(order, p=chances)
            responses.append(chances if exact else order.index(chosen))
    return Choices.of(pool, shown, responses)


def uncertain_only(whole):
    return replace(whole, risky=None)


def long_tables(conditions):
    """The tables of choices, features and lotteries. All conditions share their pools."""
    rows = [
        {
            "condition": each.name,
            "temperature": each.temperature,
            "menu": f"{context}{index // 3}",
            "presentation": index % 3 + 1,
            "alternative": f"{context[0]}{member}",
            "position": place + 1,
            "chosen": choices.responses[index, place],
        }
        for each in conditions
        for context, choices in each.contexts.items()
        for index, shown in enumerate(choices.shown)
        for place, member in enumerate(shown[shown >= 0])
    ]
    pools = [
        pd.DataFrame(choices.pool).add_prefix("x").rename(index=f"{context[0]}{{}}".format)
        for context, choices in conditions[0].contexts.items()
    ]
    tables = [pool.reset_index(names="alternative") for pool in pools]
    return pd.DataFrame(rows).dropna(axis=1), *tables


def stan_data(whole):
    data = {}
    for names, choices in zip(("MRDwIy", "NSKxJz"), whole.contexts.values(), strict=False):
        menus = [sorted(row[row >= 0].tolist()) for row in choices.shown]
        picks = choices.shown[choices.responses > 0]
        included = [[int(i in menu) for i in range(len(choices.pool))] for menu in menus]
        ranks = [menu.index(pick) + 1 for menu, pick in zip(menus, picks, strict=True)]
        values = len(menus), *choices.pool.shape, choices.pool.tolist(), included, ranks
        data |= zip(names, values, strict=True)
    return {"K": whole.consequences, **data}
