"""Results and run folders, among the data of `fit` and `check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmchoice.decisions.inputs.answers import long_tables
from lmchoice.decisions.inputs.reading import as_sources
from lmchoice.errors import InputError, keyword
from lmchoice.results.results import HasResults, Results


def as_tables(data: Any, alternatives: Sequence[str] = ()) -> tuple[list[Any], list[Any]]:
    """The sources, and the same with a long table in place of any results."""
    sources = (
        [data] if isinstance(data, Results | HasResults) else as_sources(data, Results | HasResults)
    )
    asked = list(map(_has_answers, sources))
    if not any(asked):
        if alternatives:
            raise InputError(f"{keyword('alternatives')} goes with results or a run folder")
        return sources, sources
    from lmchoice.studies.running import as_results

    columns = [alternatives] if isinstance(alternatives, str) else list(alternatives)
    pairs = list(zip(sources, asked, strict=True))
    tables = iter(long_tables([as_results(each) for each, yes in pairs if yes], columns))
    return sources, [next(tables) if yes else each for each, yes in pairs]


def _has_answers(source: object) -> bool:
    is_folder = isinstance(source, str | Path) and Path(source).is_dir()
    return is_folder or isinstance(source, Results | HasResults)
