"""Run folders whose distributions are known, written with no model."""

import json
from dataclasses import asdict

import numpy as np

from lmchoice.store.folder import open_folder
from lmchoice.studies.kinds import read_study


def write_run(path, joint, lines=1, **settings):
    """`joint(line, condition, wording, n, decoding)` gives each row. Lines count from 0."""
    models = [{"name": f"L{i}", "base": f"base{i}", "tuned": f"tuned{i}"} for i in range(lines)]
    file = path.with_suffix(".yaml")
    file.write_text(
        json.dumps(
            {"kind": "numbers", "models": models, "translations": [], "choices": [], **settings}
        )
    )
    study = read_study(file)
    cells, records, decodings = [], {}, study.settings
    for i, line in enumerate(study.models):
        for condition in filter(line.checkpoint, study.conditions):
            for wording in study.wordings:
                for n in study.ranges:
                    keys = [f"exact-{len(cells)}-{place}" for place in range(len(decodings))]
                    for key, decoding in zip(keys, decodings, strict=True):
                        row = np.asarray(joint(i, condition, wording.name, n, decoding))
                        records[key] = {"joint": row.tolist(), "tied": False}
                    model = line.checkpoint(condition).name
                    source = {
                        "model": model,
                        "backend": "planted",
                        "revision": "0",
                        "precision": "",
                        "device": "",
                    }
                    labels = {
                        "line": line.name or f"L{i}",
                        "model": model,
                        "condition": condition,
                        "n": n,
                    }
                    asked = {"task": "integers", "wording": wording.name, "prompt": wording.chat}
                    cells.append(
                        {
                            **labels,
                            **asked,
                            "source": source,
                            "notes": [],
                            "replies": 0,
                            "keys": keys,
                        }
                    )
    with open_folder(path, create="numbers") as folder:
        folder.records.put(records)
        folder.manifest.contents = {
            "study": study.model_dump(mode="json"),
            "software": {},
            "failures": {},
            "decodings": [asdict(each) for each in decodings],
            "cells": cells,
            "validation": [],
        }
        folder.save_manifest()
    return path


def weighted(n, weight, mass=1.0):
    """A joint over 1 to n in proportion to weight(integer)."""
    weights = np.array([float(weight(k)) for k in range(1, n + 1)])
    return mass * weights / weights.sum()
