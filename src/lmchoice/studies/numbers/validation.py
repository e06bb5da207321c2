"""Each checkpoint's real samples against its exact distribution, beside a seeded control."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from lmchoice.answers.decoding import Decoding
from lmchoice.answers.metrics import Floats
from lmchoice.answers.validation import agreement
from lmchoice.store.records import Records
from lmchoice.studies.numbers.results import NumberResults

CONTROL = "control: seeded uniform generator"
FALSE_ALARMS = 0.01  # the chance that a sound run has any row marked as disagreeing
_FEWEST_VALID = 20  # expected among the samples; with fewer the test can hardly fail
_COLUMNS = (
    "model condition n decoding samples valid_exact valid_sampled mode_exact mode_sampled "
    "tv noise_tv noise_tv_95 p_value"
)


def validation_table(results: NumberResults) -> pd.DataFrame:
    rows, seed = [], results.study.seed
    for check in results.contents["validation"]:
        cell, decoding = results.cells[check["cell"]], Decoding(**check["decoding"])
        joint = results.validated_joint(check)
        labels = {"model": cell["model"], "condition": cell["condition"], "decoding": str(decoding)}
        rows.append(labels | _compare(joint, check["counts"], check["samples"], seed))
    if rows:
        n, samples = rows[0]["n"], rows[0]["samples"]
        draws = np.random.default_rng([seed, 1]).integers(n, size=samples)
        counts = np.bincount(draws, minlength=n).tolist()
        rows.append({"model": CONTROL} | _compare(np.full(n, 1 / n), counts, samples, seed))
        rows[-1]["mode_exact"] = None
    table = pd.DataFrame(rows, columns=_COLUMNS.split())
    table = table.astype(dict.fromkeys(["tv", "noise_tv", "noise_tv_95"], float))
    # The simulated test gives no p-value below 1 in 5,000.
    failed = table.p_value <= max(FALSE_ALARMS / max(len(table), 1), 1 / 5000)
    weak = table.valid_exact * table.samples < _FEWEST_VALID
    return table.assign(verdict=np.select([failed, weak], ["disagrees", "too few valid"], "agrees"))


def _compare(joint: Floats, counts: list[int], samples: int, seed: int) -> dict[str, Any]:
    return {
        "n": len(joint),
        "samples": samples,
        "valid_exact": joint.sum(),
        "valid_sampled": sum(counts) / samples,
        "mode_exact": str(joint.argmax() + 1) if joint.any() else None,
        "mode_sampled": str(np.argmax(counts) + 1) if any(counts) else None,
        **asdict(agreement(joint, counts, samples, seed)),
    }


def reply_table(results: NumberResults, stored: Records) -> pd.DataFrame:
    """How the sampled replies begin, most frequent first."""
    rows = []
    for check in results.contents["validation"]:
        records = stored.get_many(check["keys"])
        texts = [reply["text"] for record in records for reply in record][: check["samples"]]
        cell = results.cells[check["cell"]]
        rows += [(cell["model"], cell["condition"], *each) for each in Counter(texts).most_common()]
    return pd.DataFrame(rows, columns=["model", "condition", "reply", "count"])
