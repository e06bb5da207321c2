"""The strict event, which stop rules ask for: a spelling of an answer, and then a stop token."""

from collections.abc import Sequence

from lmchoice.answers.contract import Vocabulary
from lmchoice.errors import InputError

LINE_STOP = ("end", "newline")  # the paper's rules, and those of an open question that gives none
_LINE_BREAKS = ("\n", "\r")


def spellings(option: str) -> tuple[str, str]:
    """The two texts that count as the answer `option`."""
    return option, " " + option


def stop_texts(rule: str) -> tuple[str, ...]:
    """The texts with which a stop token may begin."""
    return {"end": (), "newline": _LINE_BREAKS}.get(rule, (rule,))


def find_overlap(options: Sequence[str], stop: Sequence[str]) -> str | None:
    """Say why one reply could count as two of the options, if it could."""
    known = set(options)
    for option in options:
        if option.startswith(" ") and option[1:] in known:
            return (
                f"options {option[1:]!r} and {option!r} overlap: "
                "an answer counts with or without a space before it"
            )
    for text in (text for rule in stop for text in stop_texts(rule)):
        for option in (option for option in options if text in option):
            for spelling in spellings(option):
                at = 0
                while (at := spelling.find(text, at + 1)) != -1:
                    for shorter in {spelling[:at], spelling[:at].removeprefix(" ")} & known:
                        return (
                            f"options {shorter!r} and {option!r} overlap under the stop {text!r}: "
                            "a reply with the second would also count as the first"
                        )
    return None


def stop_tokens(vocabulary: Vocabulary, stop: Sequence[str]) -> list[int]:
    """The ids of all tokens that complete an answer, ascending."""
    tokens: set[int] = set()
    for rule in stop:
        if rule == "end":
            found = vocabulary.end_tokens
        else:
            found = vocabulary.tokens_beginning(stop_texts(rule))
        # The usual pair asks for whichever the model has; any other rule must be usable.
        if not found and tuple(stop) != LINE_STOP:
            raise InputError(_no_such_token(vocabulary, rule))
        tokens |= found
    if not tokens:
        raise InputError("this model has no end or newline token: give a stop text")
    return sorted(tokens)


def _no_such_token(vocabulary: Vocabulary, rule: str) -> str:
    if rule in LINE_STOP:
        return f"this model has no token for the stop rule {rule!r}"
    message = f"no token of this model begins with the stop text {rule!r}"
    for length in range(min(len(rule) - 1, 16), 0, -1):
        if vocabulary.tokens_beginning((rule[:length],)):
            return f"{message}; the longest part that would do is {rule[:length]!r}"
    return message
