"""Rows that are one respondent's questions, each asked with the earlier answers in context."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_intdigest

from lmchoice.answers.distribution import Distribution
from lmchoice.answers.messages import Message
from lmchoice.answers.question import Question


def stages(respondents: Sequence[object]) -> list[list[int]]:
    """The rows that are each respondent's first question, then their second, and so on."""
    asked: dict[object, int] = defaultdict(int)
    rows: list[list[int]] = []
    for row, respondent in enumerate(respondents):
        if asked[respondent] == len(rows):
            rows.append([])
        rows[asked[respondent]].append(row)
        asked[respondent] += 1
    return rows


class Transcripts:
    """What one model has been asked as each respondent, and what it is taken to have said."""

    def __init__(self, respondents: Sequence[object], seed: int) -> None:
        self._respondents, self._seed = respondents, seed
        self._turns: dict[object, tuple[Message, ...]] = defaultdict(tuple)
        self.drawn: list[str | None] = [None] * len(respondents)  # by row

    def continued(self, row: int, question: Question) -> Question:
        """After any turns of the row's own, which are examples, come the respondent's."""
        if not (turns := self._turns[self._respondents[row]]):
            return question
        prompt = replace(question.prompt, history=question.prompt.history + turns)
        return replace(question, prompt=prompt)

    def draw(self, row: int, key: str, shown: Question, result: Distribution) -> None:
        """Draw the row's answer from `result`, and keep it.

        The most probable answer would make all respondents of a kind alike. A row with no verdict
        has nothing to draw from, and is left out of the conversation.
        """
        if (p := result.probabilities) is None:
            return
        random = np.random.default_rng([self._seed, xxh3_64_intdigest(key.encode())])
        option = int(random.choice(len(p), p=p))
        self.drawn[row] = result.options[option]
        self.keep(row, shown, option)

    def keep(self, row: int, shown: Question, option: int) -> None:
        """Add the question, and that option as the model would write it, to the conversation."""
        prefill = shown.prompt.prefill
        space = " " if prefill[-1:].isalnum() or prefill.endswith(":") else ""
        said = Message("assistant", prefill + space + shown.options[option])
        self._turns[self._respondents[row]] += Message("user", shown.prompt.text), said
