"""Why a reply ended: the one table of finish reasons, for servers and for logs.

Only a reason that is known to mean so says that a reply is finished: a cut "73" reads as 7.
"""

from typing import Literal

from lmchoice.answers.replies import Finish

Ending = Literal["stop", "length", "refusal", "error", "unknown", "blank"]

_REASONS: dict[Ending, tuple[str, ...]] = {
    # The model ended its text, or met a stop that was asked for.
    "stop": (
        *("stop", "tool_calls", "function_call"),  # OpenAI, and all who follow it
        *("end_turn", "stop_sequence", "tool_use"),  # Anthropic, Bedrock
        *("eos", "word"),  # llama.cpp
        "eos_token",  # TGI
        "completed",  # OpenAI's Responses
    ),
    # Something else ended it, and the text so far is the model's own.
    "length": (
        "length",
        *("max_tokens", "model_context_window_exceeded"),  # Anthropic, Bedrock, Gemini, Inspect
        *("pause_turn", "compaction"),  # Anthropic
        "continuation",  # Gemini
        "model_length",  # Mistral, Inspect
        "limit",  # llama.cpp
        "repetition",  # vLLM
        *("incomplete", "max_output_tokens"),  # OpenAI's Responses
    ),
    # The model declined, or a filter withheld what it wrote.
    "refusal": (
        "content_filter",  # OpenAI, Inspect
        "refusal",  # Anthropic
        *("content_filtered", "guardrail_intervened"),  # Bedrock
        *("safety", "recitation", "language", "blocklist", "prohibited_content"),  # Gemini
        *("spii", "escalation", "model_armor"),  # Gemini
    ),
    # The server failed, so the text says nothing of what the model would have written.
    "error": (
        *("error", "abort"),  # Mistral, vLLM
        *("server_timeout", "schema_enforcement_failed"),  # Anthropic
        *("malformed_model_output", "malformed_tool_use"),  # Bedrock
        *("malformed_response", "malformed_function_call"),  # Gemini
        *("load", "unload"),  # Ollama, where it generated nothing
        *("failed", "cancelled"),  # OpenAI's Responses
        *("aborted", "canceled", "timeout"),
    ),
    "blank": ("", "none", "null", "nan"),  # as programs write a missing value
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons}


def ending_of(reason: object) -> Ending:
    """What a service's finish reason means.

    `reason` may be None, in any letter case, or an enum as it prints: `FinishReason.MAX_TOKENS`,
    `<FinishReason.STOP: 1>`, `FINISH_REASON_STOP`. A bare number is unknown: Gemini's 1 is STOP,
    and vLLM's is LENGTH.
    """
    name = str(reason).strip().casefold()
    if name.startswith("<"):
        name = name[1:].partition(":")[0]
    enum, _, member = name.rpartition(".")
    if enum and member:
        name = member
    name = name.replace("-", "_").replace(" ", "_")
    return _ENDINGS.get(name.removeprefix("finish_reason_") or name, "unknown")


def as_finish(ending: Ending) -> Finish:
    """How a reply with this ending is read: as cut, unless it is known to be whole or refused."""
    return ending if ending in ("stop", "refusal") else "length"
