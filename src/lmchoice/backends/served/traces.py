"""What a served reply shows of the model's thinking, and what the user must be told of that."""

import re
from dataclasses import replace

from lmchoice.answers.reader.thoughts import answer_region
from lmchoice.answers.replies import Reply, Request
from lmchoice.backends.served.switches import Switch, thinking_room
from lmchoice.errors import ServiceError, keyword

_WRAPPING = re.compile(
    r"\A\s*(?:<\|channel\|>analysis<\|message\|>|<\|channel>thought|<[\w:]+>|\[THINK\])"
    r"|(?:<\|end\|>.{0,80}<\|message\|>|<channel\|>|</[\w:]+>|\[/THINK\])\s*\Z"
)


def with_thinking(
    reply: Reply, request: Request, switch: Switch, tokens: int = 0, *, opened: bool = False
) -> Reply:
    """`reply` with its trace apart from its text, and with any note on its thinking.

    Args:
        reply: As the server gave it. `thought` holds any trace that came apart.
        request: What was asked for.
        switch: How the model was told to think, or not to.
        tokens: Spent on thinking, if the server counts them.
        opened: The text begins within a thinking block, which the prompt opened.
    """
    start, end = answer_region(reply.text, forced=False)
    if opened and not (start or reply.thought):
        end = 0
    inline = reply.text[:start] + reply.text[end:]
    if switch.thinks and inline:
        thought = reply.thought + _WRAPPING.sub("", inline).strip()
        reply = replace(reply, text=reply.text[start:end].lstrip("\n"), thought=thought)
    has_thought = bool(tokens or reply.thought.strip() or _WRAPPING.sub("", inline).strip())
    unfinished = (switch.thinks or has_thought) and is_empty_and_cut(reply)
    met_budget = switch.thinks and 0 < thinking_room(request) <= tokens
    return replace(
        reply,
        steps=() if has_thought else reply.steps,  # they would be those of the trace
        thought_cut=unfinished or met_budget,
        note=_note(request, switch, has_thought or unfinished),
    )


def _note(request: Request, switch: Switch, has_thought: bool) -> str:
    if request.prompt.think:
        return "" if has_thought else "The model was asked to think, but some replies show none."
    if switch.thinks:
        room = thinking_room(request)
        cap = f"{room:,} more tokens" if room else "no tokens beyond the cap"
        return f"This model cannot stop thinking, so it got the least effort and {cap}."
    if has_thought and not request.prompt.raw:
        return "The model thought before some replies, although it was not asked to."
    return ""


def is_empty_and_cut(reply: Reply) -> bool:
    """Whether it met its cap with nothing written, or nothing but thinking."""
    start, end = answer_region(reply.text, forced=False)
    is_blank = not reply.text[start:end].strip()
    only_space = bool(reply.text) and reply.text.isspace() and not reply.thought
    return reply.finish == "length" and is_blank and not only_space


def empty_reply_error(name: str, request: Request, unsent: int) -> ServiceError:
    if request.prompt.think:
        cause = f"its thinking passed the budget of {thinking_room(request):,} tokens"
        remedy = f"Raise {keyword('think_budget')}"
    else:
        cause = "a model that thinks first can spend its whole cap on that"
        remedy = (
            f"Raise {keyword('max_tokens')}, or give it {keyword('think')} and a "
            f"{keyword('think_budget')}"
        )
    return ServiceError(
        f"the first reply of {name} was cut off before any answer: {cause}. The other "
        f"{unsent:,} requests were not sent. {remedy}"
    )
