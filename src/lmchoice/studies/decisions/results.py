"""A decision study's choices as `Results`: a row for each presentation of a menu."""

from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.question import Prompt, Question
from lmchoice.answers.reader import MISSES
from lmchoice.answers.sample import Sample
from lmchoice.results.results import Results
from lmchoice.store.folder import RunFolder
from lmchoice.studies.decisions.answers import Answers, read_answers


def read_results(folder: RunFolder) -> Results:
    """A row's options are the menu's alternatives, in the order shown."""
    data, labels, found = folder.records[folder.contents["results"]], [], []
    for answers in read_answers(data):
        about = answers.labels
        missed: dict[int, list[list[Any]]] = {}
        for place, *reply in answers.entry["missed"]:
            missed.setdefault(place, []).append(reply)
        for place in np.flatnonzero(answers.asked).tolist():
            found.append(d := _distribution(answers, place, missed.get(place, [])))
            name = f"{about['prompt']} / {about['context']} / {about['role']} / {place + 1}"
            menu = answers.menu[place] + 1
            labels.append({"decoding": str(d.decoding), "row": name, **about, "menu": menu})
    return Results.of(pd.DataFrame(labels), found, data["study"]["exclude"]["everywhere"])


def _distribution(answers: Answers, place: int, missed: list[list[Any]]) -> Distribution:
    entry = answers.entry
    question = Question(Prompt("a menu"), answers.options[place], ("end",))
    joint, sample = np.array(entry["joint"][place]), None
    if answers.counts is not None:
        misses = {miss: sum(times for _, times, why in missed if why == miss) for miss in MISSES}
        counts = answers.counts[place, : len(joint)].astype(np.int64)
        sample = Sample(counts, misses, [(text, times, why) for text, times, why in missed])
    decoding, source = Decoding(entry["temperature"]), Source(**entry["source"])
    prompt = Rendered("", (), raw=False)
    return Distribution(question, joint, decoding, entry["kind"], source, prompt, sample=sample)
