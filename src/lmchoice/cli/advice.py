"""When valid mass is low: what the model says instead, and what would help."""

import re
import shlex
from dataclasses import replace

from lmchoice.answers.contract import Model
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.detours import Detour
from lmchoice.answers.distribution import Distribution
from lmchoice.answers.events import find_overlap

FOR_OPEN = (
    "The answers found are a small part of what the model says. If its replies are long, begin "
    "them with --prefill or end them sooner with --stop; otherwise raise --max-nodes."
)

_GREEDY = Decoding(temperature=0)
_CONTINUED, _WITH_NO_VERDICT = (1, 10), (3, 16)  # how many openings, by how many tokens
_WORTH_CONTINUING = 0.1  # it costs as much as the whole distribution did
_WORTH_ADVICE = 0.03
_THOUGHT = re.compile(r"<(think|thinking|thought)>(?!.*</\1>)", re.DOTALL)


def continued_detours(model: Model, d: Distribution) -> list[Detour]:
    """The detours, with the likeliest openings carried on a little so that they can be read.

    With no verdict they are all that there is to show, so more of them are carried further.
    """
    detours = list(d.detours)
    openings = [n for n, each in enumerate(detours) if not (each.after_answer or each.list_like)]
    count, length = _WITH_NO_VERDICT if d.barely_answered else _CONTINUED
    for place in openings[:count]:
        detour = detours[place]
        leading = place == 0 or detour.probability >= _WORTH_CONTINUING
        if leading and model.vocabulary.end_tokens.isdisjoint(detour.tokens):
            [more] = model.generate(d.prompt.tokens + detour.tokens, _GREEDY, length)
            detours[place] = replace(detour, text=model.vocabulary.decode(detour.tokens + more))
    return detours


def remedies(d: Distribution, detours: list[Detour]) -> list[str]:
    """Changes to the command that should raise valid mass."""
    if d.source.backend == "systemone":
        return ["Ask for one of the options and nothing else, or serve a decision model."]
    openings = [each.text for each in detours if not each.after_answer]
    reply = d.prompt.text.rpartition(d.question.prompt.text.strip())[2]
    if any(_THOUGHT.search(text) for text in (reply, *openings[:1])):
        return [
            "The model is thinking before it answers. Measure what follows with --think, "
            "or close the block with --prefill."
        ]
    found = [_trailing_space(d), _prefill(d, openings)]
    if d.question.stop is not None:
        found = [_stop(d, d.question.stop, detours), _letter_case(d, openings), *found]
    elif not d.question.prompt.forces_position:
        found.append("Measure whole replies, wherever they state their answer: --reply free")
    return [each for each in found if each]


def for_replies(d: Distribution) -> list[str]:
    """The same, for a result that came from replies."""
    misses = d.sample.misses if d.sample else {}
    if misses and max(misses, key=misses.__getitem__) in ("truncated", "empty"):
        return ["Give replies more room with --max-tokens. A model's reasoning counts against it."]
    cued = "Have every reply end in an answer: --cue Answer:"
    return [
        "Ask for one of the options and nothing else.",
        *([cued] if d.estimate and not (d.question.prompt.cue or d.question.extract) else []),
        "If these do hold answers, say where with --extract, or name them with --alias.",
    ]


def _stop(d: Distribution, given: tuple[str, ...], detours: list[Detour]) -> str | None:
    for detour in detours:
        if not detour.after_answer or detour.probability < _WORTH_ADVICE:
            continue
        text = "newline" if detour.text.startswith(("\n", "\r")) else detour.text
        stop = (*given, text)
        is_word = any(character.isalnum() for character in detour.text) and "<" not in detour.text
        if not is_word and text.isprintable() and not find_overlap(d.question.answers, stop):
            flags = " ".join(f"--stop {shlex.quote(rule)}" for rule in stop)
            return f"Count an option that is followed by {detour.text!r}: {flags}"
    return None


def _letter_case(d: Distribution, openings: list[str]) -> str | None:
    by_letters = {option.casefold(): option for option in d.question.answers}
    for text in openings:
        word = re.match(r"\s*(\w+)", text)
        if (
            word
            and word[1] not in d.question.answers
            and (option := by_letters.get(word[1].casefold()))
        ):
            return (
                f"Letter case counts: the model writes {word[1]!r}, and the option is {option!r}."
            )
    return None


def _trailing_space(d: Distribution) -> str | None:
    if d.prompt.text.endswith(" ") and not "".join(d.question.answers[:1]).isdecimal():
        return "End the prompt or prefill without its space: a word's token usually brings its own."
    return None


def _prefill(d: Distribution, openings: list[str]) -> str | None:
    prefill = d.question.prompt.prefill
    options = set(d.question.answers) - set(re.findall(r"-?\w+", d.question.prompt.text))
    for word in re.finditer(r"-?\w+", openings[0] if openings else ""):
        lead = (prefill + word.string[: word.start()]).rstrip(" ")
        if word[0] in options and lead.strip() and lead != prefill and lead.isprintable():
            return f"Begin the reply as the model does: --prefill {shlex.quote(lead)}"
    if d.prompt.raw:
        return "End the prompt where the answer belongs, after one or two answered examples."
    if not prefill:
        return "Begin the reply for the model, for example with --prefill 'Answer:'"
    return "Name the options in the prompt, and ask for one of them and nothing else."
