"""What is asked: a prompt and its options, checked before any model is touched."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Integral, Real
from string import ascii_uppercase
from typing import Any, Literal, TypeGuard, get_args

from lmchoice.answers.events import find_overlap
from lmchoice.answers.messages import Conversation, Message, as_messages
from lmchoice.errors import InputError, keyword

MAX_OPTIONS = 100_000
MAX_SEARCHED_OPTIONS = 2_000_000
_CHARACTERS_AN_OPTION = 50  # on average, at the most options
MAX_PROMPT_CHARACTERS = 2_000_000
MAX_ORDERS = 5040
MAX_REORDERED = 100  # options
MAX_NODES = 1_000_000
THINKING_SWITCHES = ("enable_thinking", "thinking")  # of chat templates
OPTIONS_HERE = "{options}"
_OPTIONS_MARK = re.compile(r"\{\{options\}\}|\{options\}")
_LIMIT = (
    f"the limit is {MAX_OPTIONS:,} options, or {MAX_SEARCHED_OPTIONS:,} in `pick` with a tolerance"
)

Labels = Literal["letters", "numbers"]
ReplyMode = Literal["auto", "direct", "free"]
Orders = int | Literal["all"]
Aliases = tuple[tuple[str, ...], ...]  # for each option, its other names; or empty


@dataclass(frozen=True)
class Prompt:
    """The user's last message, or with `raw` the whole text. `prefill` begins the reply.

    `history` holds the user's and the assistant's turns between the system message and `text`.
    With `think` a reasoning model thinks first, and any prefill begins what follows its thinking.
    A `cue` is the text that stands between the reply's reasons and its answer.
    """

    text: str
    raw: bool = False
    system: str | None = None
    prefill: str = ""
    template_args: Mapping[str, object] = field(default_factory=dict)
    history: tuple[Message, ...] = ()
    think: bool = False
    cue: str = ""

    def __post_init__(self) -> None:
        system = "" if self.system is None else self.system
        for what, text in (
            ("prompt", self.text),
            ("system message", system),
            ("prefill", self.prefill),
            ("cue", self.cue),
        ):
            check_text(text, f"the {what}")
            _check_length(len(text), f"the {what}")
        self._check_history()
        if not self.text.strip():
            raise InputError(f"the {'last user message' if self.history else 'prompt'} is empty")
        if self.cue and not self.cue.strip(": \t\r\n"):
            raise InputError(f'the cue needs some words, such as "Verdict:"; got {self.cue!r}')
        if not isinstance(self.think, bool):
            raise InputError(
                f"think must be true or false, got {self.think!r:.60}; a number of tokens goes in "
                f"{keyword('think_budget')}"
            )
        if self.raw and self.needs_template:
            raise InputError(
                "a raw prompt skips the chat template, so it takes no system message, "
                "no earlier turns and no template arguments"
            )

    def _check_history(self) -> None:
        first = 1 if self.system is None else 2
        for number, (role, content) in enumerate(self.history, first):
            check_text(content, f"message {number}")
            if role not in ("user", "assistant"):
                raise InputError(f"message {number} is a {role} message, which can only be first")
        if self.history:
            _check_length(sum(len(turn.content) for turn in self.turns), "the conversation")

    @classmethod
    def of(
        cls,
        prompt: str | Conversation,
        *,
        raw: bool = False,
        system: str | None = None,
        prefill: str = "",
        template_args: Mapping[str, object] | None = None,
        think: bool = False,
        cue: str | None = None,
    ) -> "Prompt":
        """A prompt from a text or from chat messages. One user message is the same as its text.

        Args:
            prompt: The user's message, or mappings with a role and content, as OpenAI's API takes.
                A first system or developer message is the system message, and a last assistant
                message is the prefill.
            raw: Continue a text as it is, with no chat template.
            system: A system message, if `prompt` has none.
            prefill: Text that begins the reply, if `prompt` has none.
            template_args: Arguments of the chat template.
            think: Let a reasoning model think first.
            cue: The text between a reply's reasons and its answer.
        """
        arguments, cue = dict(template_args or {}), cue or ""
        if isinstance(prompt, str):
            return cls(str(prompt), raw, system, prefill, arguments, (), think, cue)
        turns = as_messages(prompt)
        if raw:
            raise InputError("a raw prompt skips the chat template, so it is a text, not messages")
        places = [number for number, turn in enumerate(turns, 1) if turn.role == "system"]
        if len(places) > 1 or (places and system is not None):
            other = f"message {places[1]}" if system is None else "a setting of its own"
            raise InputError(
                f"the system message is given twice: as message {places[0]}, and as {other}"
            )
        if places == [1]:
            system = turns.pop(0).content
        elif places:
            raise InputError(f"message {places[0]} is a system message, which can only be first")
        if turns and turns[-1].role == "assistant":
            if prefill:
                raise InputError(
                    "the prefill is given twice: as the last message, which is the assistant's, "
                    "and as a setting of its own"
                )
            prefill = turns.pop().content
        if not turns or turns[-1].role != "user":
            raise InputError(
                "the messages must end with a user message, or with one and the start of its reply"
            )
        history = tuple(turns[:-1])
        return cls(turns[-1].content, False, system, prefill, arguments, history, think, cue)

    @property
    def turns(self) -> list[Message]:
        """Every message up to the reply: the system message, the history and the text."""
        first = [] if self.system is None else [Message("system", self.system)]
        return [*first, *self.history, Message("user", self.text)]

    @property
    def size_in_bytes(self) -> int:
        """Of all its texts, without what a chat template adds."""
        return len(self.prefill.encode()) + sum(len(turn.content.encode()) for turn in self.turns)

    def map_turns(self, change: Callable[[str], str]) -> "Prompt":
        """With `change` applied to the content of each of `turns`."""
        return replace(
            self,
            text=change(self.text),
            system=self.system and change(self.system),
            history=tuple(Message(role, change(content)) for role, content in self.history),
        )

    @property
    def forces_position(self) -> bool:
        """Whether the answer is expected to be the very next text."""
        return (self.raw or bool(self.prefill)) and not self.cue

    @property
    def thinks(self) -> bool:
        """Whether thinking is on, by `think` or by the template's own switch."""
        switched = any(self.template_args.get(name) for name in THINKING_SWITCHES)
        return self.think or (switched and not self.prefill)

    @property
    def needs_template(self) -> bool:
        return self.system is not None or bool(self.template_args) or bool(self.history)


def _check_length(characters: int, what: str) -> None:
    if characters > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"{what} has {characters:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}"
        )


@dataclass(frozen=True)
class Question:
    """A prompt, its options from `as_options`, and any stop rules from `as_stop`.

    With no stop rules the natural event is counted, and with them the strict one.
    The options are listed where the prompt has {options}, as `labels` and `orders` say. An `open`
    question has no options until a search has found some.
    """

    prompt: Prompt
    options: tuple[str, ...]
    stop: tuple[str, ...] | None = None
    labels: Labels | None = None
    orders: Orders | None = None
    open: bool = False
    meanings: tuple[str, ...] = ()  # if the options are labels: what each stands for
    aliases: Aliases = ()  # from `as_aliases`
    extract: str | None = None  # where a reply holds its answer: a pattern, or json:KEY
    reply: ReplyMode | None = None  # whether the answer must open the reply; None by default
    option_template: str | None = None  # how the list shows each {option}, with its {label}
    ends_in_tie: bool = False  # the last option is a tie: it stays last, on a plain line
    separate_labels: bool = True  # more prompts tell a liking for a label from one for its line
    lines: tuple[int, ...] = ()  # if the prompt lists the options: which one each line has

    def __post_init__(self) -> None:
        if self.labels is not None or self.orders is not None:
            check_listing(self.labels, self.orders, len(self.options))
            if self.open:
                raise InputError("an open question has no options to label or reorder")
            if not self.lists_options:
                raise InputError("labels and orders need {options} in the prompt, for their list")
        if self.aliases and self.labels:
            raise InputError("with labels the model writes a label, so options take no aliases")
        if self.open and self.extract is not None:
            raise InputError("an open question has no options to extract from a reply")
        self._check_reply()
        if not self.labels and not self.open:
            check_distinct(self.options)
        names = [*self.answers, *(alias for own in self.aliases for alias in own)]
        if not self.open and (overlap := find_overlap(names, self.stop or ())):
            raise InputError(overlap)

    def _check_reply(self) -> None:
        if self.reply not in (None, *get_args(ReplyMode)):
            raise InputError(f"reply must be auto, direct or free, got {self.reply!r:.60}")
        late = [("cue", self.prompt.cue), ("extract", self.extract)]
        given = [keyword(name) for name, value in late if value]
        if len(given) + (self.reply == "direct") > 1:
            raise InputError(
                f"{' and '.join([*given, 'a direct reply'][:2])} each say where the answer stands: "
                "give one of them"
            )

    @property
    def answers_late(self) -> bool:
        """Whether something must come before the answer, so that no exact result can be had."""
        prompt = self.prompt
        thinks = prompt.think or (prompt.thinks and self.reply != "direct" and not self.stop)
        return thinks or bool(prompt.cue) or self.extract is not None

    @property
    def forces_position(self) -> bool:
        """Whether the answer is expected to be the very next text."""
        return self.prompt.forces_position and self.reply in (None, "direct")

    @property
    def is_default(self) -> bool:
        """Nothing says where the answer stands, so a rare one is no fair sample of the replies."""
        return self.stop is None and not self.prompt.prefill and not self.open

    @property
    def rules_out_list(self) -> bool:
        """Whether "1. Paris" is an answer: it repeats a label's line, or begins in mid-line."""
        return bool(self.meanings) or self.prompt.prefill[-1:] not in ("", "\n")

    @property
    def movable(self) -> int:
        """How many of the options, from the first, an order may move."""
        return len(self.options) - self.ends_in_tie

    @property
    def lists_options(self) -> bool:
        texts = (turn.content for turn in self.prompt.turns)
        return not self.open and any(OPTIONS_HERE in _OPTIONS_MARK.findall(t) for t in texts)

    @property
    def answers(self) -> tuple[str, ...]:
        """What the model is to write: the labels, if there are any."""
        count = len(self.options)
        if self.labels == "numbers":
            return tuple(map(str, range(1, count + 1)))
        return tuple(ascii_uppercase[:count]) if self.labels else self.options


def with_options(text: str, listed: str) -> str:
    """Put the list in place of {options}. {{options}} stands for that very text."""
    return _OPTIONS_MARK.sub(lambda mark: listed if mark[0] == OPTIONS_HERE else OPTIONS_HERE, text)


def typed_orders(value: object) -> object:
    """A number of orders, if `value` is one written out."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def check_listing(labels: object, orders: object, options: int) -> None:
    if labels not in (None, "letters", "numbers"):
        raise InputError(f"labels must be letters or numbers, got {labels!r}")
    if labels == "letters" and options > len(ascii_uppercase):
        raise InputError(f"there are 26 letters and {options:,} options: label them with numbers")
    if orders is None:
        return
    if orders != "all" and not (_is_whole(orders) and 1 <= orders <= MAX_ORDERS):
        raise InputError(f"orders must be all, or from 1 to {MAX_ORDERS:,}; got {orders!r}")
    if options > MAX_REORDERED:
        raise InputError(f"at most {MAX_REORDERED} options can be reordered, not {options:,}")


@dataclass(frozen=True)
class Search:
    """A search ends with at most `tolerance` unexplored, or once it has read `max_nodes`."""

    tolerance: float
    max_nodes: int

    @classmethod
    def of(cls, is_open: bool, tolerance: float | None, max_nodes: int | None) -> "Search | None":
        """None if no search is wanted."""
        if tolerance is None and not is_open:
            if max_nodes is not None:
                raise InputError("a limit on nodes goes with a tolerance or an open question")
            return None
        tolerance = 0.01 if tolerance is None else tolerance
        max_nodes = (2_000 if is_open else 20_000) if max_nodes is None else max_nodes
        if not (isinstance(tolerance, Real) and 1e-12 <= float(tolerance) < 1):
            raise InputError(f"the tolerance must be from 1e-12 to below 1, got {tolerance!r}")
        if not (_is_whole(max_nodes) and 1 <= max_nodes <= MAX_NODES):
            raise InputError(f"the most nodes must be from 1 to {MAX_NODES:,}, got {max_nodes!r}")
        return cls(float(tolerance), int(max_nodes))


def _is_whole(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_text(text: object, what: str) -> None:
    """Refuse what no tokenizer can take: other types, and bytes that were not valid text."""
    if not isinstance(text, str):
        raise InputError(f"{what} must be a string, got {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode at character {error.start + 1}") from None


def template_value(text: str) -> object:
    """A typed template argument: JSON if it reads as that, else the text."""
    # As a string, "False" would be true.
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    try:
        return words[text.lower()] if text.lower() in words else json.loads(text)
    except ValueError:
        return text


def integer_range(low: int, high: int, *, searched: bool = False) -> range:
    """The integers from `low` to `high`, both included."""
    if low > high:
        raise InputError(f"the range {low} to {high} is reversed: give the lower end first")
    if high - low >= (MAX_SEARCHED_OPTIONS if searched else MAX_OPTIONS):
        raise InputError(f"the range {low} to {high} has {high - low + 1:,} integers; {_LIMIT}")
    return range(low, high + 1)


def as_options(
    values: Iterable[int | str], *, searched: bool = False, labelled: bool = False
) -> tuple[str, ...]:
    """Options as non-empty texts, in the order given. Unless `labelled`, they must be distinct."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(
            f"options must be a list or range of strings or integers, got {values!r:.60}"
        )
    most = MAX_SEARCHED_OPTIONS if searched else MAX_OPTIONS
    options = tuple(map(str if isinstance(values, range) else _as_text, islice(values, most + 1)))
    if not options:
        reason = f": {values} is empty" if isinstance(values, range) else ""
        raise InputError(f"there are no options{reason}")
    if len(options) > most:
        raise InputError(f"there are too many options; {_LIMIT}")
    if sum(map(len, options)) > (characters := _CHARACTERS_AN_OPTION * most):
        raise InputError(f"the options are too long; the limit is {characters:,} characters in all")
    if isinstance(values, range):
        return options
    for number, option in enumerate(options, 1):
        check_text(option, f"option {number}")
        if not option.strip():
            raise InputError(f"option {number} is empty")
    if not labelled:
        check_distinct(options)
    return options


def check_distinct(options: Sequence[str]) -> None:
    if len(set(options)) < len(options):
        seen: dict[str, int] = {}
        for number, option in enumerate(options, 1):
            if (first := seen.setdefault(option, number)) != number:
                raise InputError(f"option {option!r} is repeated (options {first} and {number})")


def as_aliases(
    given: Mapping[Any, int | str | Iterable[int | str]] | None, options: Sequence[str]
) -> Aliases:
    """From a mapping of some options to their other names. A name may belong to only one option."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"aliases map each option to its other names, got {given!r:.60}")
    if not given:
        return ()
    places = {option: place for place, option in enumerate(options)}
    owners, found = dict(places), [list[str]() for _ in options]
    for option, names in given.items():
        if (place := places.get(str(option))) is None:
            raise InputError(f"{option!r:.60} has aliases, but is not one of the options")
        listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        for name in map(_as_text, listed):
            check_text(name, f"an alias of {option!r:.60}")
            if not name.strip():
                raise InputError(f"an alias of {option!r:.60} is empty")
            if name not in owners:
                found[place].append(name)
            if (owner := owners.setdefault(name, place)) != place:
                raise InputError(
                    f"{name!r:.60} names both {options[owner]!r:.60} and {options[place]!r:.60}"
                )
            if len(owners) > len(options) + MAX_OPTIONS:
                raise InputError(f"there are too many aliases; the limit is {MAX_OPTIONS:,}")
    return tuple(map(tuple, found)) if any(found) else ()


def _as_text(value: object) -> str:
    if isinstance(value, str) or _is_whole(value):
        return str(value)
    raise InputError(
        f"option {value!r:.60} is a {type(value).__name__}: give it as a string, "
        "spelled as the model should write it"
    )


def as_stop(rules: str | Iterable[str]) -> tuple[str, ...]:
    """Distinct stop rules: `end`, `newline`, or a text."""
    stop = (rules,) if isinstance(rules, str) else tuple(rules)
    if not stop:
        raise InputError("give at least one stop rule: end, newline or a text")
    for rule in stop:
        check_text(rule, "a stop rule")
        if not rule:
            raise InputError("a stop text is empty")
    return tuple(dict.fromkeys(stop))
