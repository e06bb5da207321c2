"""Model lines: which checkpoint is the base of which."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Self

from pydantic import model_validator

from lmchoice.runner.models import ModelRef
from lmchoice.runner.settings import BaseUrl, ModelName, Name
from lmchoice.runner.studyfile import Settings

_PAPER = (
    *((f"Qwen/Qwen3-{size}B-Base", f"Qwen/Qwen3-{size}B") for size in (0.6, 1.7, 4, 8)),
    *((f"Qwen/Qwen2.5-{size}B", f"Qwen/Qwen2.5-{size}B-Instruct") for size in (0.5, 1.5, 3, 7)),
    ("google/gemma-2-2b", "google/gemma-2-2b-it"),
    *((f"google/gemma-3-{size}b-pt", f"google/gemma-3-{size}b-it") for size in (1, 4)),
    *(
        (f"meta-llama/Llama-{name}", f"meta-llama/Llama-{name}-Instruct")
        for name in ("3.2-1B", "3.2-3B", "3.1-8B")
    ),
    ("HuggingFaceTB/SmolLM2-1.7B", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
    ("allenai/OLMo-2-1124-7B", "allenai/OLMo-2-1124-7B-Instruct"),
    ("mistralai/Mistral-7B-v0.3", "mistralai/Mistral-7B-Instruct-v0.3"),
    (None, "microsoft/Phi-4-mini-instruct"),
)
_MARKER = re.compile(r"[-_](?:(instruct|it|chat|tuned)|base|pt)(?=$|[-_])", re.IGNORECASE)


class Line(Settings):
    name: Name | None = None
    base: ModelName | None = None
    tuned: ModelName | None = None
    base_revision: Name | None = None
    tuned_revision: Name | None = None
    base_url: BaseUrl | None = None  # of the server, if the line is served

    @model_validator(mode="after")
    def _has_a_checkpoint(self) -> Self:
        if self.base is None and self.tuned is None:
            raise ValueError("a line needs a base checkpoint, a tuned one, or both")
        return self

    def checkpoint(self, condition: str) -> ModelRef | None:
        if condition == "base":
            return (
                None
                if self.base is None
                else ModelRef(self.base, self.base_revision, self.base_url)
            )
        return (
            None if self.tuned is None else ModelRef(self.tuned, self.tuned_revision, self.base_url)
        )


def paper_lines() -> list[dict[str, str | None]]:
    return [{"base": base, "tuned": tuned} for base, tuned in _PAPER]


def labels(lines: Sequence[Line]) -> list[str]:
    """A distinct label for each line: its name if it has one, else the shortest that will do."""
    full = [str(line.tuned or line.base) for line in lines]
    for level in (lambda name: _MARKER.sub("", PurePath(name).name)), str:
        found = [line.name or level(name) for line, name in zip(lines, full, strict=True)]
        if len(set(found)) == len(found):
            return found
    return [f"{label} ({number})" for number, label in enumerate(found, 1)]


def pair_up(
    names: Sequence[str], inspect: Callable[[str], tuple[bool, object] | None]
) -> list[Line]:
    """Lines from bare model names, such as a command line gives.

    Twins are known by their names. Failing that, a base and a tuned checkpoint are twins if
    they alone have some shape. `inspect` gives whether a model has a chat template, and its shape.
    """
    tuned = {name: _is_tuned(name, names) for name in names}
    for name in (name for name in names if tuned[name] is None):
        tuned[name] = (inspect(name) or (True,))[0]
    bases = [name for name in names if not tuned[name]]
    twins = {
        name: next((base for base in bases if _stem(base) == _stem(name)), None)
        for name in names
        if tuned[name]
    }
    lone_bases = [base for base in bases if base not in twins.values()]
    lone_tuned = [name for name, base in twins.items() if base is None]
    if lone_bases and lone_tuned:
        shape = {name: found[1] for name in lone_bases + lone_tuned if (found := inspect(name))}
        for each in set(shape.values()):
            alike = [name for name in shape if shape[name] == each]  # bases first
            if [tuned[name] for name in alike] == [False, True]:
                twins[alike[1]] = alike[0]
                lone_bases.remove(alike[0])
    lines = [Line(base=base, tuned=name) for name, base in twins.items()]
    return lines + [Line(base=base) for base in lone_bases]


def _stem(name: str) -> tuple[PurePath, str]:
    return PurePath(name).parent, _MARKER.sub("", PurePath(name).name).lower()


def _is_tuned(name: str, others: Sequence[str]) -> bool | None:
    """By name alone. A chat template is weaker evidence: some base checkpoints have one."""
    for line in _PAPER:
        if name in line:
            return name == line[1]
    for other in name, *others:
        marker = _MARKER.search(PurePath(other).name)
        if marker and _stem(other) == _stem(name):
            return bool(marker[1]) == (other == name)
    return None
