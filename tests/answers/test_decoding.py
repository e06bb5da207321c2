"""Each row of the table of parameters reaches everything that derives from it."""

import inspect
import json
from dataclasses import fields

import pytest

import lmchoice
from lmchoice import Decoding, InputError
from lmchoice.answers.contract import Rendered, Source
from lmchoice.answers.decoding import PARAMETERS
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Request
from lmchoice.runner.keys import reply_key
from lmchoice.runner.settings import DecodingEntry

ALWAYS = {"temperature": 1.0, "top_p": None, "top_k": None, "min_p": None}


def test_the_table_the_class_and_pick_name_the_same_parameters():
    names = {parameter.name for parameter in PARAMETERS}
    assert names == {field.name for field in fields(Decoding)} - {"stack"}
    assert names <= inspect.signature(lmchoice.pick).parameters.keys()
    assert Decoding().to_dict() == DecodingEntry().model_dump() == ALWAYS


@pytest.mark.parametrize("parameter", PARAMETERS, ids=lambda parameter: parameter.name)
def test_a_parameter_has_a_flag_a_keyword_a_study_key_a_column_and_a_key(
    parameter, cli, tiny_folder, tiny_model
):
    name, value = parameter.name, 3 if parameter.kind is int else 0.5
    setting = Decoding(**{name: value})
    flags = "--range", 1, 2, "--stop", "end", f"--{parameter.label}", value, "--json"
    [result] = json.loads(cli("pick", tiny_folder, "Pick", *flags).out)["results"]
    assert result["decoding"] == ALWAYS | {name: value}
    d = lmchoice.pick(tiny_model, "Pick", [1, 2], stop="end", **{name: value})
    assert d.to_frame()[name].tolist() == [value, value]
    entry = DecodingEntry.model_validate({name: str(value)})
    assert d.decoding == setting == DecodingEntry(**entry.model_dump()).under("transformers")
    assert not setting.is_prior

    source = Source("openai:m", "openai", "", "unknown", "server", "http://127.0.0.1:9")
    plain, changed = (Request(Prompt("Pick"), s, 1) for s in (Decoding(), setting))
    assert plain.own_seed != changed.own_seed
    assert len({reply_key(source, Rendered("", (), False), r) for r in (plain, changed)}) == 2
    for bad in -1, True, "1", float("nan"):
        with pytest.raises(InputError, match=f"{parameter.label} must be"):
            Decoding(**{name: bad})
