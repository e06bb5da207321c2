"""A study's collected choices, read from plain data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmchoice.decisions.data import Context, Floats, Integers, group_rows
from lmchoice.results.exclusion import is_excluded


@dataclass(frozen=True)
class Answers:
    """One context's responses under one model, prompt and temperature, by presentation."""

    entry: dict[str, Any]
    data: dict[str, Any]  # the whole study's

    @property
    def context(self) -> Context:
        return "risky" if self.entry["context"] == "risky" else "uncertain"

    @property
    def setting(self) -> tuple[str, str, float]:
        return self.entry["model"], self.entry["prompt"], self.entry["temperature"]

    @property
    def factors(self) -> dict[str, str]:
        """Those that the study varies."""
        study = self.data["study"]
        return {
            name: self.entry[name] for name in ("model", "prompt") if len(study[f"{name}s"]) > 1
        }

    @property
    def condition(self) -> str:
        return ", ".join([*self.factors.values(), f"T={self.entry['temperature']:g}"])

    @property
    def role(self) -> str:
        """The study's own design is "main". The rest serve its diagnostics."""
        if self.context == "risky":
            return "words" if self.entry["form"] == "words" else "main"
        own = self.entry["assessed_at"] == self.entry["temperature"]
        return "main" if own or self.data["study"]["assessments"] == "frozen" else "frozen"

    @property
    def labels(self) -> dict[str, Any]:
        names = "model", "prompt", "temperature", "context"
        return {
            "condition": self.condition,
            **{name: self.entry[name] for name in names},
            "role": self.role,
        }

    @cached_property
    def shown(self) -> Integers:
        """Rows of the pool in display order, then -1."""
        return np.array(self._padded(self.data["shown"][self.context], -1), dtype=np.int64)

    @cached_property
    def sizes(self) -> Integers:
        """How many alternatives each presentation shows."""
        return np.asarray((self.shown >= 0).sum(axis=1))

    @cached_property
    def options(self) -> list[tuple[str, ...]]:
        """Each presentation's alternatives by name, in display order."""
        names = self.data["names"][self.context]
        return [tuple(names[i] for i in shown) for shown in self.data["shown"][self.context]]

    @cached_property
    def menu(self) -> Integers:
        return group_rows(np.sort(self.shown, axis=1))

    @cached_property
    def joint(self) -> Floats:
        """By position."""
        return np.array(self._padded([each or [] for each in self.entry["joint"]], 0.0))

    @cached_property
    def asked(self) -> NDArray[np.bool_]:
        return np.array([each is not None for each in self.entry["joint"]])

    @cached_property
    def kept(self) -> NDArray[np.bool_]:
        return ~is_excluded(self.joint.sum(axis=1), self.data["study"]["exclude"]["everywhere"])

    @cached_property
    def probabilities(self) -> Floats:
        """By position; zero throughout for a presentation that is not kept."""
        return (
            self.joint
            * self.kept[:, None]
            / np.where(self.kept, self.joint.sum(axis=1), 1)[:, None]
        )

    @cached_property
    def counts(self) -> Floats | None:
        """Valid replies by position, if choices were sampled."""
        return (
            None
            if self.entry["kind"] != "sampled"
            else np.rint(self.joint * self.data["study"]["samples"])
        )

    @cached_property
    def responses(self) -> Floats:
        """What is fitted, by position. A mean over a few traces has no sound log-odds, so there it
        is the replies themselves."""
        if "counts" in self.entry:
            return np.asarray(self._padded(self.entry["counts"], 0.0) * self.kept[:, None])
        return self.probabilities if self.counts is None else self.counts

    @property
    def valid_mass(self) -> float:
        """The mean over presentations. One that could not be asked counts as zero."""
        return float(self.joint.sum(axis=1).mean())

    @property
    def usable(self) -> bool:
        enough = not is_excluded(self.valid_mass, self.data["study"]["exclude"]["from_fits"])
        return enough and len(set(self.menu[self.kept & self.responses.any(axis=1)])) > 1

    def pool(self) -> Floats:
        """Lotteries, or features. An item with no assessment is on no menu that was asked."""
        if self.context == "risky":
            return np.array(self.data["lotteries"])
        pool = np.zeros((len(self.data["items"]), self.data["dimensions"]))
        wanted = self.entry["model"], self.entry["prompt"], self.entry["assessed_at"]
        for each in self.data["assessments"]:
            if (each["model"], each["prompt"], each["temperature"]) == wanted and each["features"]:
                pool[each["item"]] = each["features"]
        return pool

    def _padded(self, rows: list[Any], filler: float) -> list[list[float]]:
        width = max(map(len, self.data["shown"][self.context]))
        return [[*row, *[filler] * (width - len(row))] for row in rows]


def read_answers(data: dict[str, Any]) -> Iterator[Answers]:
    """By model, prompt, context and temperature."""
    models = list(dict.fromkeys(entry["model"] for entry in data["answers"]))
    prompts = [each["name"] for each in data["study"]["prompts"]]

    def place(each: Answers) -> tuple[object, ...]:
        model, prompt, temperature = each.setting
        return (
            models.index(model),
            prompts.index(prompt),
            each.context == "risky",
            each.role != "main",
            temperature,
        )

    return iter(sorted((Answers(entry, data) for entry in data["answers"]), key=place))
