"""The groups of a log, each with the distribution of its replies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any
from unicodedata import normalize

import pandas as pd

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.question import Prompt, Question, as_options, integer_range
from lmchoice.answers.reader import Reader
from lmchoice.answers.replies import Finish
from lmchoice.answers.sample import Sample
from lmchoice.errors import InputError
from lmchoice.results.results import HasResults, Results
from lmchoice.store.folder import RunFolder
from lmchoice.studies.logs.endings import Endings
from lmchoice.views.wording import printable

MAX_COUNTS = 20_000_000  # groups times their options
_REMEMBERED = 10_000  # readings of replies, for each range


@dataclass(frozen=True)
class Tally:
    """One group's replies. Tables and JSON leave their decoding blank: a log does not say."""

    group: dict[str, str]
    distribution: Distribution
    failed: int = 0  # how many of the replies that count as cut are requests that failed

    @property
    def sample(self) -> Sample:
        assert self.distribution.sample is not None
        return self.distribution.sample

    @cached_property
    def label(self) -> str:
        return ", ".join(printable(value) or "(blank)" for value in self.group.values()) or "all"

    def to_dict(self) -> dict[str, Any]:
        return {"group": self.group, **self.distribution.to_dict(), "failed": self.failed}


class Tallies(HasResults, list[Tally]):
    """A list of groups. As `results`, each is a row, whose `model` is the log's name."""

    @property
    def results(self) -> Results:
        labels = pd.DataFrame(
            {"model": each.distribution.source.model, "decoding": "not known", "row": each.label}
            for each in self
        )
        results = Results.of(labels, [each.distribution for each in self])
        given = pd.DataFrame([each.group for each in self], index=labels.index)
        return replace(results, given=given, notes=self[0].distribution.prompt.notes)


def read_results(folder: RunFolder) -> Results:
    return read_tallies(folder.contents).results


def read_tallies(contents: dict[str, Any]) -> Tallies:
    """Parse the replies that `contents` holds raw. A folder of format 1 has only some keys."""
    aliases = tuple(map(tuple, contents.get("aliases", ())))

    @cache
    def asked(*ends: int) -> tuple[Question, Reader]:
        options = as_options(integer_range(*ends) if ends else contents["options"])
        question = Question(
            Prompt("logged"), options, aliases=aliases, extract=contents.get("extract")
        )
        reader = Reader(question)
        # Groups mostly give the same few replies.
        reader.read = lru_cache(_REMEMBERED)(reader.read)  # type: ignore[method-assign]
        return question, reader

    source = Source(contents["log"], "log", "", "unknown", "unknown")
    tallies, size = Tallies(), 0
    endings = Endings(reply for entry in contents["groups"] for reply in entry["replies"])
    notes = *contents.get("notes", ()), *endings.notes, *_look_alikes(contents["groups"])
    prompt = Rendered("", (), raw=False, notes=notes)
    for entry in contents["groups"]:
        question, reader = asked(
            *(int(entry["group"][name]) for name in contents["range_columns"] or ())
        )
        if (size := size + len(question.options)) > MAX_COUNTS:
            raise InputError(f"the groups have more than {MAX_COUNTS:,} options between them")
        replies: Counter[tuple[str, Finish]] = Counter()
        for text, reason, count in entry["replies"]:
            replies[text, endings.finish(reason)] += count
        failed = sum(count for _, reason, count in entry["replies"] if endings.is_failure(reason))
        sample = Sample.count(reader, len(question.options), replies)
        joint = sample.counts / sample.size
        counted = Distribution(
            question, joint, Decoding(), "sampled", source, prompt, sample=sample
        )
        tallies.append(Tally(entry["group"], counted, failed))
    return tallies


def _look_alikes(groups: list[dict[str, Any]]) -> tuple[str, ...]:
    """Labels that differ only in case or a final stop may be a slip, or the very thing studied."""
    seen: dict[tuple[str, str], str] = {}
    notes: dict[str, None] = {}
    for name, label in (pair for entry in groups for pair in entry["group"].items()):
        first = seen.setdefault((name, normalize("NFKC", label).casefold().rstrip(".")), label)
        if first != label:
            notes[f"{first!r} and {label!r} in {name} are counted as separate groups."] = None
    return tuple(notes)[:10]


def document(tallies: Sequence[Tally]) -> dict[str, Any]:
    """In the shape of `pick --json`. Where ranges differ, each result has its own options."""
    first = tallies[0].distribution
    same = all(each.distribution.options == first.options for each in tallies)
    results = [
        each.to_dict() | ({} if same else {"options": each.distribution.options})
        for each in tallies
    ]
    return {
        "model": first.source.model,
        "options": first.options if same else None,
        "notes": first.prompt.notes,
        "results": results,
    }
