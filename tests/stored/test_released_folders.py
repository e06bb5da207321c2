"""Run folders of each released format, one of each kind, must go on opening whole.

An archive is never rewritten. A new format, or a new kind, adds its own.
"""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import lmchoice
from lmchoice.store.folder import FORMAT

KINDS = "numbers", "decisions", "comparison", "tally", "fit", "check", "survey", "survey comparison"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_gives_the_numbers_that_it_gave(tmp_path, version, kind):
    for path in Path(__file__).parent.glob(f"format-{version}*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path)
    folder = tmp_path / kind
    assert json.loads((folder / "run.json").read_text())["format"] == version
    before = {file: pd.read_csv(file) for file in (folder / "tables").iterdir()}
    assert before
    for file in before:
        file.unlink()
    lmchoice.rebuild_report(folder)
    for file, table in before.items():
        numbers = table.select_dtypes("number")
        pd.testing.assert_frame_equal(pd.read_csv(file)[numbers.columns], numbers)
