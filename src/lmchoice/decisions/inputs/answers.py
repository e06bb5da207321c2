"""`Results` as a long table of choices: a presentation for each line and order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lmchoice.answers.distribution import Distribution
from lmchoice.decisions.data import Floats
from lmchoice.errors import InputError, keyword
from lmchoice.results.results import Results
from lmchoice.tables import read_table

_CARRIED = ("participant", "condition")


def long_tables(results: Sequence[Results], alternatives: Sequence[str] = ()) -> list[pd.DataFrame]:
    """One for each, without the settings that all of them share, but for temperature."""
    tables = [long_table(each, alternatives) for each in results]
    for name in "model", "prompt":
        if len({value for table in tables for value in table.get(name, ())}) == 1:
            tables = [table.drop(columns=name, errors="ignore") for table in tables]
    return tables


def long_table(results: Results, alternatives: Sequence[str] = ()) -> pd.DataFrame:
    """An option is its own alternative, unless `alternatives` names a column for each option."""
    rows = read_table(results.rows.reset_index(drop=True), alternatives, name="the results")
    names = list(zip(*(rows.text(column) for column in alternatives), strict=True))
    settings = _settings(results)
    for column in (*_CARRIED, "context", "prompt") if "role" in results.lines else _CARRIED:
        if rows.has(column):
            settings[column] = rows.text(column).to_numpy()
    # A decision study also asks for the sake of its diagnostics.
    main = results.lines.get("role", pd.Series("main", results.lines.index)) == "main"
    found = []
    for line in np.flatnonzero(main).tolist():
        d, excluded = results[line], results.lines.excluded.iloc[line]
        if names and (count := len(d.options) - d.question.ends_in_tie) != len(alternatives):
            raise InputError(
                f"{keyword('alternatives')} names {len(alternatives)} columns, and row "
                f"{results.lines.row.iloc[line]} has {count} options"
            )
        own = names[line] if names else d.options
        for number, (order, responses) in enumerate(_without_tie(d), 1):
            found += [
                (line, number, place, own[option], np.nan if excluded else responses[option])
                for place, option in enumerate(order, 1)
            ]
    table = pd.DataFrame(
        found, columns=["menu", "presentation", "position", "alternative", "chosen"]
    )
    return table.join(settings, on="menu")


def _settings(results: Results) -> pd.DataFrame:
    """The columns that tell conditions apart. Other settings than temperature join the model."""
    lines = results.lines.reset_index(drop=True)
    rest = [str(replace(d.decoding, temperature=1.0)).removeprefix("T=1") for d in results]
    temperatures = [d.decoding.temperature for d in results]
    return pd.DataFrame({"model": lines.model + rest, "temperature": temperatures})


def _without_tie(d: Distribution) -> Iterator[tuple[Sequence[int], Floats]]:
    """A tie is no alternative, so the others are taken given that there is none."""
    for order, responses in _presentations(d):
        if d.question.ends_in_tie:
            order, responses = order[:-1], responses[:-1]
            total = responses.sum() or np.nan
            responses = responses * (total if _is_counted(d) else 1) / total
        yield order, responses


def _presentations(d: Distribution) -> Iterator[tuple[Sequence[int], Floats]]:
    """Each order, with counts or probabilities by option. NaN where there is no verdict.

    An estimate from a few dozen replies has no sound log-odds, so it counts as so many choices.
    """
    if audit := d.audit:
        orders = [each.options for each in audit.design.showings[: audit.design.orders]]
        joint, shares = audit.joint, audit.probabilities
    else:
        orders, joint = [tuple(range(len(d.options)))], d.joint[None]
        shares = joint * np.nan if d.probabilities is None else d.probabilities[None]
    replies = d.sample.size / len(joint) if d.sample and _is_counted(d) else 0
    replies = audit.samples if audit and audit.samples else replies
    for order, own, share in zip(orders, joint, shares, strict=False):
        if not _is_counted(d) or np.isnan(share).any():
            yield order, share
        else:
            yield order, counts if (counts := np.rint(own * replies)).any() else share * np.nan


def _is_counted(d: Distribution) -> bool:
    return d.kind in ("sampled", "estimated")
