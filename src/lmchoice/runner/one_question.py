"""One question through the runner, with nothing kept but what a failure would lose."""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from lmchoice.answers.averaging import averaged
from lmchoice.answers.contract import Backend
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.orders import design_of, shown_questions
from lmchoice.answers.question import Question, Search
from lmchoice.answers.reader import check_extract
from lmchoice.answers.replies import Cost, Sampling
from lmchoice.errors import InputError, LmchoiceError
from lmchoice.runner.cells import AskCell, Showing, record_keys
from lmchoice.runner.models import ModelRef
from lmchoice.runner.reading import read_outcome
from lmchoice.runner.runner import Runner, RunOptions
from lmchoice.store.folder import passing_folder

MAX_REPLIES = 30_000_000


def cells_for(
    backend: Backend,
    question: Question,
    decodings: Sequence[Decoding],
    sampling: Sampling | None = None,
    search: Search | None = None,
    *,
    in_sweep: bool = True,
) -> list[AskCell]:
    """One for each way in which the options are shown."""
    check_extract(question.extract)
    sampling, shown = sampling or Sampling(), shown_questions(question)
    if len(shown) * len(decodings) * (sampling.samples or 1) > MAX_REPLIES:
        raise InputError(f"this takes too many replies; the limit is {MAX_REPLIES:,} in all")
    orders = design_of(question).orders if len(shown) > 1 else 1
    first = AskCell(ModelRef.of(backend), question, tuple(decodings), sampling, search=search)
    first = replace(first, in_sweep=in_sweep, whole=True)
    return [
        replace(first, question=each, showing=Showing(number, orders))
        for number, each in enumerate(shown)
    ]


def cost(cells: Sequence[AskCell]) -> Cost:
    """What `ask` would take."""
    return sum(_runner(quiet=True).check(cells)[0].values(), Cost())


def ask(question: Question, cells: Sequence[AskCell], *, quiet: bool = True) -> list[Distribution]:
    """A result for each setting: by option, and averaged over any orders."""
    runner = _runner(quiet)
    # The orders must all be of one kind.
    may_bound = cells[0].sampling.samples is None and len(cells) == 1
    try:
        results = [
            read_outcome(runner.folder.records, outcome, cell, may_bound=may_bound)
            for cell, outcome in zip(cells, filter(None, runner.run(cells)), strict=True)
        ]
    except (LmchoiceError, KeyboardInterrupt) as error:
        if not (kept := runner.has_bought and _keep_replies(runner)):
            raise
        if isinstance(error, LmchoiceError):
            raise type(error)(f"{error}\n{kept}") from None
        print(kept, file=sys.stderr)
        raise
    return [averaged(question, each) for each in zip(*results, strict=True)]


def _runner(quiet: bool) -> Runner:
    return Runner(passing_folder(), "auto", RunOptions(quiet=quiet, all_or_nothing=True))


def _keep_replies(runner: Runner) -> str:
    """Save replies that may have been paid for, and say where."""
    records, rows = runner.folder.records, {}
    for cell, outcome in (pair for work in runner.works for pair in work.planned()):
        assert isinstance(cell, AskCell)
        for decoding, key in zip(cell.decodings, outcome.keys, strict=True):
            for own in record_keys(key, outcome.replies) if key.startswith("reply") else ():
                if own in records:
                    text, finish = records[own]["text"], records[own]["finish"]
                    rows[own] = {"decoding": str(decoding), "reply": text, "finish": finish}
    if not rows:
        return ""
    with tempfile.NamedTemporaryFile(
        "w", prefix="lmchoice-", suffix=".jsonl", delete=False
    ) as file:
        file.writelines(json.dumps(row) + "\n" for row in rows.values())
    return (
        f"The {len(rows):,} replies that did arrive are in {file.name}, which `lmchoice tally` "
        "reads."
    )
