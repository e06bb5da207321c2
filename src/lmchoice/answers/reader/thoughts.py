"""Where a reasoning model's thinking ends, and its reply to the user begins."""

import re

_TAG = r"(?:seed:)?(?:think|thinking|thought)"
_BEGINS = re.compile(
    rf"<{_TAG}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel>thought|<\|channel\|>(?:analysis|commentary)"
)
_ENDS = re.compile(
    rf"</{_TAG}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>|assistantfinal"
)
# A server that drops gpt-oss's control tokens leaves "analysisWe need...assistantfinalB".
_BARE_ANALYSIS = re.compile(r"analysis[A-Z]")


# What opens a model's thinking, and what is written to close it.
CLOSERS = {
    **{f"<{tag}>": f"\n</{tag}>\n\n" for tag in ("think", "thinking", "thought", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "\n\n<|end_of_thought|>\n\n",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "\n<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}


def opener_of(text: str) -> str | None:
    """The one of `CLOSERS` that `text` begins with."""
    return next(filter(text.lstrip().startswith, CLOSERS), None)


def ends_thought(text: str) -> bool:
    return _ENDS.search(text) is not None


def after_thoughts(text: str) -> tuple[int, int]:
    """The offsets of what follows the last thought in `text`, up to any that is never closed."""
    start = 0
    for marker in _ENDS.finditer(text):
        start = marker.end()
    if not start and _BARE_ANALYSIS.match(text):
        return 0, 0
    unclosed = _BEGINS.search(text, start)
    return start, unclosed.start() if unclosed else len(text)


def without_thoughts(text: str) -> str:
    """`text`, a model's reply, with its thinking left out."""
    start, end = after_thoughts(text)
    return text[start:end]


def answer_region(text: str, forced: bool) -> tuple[int, int]:
    """The offsets of the part of `text` that may hold the answer.

    That is what comes before the thinking, if nothing follows it or the position is `forced`.
    """
    start, end = after_thoughts(text)
    if start and (forced or not text[start:end].strip()):
        first = _BEGINS.search(text, 0, start)
        if first and text[: first.start()].strip():
            return 0, first.start()
    return start, end
