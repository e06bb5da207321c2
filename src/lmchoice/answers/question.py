"""What is asked: a prompt and its options, checked before any model is touched."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral

from lmchoice.answers.events import DEFAULT_STOP, find_overlap
from lmchoice.errors import InputError

MAX_OPTIONS = 100_000
MAX_OPTION_CHARACTERS = 5_000_000
MAX_PROMPT_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Prompt:
    """A user's message, or with `raw` the whole text. `prefill` begins the reply."""

    text: str
    raw: bool = False
    system: str | None = None
    prefill: str = ""
    template_args: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        system = "" if self.system is None else self.system
        for what, text in (
            ("prompt", self.text),
            ("system message", system),
            ("prefill", self.prefill),
        ):
            check_text(text, f"the {what}")
            if len(text) > MAX_PROMPT_CHARACTERS:
                raise InputError(
                    f"the {what} has {len(text):,} characters; "
                    f"the limit is {MAX_PROMPT_CHARACTERS:,}"
                )
        if not self.text.strip():
            raise InputError("the prompt is empty")
        if self.raw and self.needs_template:
            raise InputError(
                "a raw prompt skips the chat template, so it takes no system message "
                "and no template arguments"
            )

    @property
    def forces_position(self) -> bool:
        """Whether the answer is expected to be the very next text."""
        return self.raw or bool(self.prefill)

    @property
    def needs_template(self) -> bool:
        return self.system is not None or bool(self.template_args)


@dataclass(frozen=True)
class Question:
    """A prompt, its options from `as_options`, and stop rules from `as_stop`."""

    prompt: Prompt
    options: tuple[str, ...]
    stop: tuple[str, ...] = DEFAULT_STOP

    def __post_init__(self) -> None:
        if overlap := find_overlap(self.options, self.stop):
            raise InputError(overlap)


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


def integer_range(low: int, high: int) -> range:
    """The integers from `low` to `high`, both included."""
    if low > high:
        raise InputError(f"the range {low} to {high} is reversed: give the lower end first")
    if high - low >= MAX_OPTIONS:
        raise InputError(
            f"the range {low} to {high} has {high - low + 1:,} integers; "
            f"the limit is {MAX_OPTIONS:,} options"
        )
    return range(low, high + 1)


def as_options(values: Iterable[int | str]) -> tuple[str, ...]:
    """Options as distinct, non-empty texts, in the order given."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(
            f"options must be a list or range of strings or integers, got {values!r:.60}"
        )
    options = tuple(map(_as_text, islice(values, MAX_OPTIONS + 1)))
    if not options:
        reason = f": {values} is empty" if isinstance(values, range) else ""
        raise InputError(f"there are no options{reason}")
    if len(options) > MAX_OPTIONS:
        raise InputError(f"there are too many options; the limit is {MAX_OPTIONS:,}")
    if sum(map(len, options)) > MAX_OPTION_CHARACTERS:
        raise InputError(
            f"the options are too long; the limit is {MAX_OPTION_CHARACTERS:,} characters in all"
        )
    seen: dict[str, int] = {}
    for number, option in enumerate(options, 1):
        check_text(option, f"option {number}")
        if not option.strip():
            raise InputError(f"option {number} is empty")
        if (first := seen.setdefault(option, number)) != number:
            raise InputError(f"option {option!r} is repeated (options {first} and {number})")
    return options


def _as_text(value: object) -> str:
    if isinstance(value, str) or (isinstance(value, Integral) and not isinstance(value, bool)):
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
