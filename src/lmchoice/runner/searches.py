"""A search as work for the runner, and its result as a record."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from lmchoice.answers.contract import Backend, Model
from lmchoice.answers.distribution import Distribution, Searched
from lmchoice.runner.cells import AskCell

KEPT_ANSWERS = 100  # of an open search


def search_records(
    cell: AskCell, keys: tuple[str, ...], backend: Backend
) -> Iterator[tuple[float, dict[str, Any]]]:
    from lmchoice.answers.search import SearchPlan, search  # loads torch

    assert cell.search is not None
    model = cast(Model, backend)
    planned = SearchPlan.of(model, cell.question, cell.sampling.max_tokens)
    results = search(model, planned, cell.decodings, cell.search)
    yield 1.0, dict(zip(keys, (_record(d, cell.whole) for d in results), strict=True))


def _record(d: Distribution, whole: bool) -> dict[str, Any]:
    assert d.ceiling is not None
    assert d.search is not None
    kept, search = slice(KEPT_ANSWERS if d.question.open and not whole else None), d.search
    if search.unlisted is not None and not whole:
        search = replace(
            search, unlisted=float(d.ceiling[KEPT_ANSWERS:].max(initial=search.unlisted))
        )
    return {
        "joint": d.joint[kept].tolist(),
        "ceiling": d.ceiling[kept].tolist(),
        "tied": d.tied,
        "search": asdict(search),
        "detours": [vars(each) if whole else each.to_dict() for each in d.detours],
        **({"answers": d.options[kept]} if d.question.open else {}),
    }


def with_bounds(d: Distribution, record: dict[str, Any]) -> Distribution:
    """`d` as the search left it. An open one's answers take their places among `d.options`."""
    search, ceiling = Searched(**record["search"]), record["ceiling"]
    if tuple(record.get("answers", d.options)) == d.options:
        return replace(d, kind="bounded", ceiling=np.array(ceiling), search=search)
    bounds = dict(zip(record["answers"], zip(record["joint"], ceiling, strict=True), strict=True))
    joint, upper = np.array([bounds.get(option, (0, search.unlisted)) for option in d.options]).T
    return replace(d, joint=joint, kind="bounded", ceiling=upper, search=search)
