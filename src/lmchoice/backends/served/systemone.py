"""Decision endpoints, which take a state and typed questions at /v1/systemone."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lmchoice.answers.contract import Decision, Rendered
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.question import Question
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.access import LoadOptions
from lmchoice.backends.served.endpoint import ProviderDefaults
from lmchoice.backends.served.openai import OpenAIProtocol
from lmchoice.backends.served.service import messages
from lmchoice.errors import InputError, ServiceError, keyword

_NAME = "answer"  # of the one question in each request
_INSTRUCTIONS = "Which option is the answer?"
_MOST_OPTIONS = 255  # in the schema; a server may take fewer
_ROUNDING = 0.005  # of each probability: TypeSafe gives two decimals
_NOTE = (
    "These are the endpoint's own probabilities. Some endpoints round them, to as few as two "
    "decimals, and some vary between calls."
)


class Model(OpenAIProtocol):
    """The OpenAI SDK serves only as an HTTP client that sends a bearer key."""

    defaults = ProviderDefaults("https://api.typesafe.ai", "TYPESAFE_BASE_URL", "TYPESAFE_API_KEY")

    def __init__(self, name: str, access: LoadOptions) -> None:
        super().__init__(name, access)
        self.capabilities = replace(self.capabilities, decides=True)

    @property
    def api_url(self) -> str:
        return self.endpoint.url.removesuffix("/systemone").removesuffix("/v1") + "/v1"

    def exact_for(self, decoding: Decoding) -> bool:
        return decoding.is_prior

    def _reply(self, request: Request, top_logprobs: int) -> Reply:
        raise InputError(f"{self.name} only chooses among options, and writes no reply")

    def posed(self, question: Question) -> Rendered:
        prompt = question.prompt
        for name, value in {
            "prefill": prompt.prefill,
            "raw": prompt.raw,
            "template_args": prompt.template_args,
            "think": prompt.think,
            "cue": prompt.cue,
            "extract": question.extract,
            "reply": question.reply == "free",
        }.items():
            if value:
                flag = keyword(name, "template-arg" if name == "template_args" else None)
                raise InputError(f"{self.name} writes no reply, so leave out {flag}")
        if (count := len(question.options)) > _MOST_OPTIONS:
            raise InputError(f"{self.name} takes at most {_MOST_OPTIONS} options, not {count:,}")
        return Rendered(json.dumps(_body(question), ensure_ascii=False), (), False, (_NOTE,))

    def decisions(self, questions: Sequence[Question]) -> Iterator[list[tuple[int, Decision]]]:
        return self.each(self._decide, questions)

    def _decide(self, question: Question) -> Decision:
        found = self.call("/systemone", {"model": self.served_name, **_body(question)})
        try:
            answer = found["answers"][_NAME]
            given = answer["probabilities"]
            shares = [float(given[option]) for option in question.options]
            # vLLM and SGLang renormalise over their labels, and say what those held.
            diagnostics = (found.get("diagnostics") or {}).get(_NAME, {})
            mass = float(diagnostics.get("label_mass", answer.get("x_label_mass", 1.0)))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ServiceError(self._unusable(found)) from None
        total, slack = math.fsum(shares), min(_ROUNDING * len(shares), 0.5) + 1e-6
        is_sound = len(given) == len(shares) and min(shares) >= 0 and abs(total - 1) <= slack
        if not (is_sound and 0 <= mass <= 1 + _ROUNDING):
            raise ServiceError(self._unusable(found))
        usage = found.get("usage") or {}
        if usage.get("truncated") or usage.get("options"):  # as Laya reports it
            raise ServiceError(
                f"{self.name} cut the prompt or the options to fit its context, so it answered "
                "another question: shorten them"
            )
        joint = [share / total * min(mass, 1.0) for share in shares]
        return Decision(joint, str(found.get("model") or self.served_name))

    def _unusable(self, found: object) -> str:
        said = self.endpoint.scrub(json.dumps(found))[:300]
        return f"{self.name} at {self.endpoint.url} gave no distribution over the options: {said}"


def _body(question: Question) -> dict[str, Any]:
    """The options go in the order that the prompt shows, as an endpoint lists them in that."""
    prompt, options = question.prompt, question.options
    state = messages(replace(prompt, system=None)) if prompt.history else prompt.text
    meanings: Sequence[str | None] = question.meanings or [None] * len(options)
    criteria = {options[i]: meanings[i] for i in question.lines or range(len(options))}
    asked = {"type": "choice", "instructions": prompt.system or _INSTRUCTIONS, "criteria": criteria}
    return {"state": state, "questions": {_NAME: asked}}
