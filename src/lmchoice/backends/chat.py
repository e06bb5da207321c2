"""A prompt's text, through the model's own chat template."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from difflib import get_close_matches

from lmchoice.answers.messages import Message
from lmchoice.answers.question import THINKING_SWITCHES, Prompt
from lmchoice.errors import InputError, keyword

TEMPLATE_DATE = datetime(2025, 1, 1)

_OPEN_THOUGHT = re.compile(r"<(think|thinking|thought)>\s*\Z")
# In gpt-oss's harmony format a reply is several messages, each on a channel.
_HARMONY_HEADER, _MESSAGE_END = "<|start|>assistant", "<|end|>"
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_CLOSED_NOTE = "The chat template opens a thinking block, which was closed, empty."
_FINAL_NOTE = "The prompt is continued into the final channel, so the model does not think."
THINKING_SKIPPED = frozenset({_CLOSED_NOTE, _FINAL_NOTE})  # notes on a text that was added to
_RESERVED = {
    *("messages", "conversation", "add_generation_prompt", "continue_final_message"),
    *("chat_template", "tokenize", "padding", "truncation", "max_length"),
}
_CLOCKS = "strftime_now", "date_string", "datetime"  # llama.cpp supplies all three
_OWN_DATE = re.compile(r"""set\s+date_string\s*=\s*["']([^"']+)["']""")
_MARK = "LMCHOICEMARK"  # a text that no template alters, to find where content lands


# Renders turns, opening the reply if asked to, with the template's arguments.
Apply = Callable[[list[dict[str, str]], bool, Mapping[str, object]], str]


class ChatTemplate:
    """`frozen` says that `apply` uses the source as `with_frozen_clock` gives it."""

    def __init__(self, source: str, apply: Apply, *, frozen: bool = False) -> None:
        blocks = re.findall(r"\{[{%].*?[%}]\}", source, flags=re.DOTALL)
        self._names = set(re.findall(r"\w+", " ".join(blocks))) - _RESERVED
        self._render = apply
        self._frozen = frozen
        self._date = {} if frozen else _fixed_date(source, self._names)
        self._is_harmony = "<|channel|>" in source and "<|start|>" in source

    def render(self, prompt: Prompt) -> tuple[str, list[str]]:
        """The text up to where the reply begins, and notes on it."""
        self._check_names(prompt.template_args)
        arguments = {
            name: value
            for name, value in thinking_arguments(prompt).items()
            if name in self._names or name in prompt.template_args
        }
        if prompt.system is not None:
            self._check_system_is_kept(arguments)
        self._check_turns_are_kept(prompt, arguments)
        text = self._apply(prompt.turns, arguments)

        notes = []
        has_clock = not self._names.isdisjoint(_CLOCKS)
        if has_clock and not self._frozen and _adds_year(text, prompt, datetime.now()):
            notes.append("The server's chat template puts today's date in the prompt.")
        elif "strftime_now" in self._names and _adds_year(text, prompt, TEMPLATE_DATE):
            notes.append(f"The chat template's date is fixed at {TEMPLATE_DATE:%Y-%m-%d}.")
        if prompt.think or not (skip := self._past_thinking(text, prompt.prefill)):
            return text, notes
        if lets_think(prompt):
            notes.append("A thinking block is open, so the model reasons before it answers.")
            return text, notes
        return text + skip, [*notes, _FINAL_NOTE if skip == _FINAL_CHANNEL else _CLOSED_NOTE]

    def _past_thinking(self, text: str, prefill: str) -> str:
        """What leads from the end of `text` to the answer, if the model would think there."""
        if self._is_harmony and text.endswith(_HARMONY_HEADER):
            return _FINAL_CHANNEL
        opened = _OPEN_THOUGHT.search(text)
        return f"\n</{opened[1]}>\n\n" if opened and f"</{opened[1]}>" not in prefill else ""

    def turn_endings(self) -> list[str]:
        """What the template writes after a reply: at the end of a chat, and before another turn."""
        turns = [Message("user", "a"), Message("assistant", _MARK)]
        endings = []
        for messages in turns, [*turns, Message("user", "b")]:
            try:
                endings.append(self._apply(messages, {}, reply=False).partition(_MARK)[2].lstrip())
            except InputError:  # the template refuses such a chat
                continue
        return [end for end in endings if not (self._is_harmony and end.startswith(_MESSAGE_END))]

    def _apply(
        self, messages: list[Message], arguments: Mapping[str, object], *, reply: bool = True
    ) -> str:
        switches = dict.fromkeys(self._names.intersection(THINKING_SWITCHES), False)
        try:
            return self._render(
                [turn._asdict() for turn in messages],
                reply,
                {**switches, **self._date, **arguments},
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise InputError(f"this model's chat template refused the prompt: {error}") from error

    def _check_names(self, arguments: Mapping[str, object]) -> None:
        for name in arguments:
            # A template that always thinks has no switch; there this one leaves the block open.
            if name not in self._names and name != "enable_thinking":
                close = get_close_matches(str(name), self._names, n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                raise InputError(f"this model's chat template has no argument {name!r}{hint}")

    def _check_system_is_kept(self, arguments: Mapping[str, object]) -> None:
        remedy = "put its text in the prompt instead"
        try:
            text = self._apply([Message("system", _MARK), Message("user", "a")], arguments)
        except InputError as error:
            raise InputError(f"{error} (with a system message; {remedy})") from error
        if _MARK not in text:
            raise InputError(f"this model's chat template drops the system message: {remedy}")

    def _check_turns_are_kept(self, prompt: Prompt, arguments: Mapping[str, object]) -> None:
        """Marks stand in for the turns, as a template may rightly trim or escape their text."""
        system = [turn for turn in prompt.turns if turn.role == "system"]
        roles = [turn.role for turn in prompt.turns[len(system) :]]
        marked = [Message(role, f"{_MARK}{place}Z") for place, role in enumerate(roles)]
        text = self._apply([*system, *marked], arguments)
        kept = set(map(int, re.findall(rf"{_MARK}(\d+)Z", text)))
        if len(roles) - 1 not in kept:
            raise InputError(
                "this model's chat template drops the user's message: use a raw prompt"
            )
        for place, role in enumerate(roles):
            if place not in kept:
                raise InputError(
                    f"this model's chat template drops message {len(system) + place + 1}, an "
                    f"earlier turn of the {role}: put the earlier turns in the prompt instead"
                )


def _fixed_date(source: str, names: set[str]) -> dict[str, str]:
    """The `date_string` that a local model would get. Without one, llama.cpp gives today's."""
    if "date_string" not in names:
        return {}
    own = None if "strftime_now" in names else _OWN_DATE.search(source)
    return {"date_string": own[1] if own else f"{TEMPLATE_DATE:%d %b %Y}"}


def _adds_year(text: str, prompt: Prompt, date: datetime) -> bool:
    """Whether the template put that year in `text`."""
    given = "\n".join([*(turn.content for turn in prompt.turns), repr(prompt.template_args)])
    return text.count(str(date.year)) > given.count(str(date.year))


def lets_think(prompt: Prompt) -> bool:
    """By `think`, or by a template's own switch."""
    return prompt.think or any(prompt.template_args.get(name) for name in THINKING_SWITCHES)


def thinking_arguments(prompt: Prompt) -> dict[str, object]:
    """The prompt's template arguments, with every name of the thinking switch set alike."""
    arguments = dict.fromkeys(THINKING_SWITCHES, lets_think(prompt)) | dict(prompt.template_args)
    for name in THINKING_SWITCHES:
        if prompt.think and not arguments[name]:
            raise InputError(
                f"the template argument {name!r} turns off what {keyword('think')} turns on"
            )
    return arguments


def ends_in_thought(text: str) -> bool:
    """Whether what a model writes after the rendered `text` is thinking, until it closes that."""
    return bool(_OPEN_THOUGHT.search(text))


def empty_thought(beginning: str) -> str:
    """A closed, empty thinking block, if a reply with this `beginning` opens one by itself."""
    opened = _OPEN_THOUGHT.match(beginning.lstrip().partition(">")[0] + ">")
    return f"<{opened[1]}>\n\n</{opened[1]}>\n\n" if opened else ""


def with_frozen_clock(source: str) -> str:
    """Shadow transformers' clock with a macro, so that a prompt is the same every day."""
    if "strftime_now" not in source:
        return source
    codes = {f"%{code}": f"{TEMPLATE_DATE:%{code}}" for code in "aAbBcdDeFHIjmMpSTxXyYzZ"}
    codes |= {"%-d": str(TEMPLATE_DATE.day), "%-m": str(TEMPLATE_DATE.month)}
    filters = "".join(f" | replace({code!r}, {text!r})" for code, text in codes.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n" + source
