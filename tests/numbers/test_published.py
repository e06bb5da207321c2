"""Against the rows that Ansari (arXiv:2610.36178) published for SmolLM2-1.7B."""

import json

import pandas as pd
import pytest

import lmchoice

pytestmark = pytest.mark.slow


def test_the_papers_prompts_give_the_papers_rows(shared, tmp_path):
    prompts = json.loads((shared / "number-paper/prompts.json").read_text())
    published = pd.read_csv(shared / "number-paper/smollm2_published.csv")
    study = {
        "kind": "numbers",
        "ranges": sorted(set(published.n)),
        "wordings": [
            {"name": "paper", **{key: prompts[key] for key in ("chat", "prefill", "base")}}
        ],
        "translations": [],
        "choices": [],
        "validation": False,
        "precision": "float32",
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    lmchoice.run(tmp_path / "study.yaml", tmp_path / "run")

    ours = pd.read_csv(tmp_path / "run/tables/rows.csv").fillna({"top_p": 1, "top_k": 0})
    keys = ["model", "condition", "n", "temperature", "top_p", "top_k"]
    both = published.astype({"top_k": float}).merge(ours, on=keys, suffixes=("_paper", ""))
    print(
        both[[*keys[1:], *sorted(both.filter(regex="^(tv|valid_mass|mode)(_paper)?$"))]].to_string()
    )
    assert len(both) == len(published) == 7
    assert (both.tv - both.tv_paper).abs().max() <= 0.03
    assert (both.valid_mass - both.valid_mass_paper).abs().max() <= 0.03
    assert both["mode"].tolist() == both.mode_paper.tolist()
