"""Finish reasons, against the types of the installed SDKs."""

from typing import get_args

import pytest
from anthropic.types import StopReason
from huggingface_hub import TextGenerationOutputFinishReason
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat.chat_completion import Choice

from lmchoice.answers.finish import as_finish, ending_of


@pytest.mark.parametrize(
    ("ending", "reasons"),
    [
        ("stop", ["stop", " STOP ", "end_turn", "end-turn", "eos", "eos_token"]),
        ("stop", ["FinishReason.STOP", "<FinishReason.STOP: 'STOP'>", "FINISH_REASON_STOP"]),
        ("length", ["FinishReason.MAX_TOKENS", "Max Tokens", "model_length", "limit"]),
        ("refusal", ["content_filter", "SAFETY", "guardrail_intervened"]),
        ("error", ["error", "abort", "FinishReason.ABORT"]),
        ("blank", [None, "", " ", "None", float("nan")]),
        ("unknown", ["OTHER", "unknown", "FINISH_REASON_UNSPECIFIED", 1, "1.0", "not stop", "."]),
    ],
)
def test_reasons_as_services_and_programs_write_them(ending, reasons):
    assert [ending_of(reason) for reason in reasons] == [ending] * len(reasons)


def test_every_reason_that_an_sdk_declares_is_known():
    declared = Choice.__annotations__["finish_reason"], StopReason, TextGenerationOutputFinishReason
    reasons = [reason for literal in declared for reason in get_args(literal)]
    assert len(reasons) > 10
    assert [reason for reason in reasons if ending_of(reason) == "unknown"] == []


@settings(derandomize=True, max_examples=100)
@given(st.text())
def test_a_reason_that_is_not_known_never_means_finished(text):
    assert as_finish(ending_of(f"{text}q")) == "length"
