import json

import pandas as pd
import pytest
from chooser import standing_in
from liker import Liker

import lmchoice


@pytest.fixture
def survey(tmp_path):
    """Run a survey on a chooser with known likings. `files` are written beside it first."""

    def run(liker=None, out="out", files=(), **keys):
        for name, text in dict(files).items():
            (tmp_path / name).write_bytes(text.encode())
        study = {"kind": "survey", "models": ["liker"], "labels": "letters"}
        likers = liker if isinstance(liker, dict) else {"liker": liker or Liker()}
        if any(each.exact for each in likers.values()) and "sampled" not in keys:
            study["reply"] = "direct"  # it writes no free replies
        study |= {"prompt": "{likes}\n{options}"} | keys
        (tmp_path / "study.yaml").write_text(json.dumps(study))
        with standing_in(likers):
            done = lmchoice.run(tmp_path / "study.yaml", tmp_path / out, quiet=True)
        tables = {
            path.stem: pd.read_csv(path, keep_default_na=False, na_values=[""])
            for path in (done.path / "tables").iterdir()
        }
        return done, tables

    return run
