"""How the servers that speak OpenAI's chat API differ, and telling which one is there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from lmchoice.answers.decoding import PARAMETERS, Decoding

Cards = Sequence[Mapping[str, Any]]  # what a server lists at /models

NO_PENALTIES = {"frequency_penalty": 0.0, "presence_penalty": 0.0}
_NEUTRAL = {parameter.name: parameter.neutral for parameter in PARAMETERS}
_SAMPLING = frozenset({"temperature", "top_p"})
_HIDDEN_FILTERS = (
    "This server may apply filters of its own, such as top-k, that its API cannot turn off."
)
_OWN_SAMPLING = "This model takes no temperature or filter, and samples by settings of its own."


@dataclass(frozen=True)
class Vendor:
    """The defaults suit a server of which nothing is known."""

    name: str = ""
    host: str = ""
    owners: frozenset[str] = frozenset()  # of its models, as it lists them
    cap_field: str = "max_completion_tokens"
    neutral: Mapping[str, float] = field(default_factory=NO_PENALTIES.copy)  # else it has its own
    extra: Mapping[str, Any] = field(default_factory=dict)  # sent with every request
    ignored: frozenset[str] = frozenset()  # decoding parameters that would have no effect
    # The field that turns thinking on and off; or the chat template's own switch; or none.
    switch: Literal["reasoning_effort", "reasoning", "thinking", "template", ""] = (
        "reasoning_effort"
    )
    lists_tokens: bool = True  # it may give top-k lists
    caveat: str = _HIDDEN_FILTERS

    def unhonoured(self, decoding: Decoding) -> list[str]:
        """The parameters of `decoding` that matter, and that the model would ignore."""
        values = decoding.in_effect.items()
        return [name for name, value in values if name in self.ignored and value != _NEUTRAL[name]]

    def settings(self, decoding: Decoding) -> dict[str, float]:
        """The request's fields for `decoding`. Mistral refuses any top-p beside greedy decoding."""
        values, names = _NEUTRAL | decoding.in_effect, sorted(_SAMPLING - self.ignored)
        return {**self.neutral, **{name: values[name] for name in names}}


def _open_server(name: str, filters_off: Mapping[str, float]) -> Vendor:
    """One that applies the checkpoint's or its own filters unless it is told not to."""
    neutral = {**NO_PENALTIES, "min_p": 0.0, **filters_off}
    return Vendor(name, owners=frozenset({name}), neutral=neutral, switch="template", caveat="")


OLLAMA = Vendor("ollama", owners=frozenset({"library"}))
_OPENAI = Vendor(
    "openai",
    "api.openai.com",
    frozenset({"openai", "openai-dev", "openai-internal", "system"}),
    caveat="",
)
_GEMINI = Vendor(
    "gemini",
    "generativelanguage.googleapis.com",
    frozenset({"google"}),
    neutral={},  # it refuses the penalties, even at 0
    lists_tokens=False,
)
_OPENROUTER = Vendor(
    "openrouter",
    "openrouter.ai",
    cap_field="max_tokens",
    neutral={},  # each field that is sent rules out the providers that lack it
    extra={
        "provider": {"require_parameters": True},  # or a provider drops those that it lacks
        "plugins": [{"id": "context-compression", "enabled": False}],  # it cuts long prompts
    },
    switch="reasoning",
)
_VENDORS = (
    _OPENAI,
    _GEMINI,
    _OPENROUTER,
    Vendor("mistral", "api.mistral.ai", frozenset({"mistralai"}), cap_field="max_tokens"),
    Vendor(
        "deepseek",
        "api.deepseek.com",
        frozenset({"deepseek"}),
        cap_field="max_tokens",  # it accepts the newer name, and then applies no cap
        ignored=frozenset({"top_p"}),
        switch="thinking",
    ),
    _open_server("llamacpp", {"top_k": 0, "repeat_penalty": 1.0}),
    _open_server("vllm", {"top_k": -1, "repetition_penalty": 1.0}),
    _open_server("sglang", {"top_k": -1, "repetition_penalty": 1.0}),
)
# Each of these keys goes to its own host alone, so one study can ask several vendors.
KEY_VARIABLES = {
    each.host: f"{each.name.upper()}_API_KEY" for each in _VENDORS if each.host and each != _OPENAI
}


def recognise(url: str, model: str, cards: Callable[[], Cards]) -> Vendor:
    """The vendor at `url`, as it serves `model`. `cards` is called only where it is needed."""
    host = urlsplit(url).hostname
    vendor = next((each for each in _VENDORS if each.host == host), None)
    listed = cards() if vendor in (None, _OPENROUTER) else ()
    vendor = vendor or _by_cards(listed)
    if vendor is _OPENROUTER:
        vendor = _as_listed(vendor, model, listed)
    name = model.rpartition("/")[2]
    if name.startswith("gemini-") and not name.startswith("gemini-2"):
        return replace(vendor, ignored=_SAMPLING, caveat=_OWN_SAMPLING)
    return vendor


def _by_cards(cards: Cards) -> Vendor:
    """For a server on the user's own host, or a vendor behind a proxy."""
    owners = {str(card.get("owned_by")) for card in cards}
    if owners & OLLAMA.owners:
        return OLLAMA
    if cards and all("supported_parameters" in c and "top_provider" in c for c in cards):
        return _OPENROUTER
    return next((each for each in _VENDORS if owners and owners <= each.owners), Vendor())


def _as_listed(vendor: Vendor, model: str, cards: Cards) -> Vendor:
    """OpenRouter says which parameters any provider of a model takes."""
    by_name = {card.get("id"): card for card in cards}
    card = by_name.get(model) or by_name.get(model.partition(":")[0], {})
    if not (taken := card.get("supported_parameters")):
        return vendor
    return replace(
        vendor,
        cap_field="max_tokens" if "max_tokens" in taken else "max_completion_tokens",
        ignored=_SAMPLING.difference(taken),
        switch="reasoning" if "reasoning" in taken else "",
        lists_tokens="top_logprobs" in taken,
        caveat=vendor.caveat if "temperature" in taken else _OWN_SAMPLING,
    )
