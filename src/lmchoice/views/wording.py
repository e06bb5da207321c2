"""What every display of a distribution says, whether in a terminal or a notebook."""

import re
from collections.abc import Iterator
from math import factorial
from typing import NamedTuple

import numpy as np

from lmchoice.answers.detours import Detour
from lmchoice.answers.distribution import BARELY_ANSWERED, Distribution
from lmchoice.answers.events import LINE_STOP
from lmchoice.answers.question import Question
from lmchoice.errors import keyword

MOST_BARS = 30
OTHER_REPLIES = "other replies"
_LIST_START = re.compile(r"\W{0,4}1[*]{0,2}[.)][*]{0,2} ")
_EXAMPLES = 3
_FILLS, _CURVE_WIDTH = "#=o+:", 40
_NOTABLE = 0.05  # of the valid mass


def quote(text: str, limit: int = 60) -> str:
    """Untrusted text in quotes, with control characters spelled out."""
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")


def printable(text: str) -> str:
    """Untrusted text as it is, unless something in it would be invisible or move a cursor."""
    return text if text.isprintable() and text == text.strip() else repr(text)


def percent(probability: float) -> str:
    """A probability that is not zero never prints as zero."""
    if 0 < probability < 0.0005:
        return f"{probability:.0e}"
    return f"{probability:.1%}"


def provenance(d: Distribution) -> str:
    s = d.source
    if s.device == "server":
        return (
            f"{s.model} · served as {printable(s.revision) or 'an unnamed model'} by "
            f"{s.endpoint} · {d.kind}"
        )
    if s.backend == "log":
        return f"{s.model} · {d.kind}"
    return f"{s.model} @ {s.revision[:12]} · {s.precision} on {s.device} · {d.kind}"


def setting(d: Distribution, *, alone: bool = True) -> str:
    """For one of a sweep, leave out what differs between them."""
    if d.source.backend == "log":
        return "decoding not known"
    if d.source.backend == "systemone":
        return "the endpoint's own probabilities"
    parts = [str(d.decoding)] if alone else []
    if (d.decoding.filters or not alone) and d.source.backend in (
        "transformers",
        "llamacpp",
        "vllm",
    ):
        parts.append(f"{d.decoding.stack} order")
    if d.by_first_token:
        return " · ".join([*parts, "the option that the first token begins"])
    return " · ".join([*parts, _free_reply(d) if d.estimate else event(d.question)])


def _free_reply(d: Distribution) -> str:
    question, text = d.question, f"{d.reply} reply"
    if d.think_budget is not None:
        text += f", after up to {d.think_budget:,} tokens of thinking"
    elif question.reply in (None, "auto") and not question.answers_late and d.estimate:
        share = d.estimate.exact_mass
        text += f", as {f'only {percent(share)}' if share else 'under half'} open with an option"
    return f"{text} · {event(question)}" if question.extract or question.prompt.cue else text


def event(question: Question) -> str:
    """Which replies count."""
    if question.extract is not None:
        return f"extract: {printable(question.extract)}"
    if question.prompt.cue:
        return f"cue: {printable(question.prompt.cue)}"
    if question.reply == "free" or (question.prompt.think and question.reply != "direct"):
        return "the final answer of a free reply"
    if question.stop is None and not question.open:
        return "natural event"
    return f"stop: {', '.join(map(printable, question.stop or LINE_STOP))}"


def mass(value: float) -> str:
    return f"{value:.0e}" if 0 < value < 0.0005 else f"{value:.3f}"


def headline(d: Distribution) -> str:
    if d.question.open:
        return f"{len(d.options):,} complete answers found, holding {percent(d.valid_mass)} or more"
    if d.barely_answered and d.valid_mass:
        most = f" to {mass(d.valid_mass_upper)}" if d.ceiling is not None else ""
        return (
            f"valid mass {mass(d.valid_mass)}{most} · no verdict: under {BARELY_ANSWERED:.0%} of "
            f"replies {'give' if d.sample else 'open with'} an option"
        )
    if d.mode is None:
        why = "reply is an option" if d.sample else "option can be reached"
        return "valid mass 0: no " + ("option was reached" if d.valid_mass_upper else why)
    valid, tv = mass(d.valid_mass), f"{d.tv:.3f}"
    if d.sample:
        tv += f" (sampling noise alone: {d.noise_tv:.3f})"
    elif d.ceiling is not None and d.tv_bounds:
        valid += f" to {mass(d.valid_mass_upper)}"
        tv = "{:.3f} to {:.3f}".format(*d.tv_bounds)
    # A search has no bounds for the entropy, and its unexplored mass could change that greatly.
    deficit = "" if d.search else f" · entropy deficit {d.entropy_deficit:.3f} nats"
    return f"valid mass {valid} · TV {tv}{deficit} · mode {printable(d.mode)}"


def counts(d: Distribution) -> str:
    """What became of the replies, if any were counted or searched."""
    if d.search is not None:
        left = f"{percent(d.search.unexplored)} unexplored after {d.search.nodes:,} nodes"
        if d.search.unlisted is not None:
            left += f"; no other answer has more than {percent(d.search.unlisted)}"
        return left
    if d.sample is None:
        return ""
    missed = [f"{count:,} {name}" for name, count in d.sample.misses.items() if count]
    told = f"{d.sample.size:,} replies: " + ", ".join([f"{d.sample.counts.sum():,} valid", *missed])
    if missed and d.mode is not None:
        told += f"; these could move a share by {100 * d.sample.unread_shift:.3g} points"
    if d.sample.traces:
        told += f"; {d.sample.thoughts_cut:,} of {len(d.sample.traces):,} traces cut at the budget"
    return told


def precision(d: Distribution) -> str:
    """How close an estimate is."""
    if d.estimate is None or not d.estimate.weight:
        return ""
    lower, upper = d.estimate.mass_interval(d.valid_mass)
    told = f"no answer in {percent(1 - d.valid_mass)} [{1 - upper:.1%}, {1 - lower:.1%}]"
    if d.margin is None:
        return told
    return (
        f"{told} · margin {100 * d.margin:.1f} points, as from {d.effective_replies:,.0f} valid "
        f"replies counted; {keyword('margin')} asks for another"
    )


def examples(d: Distribution) -> list[str]:
    """A few replies that gave an option, as they were read; or that thought, with their traces."""
    if d.sample is None:
        return []

    def read(reading: int | str) -> str:
        return printable(d.options[reading]) if isinstance(reading, int) else f"({reading})"

    lines = [
        f"  {read(t.reading)}: thought {quote(t.thought.strip(), 70)}{' (cut)' * t.cut}, "
        f"then {quote(t.reply.strip(), 70)}"
        for t in d.sample.traces[:_EXAMPLES]
    ]
    answered = [each for each in d.sample.replies if isinstance(each[2], int)]
    step = max(1, len(answered) // _EXAMPLES)
    lines = lines or [f"  {read(r)}: {quote(text, 90)}" for text, _, r in answered[::step]]
    return ["Some replies, as they were read:", *lines[:_EXAMPLES]] if lines else []


def curve(d: Distribution) -> list[str]:
    """A line for each budget for thinking, with a bar that the leading options divide."""
    if not d.smaller_budgets:
        return []
    peaks = np.max([each.joint for each in d.curve.values()], axis=0)
    shown = np.sort(np.argsort(-peaks, kind="stable")[: len(_FILLS)]).tolist()
    key = "  ".join(f"{f} {quote(d.options[i], 20)}" for f, i in zip(_FILLS, shown, strict=False))
    lines = [f"By the budget for thinking ({key}):", f"{'tokens':>7} {'cut':>4} {'valid':>5}"]
    for budget, each in d.curve.items():
        ends = np.rint(_CURVE_WIDTH * each.joint[shown].cumsum()).astype(int)
        bar = "".join(f * n for f, n in zip(_FILLS, np.diff(ends, prepend=0), strict=False))
        cut = each.sample.thoughts_cut / each.sample.size if each.sample else 0
        top = "no verdict"
        if each.mode is not None and each.probabilities is not None:
            top = f"{printable(each.mode)} {each.probabilities.max():.0%} ±{each.margin:.0%}"
        lines.append(
            f"{budget:>7,} {cut:>4.0%} {each.valid_mass:>5.2f} {bar:<{_CURVE_WIDTH}} {top}"
        )
    return lines


class Bar(NamedTuple):
    label: str
    joint: float  # its share of all replies, which is its length
    share: str  # of the valid answers, as text
    ends: str  # its interval, as text


class Chart(NamedTuple):
    bars: list[Bar]  # the options drawn, in their own order
    other: float  # the share of replies that are no option, drawn on the same scale
    uniform: float | None  # the length that every option would have, if all were alike
    key: str
    hidden: int  # how many options are not drawn

    @property
    def longest(self) -> float:
        return max([self.other, *(bar.joint for bar in self.bars)])


def chart(d: Distribution, most: int = MOST_BARS) -> Chart | None:
    """What to draw, for at most `most` options. None if there is no verdict."""
    if (p := d.probabilities) is None:
        return None
    if d.question.open:
        return _open_chart(d, most)
    shown = np.sort(np.argsort(-p, kind="stable")[:most])
    key = [f"uniform is {percent(1 / len(p))}"]
    if d.interval:
        key.append("brackets hold " + ("95% intervals" if d.sample else "bounds"))
    if hidden := len(p) - len(shown):
        key.append(f"{hidden:,} less probable options hold {percent(np.delete(p, shown).sum())}")

    def ends(i: int) -> str:
        return f"[{d.interval[0][i]:.1%}, {d.interval[1][i]:.1%}]" if d.interval else ""

    bars = [
        Bar(printable(d.options[i]), float(d.joint[i]), percent(p[i]), ends(i))
        for i in shown.tolist()
    ]
    other = round(1 - d.valid_mass, 6)
    return Chart(bars, other, d.valid_mass / len(p), "; ".join(key), hidden)


def _open_chart(d: Distribution, most: int) -> Chart:
    """The most probable first. Other answers exist, so there are no shares of the valid ones."""
    assert d.ceiling is not None
    shown = np.argsort(-d.joint, kind="stable")[: min(most, np.count_nonzero(d.joint))]
    key = "shares of all replies, each with the most that it can be"
    if hidden := int(np.count_nonzero(d.joint)) - len(shown):
        key += f"; {hidden:,} less probable answers hold {percent(np.delete(d.joint, shown).sum())}"
    bars = [
        Bar(printable(d.options[i]), float(d.joint[i]), "", f"to {percent(d.ceiling[i])}")
        for i in shown.tolist()
    ]
    return Chart(bars, 0.0, None, key, hidden)


def audited(d: Distribution) -> list[str]:
    """What the order of the options does, if it was varied."""
    if (audit := d.audit) is None:
        return []
    lines = [f"Averaged over {audit.design.orders:,} orders."]
    if audit.unanswered:
        lines[0] += f" {audit.unanswered:,} give no verdict."
    if audit.flip_rate is not None:
        noise = audit.noise_flip_rate
        lines.append(
            f"Flip rate {percent(audit.flip_rate)}, the chance that two orders' top answers differ"
            + ("." if noise is None else f" (sampling noise alone: {percent(noise)}).")
        )
    if audit.worst is not None:
        place, tv = audit.worst
        order = ", ".join(quote(option, 20) for option in audit.orders[place])
        top = quote(audit.modes[place] or "", 30)
        lines.append(
            f"Worst order: {order}. It is {tv:.3f} in TV from the mean, and favours {top}."
        )
    names = {
        "content": [quote(option, 30) for option in d.options],
        "position": [f"line {number + 1}" for number in range(len(d.options))],
        "label": list(d.question.answers),
    }
    for factor in (factor for factor in names if factor in audit.preference):
        if (shares := audit.preference[factor]) is None:
            lines.append(f"Preference for {factor}: not known, as some showings have no answer.")
        else:
            lines.append(
                f"Preference for {factor}: TV {audit.pull(factor):.3f} from none; "
                f"{names[factor][shares.argmax()]} gets {percent(shares.max())}."
            )
    return lines


def missed(d: Distribution) -> list[tuple[float, str]]:
    """The commonest replies that are none of the options, each with its share."""
    if d.sample is None:
        return [(detour.probability, describe(detour)) for detour in d.detours]
    others = [each for each in d.sample.replies if not isinstance(each[2], int)][:6]
    return [(times / d.sample.size, f"{quote(text)} ({why})") for text, times, why in others]


def describe(detour: Detour) -> str:
    if detour.list_like:
        return f"{quote(detour.text)} and more, as a list or a decimal begins"
    return f"an option, then {quote(detour.text)}" if detour.after_answer else quote(detour.text)


def notes(d: Distribution) -> list[str]:
    tie = "Greedy decoding met tokens with equal logits, and took the lowest id."
    found = [*d.prompt.notes, *([tie] if d.tied else [])]
    if d.search and not d.search.reached and not d.question.open:
        found.append(
            f"The search ended short of the tolerance of {d.search.tolerance:g}. The bounds hold, "
            f"but are wider: {keyword('max_nodes')} lets it go on."
        )
    found += _one_sided_losses(d)
    if d.question.prompt.think and d.estimate and d.sample and not d.sample.traces:
        found.append("No reply held any thinking: this model may have no such mode.")
    asked = d.question.orders
    if d.audit and (taken := d.audit.design.orders) < factorial(len(d.options)) and taken != asked:
        found.append(f"A balanced design of {taken:,} orders stands for {asked}.")
    return found


def _one_sided_losses(d: Distribution) -> Iterator[str]:
    """Replies that are not counted, and may well favour one option."""
    if d.mode is None:
        return
    lists = [detour for detour in d.detours if detour.list_like]
    if (lost := sum(detour.probability for detour in lists)) > _NOTABLE * d.valid_mass:
        yield (
            f"{percent(lost)} of replies go on from {quote(lists[0].text)} as a list or a decimal "
            "does, and are not counted. If the model explains its answer so, give it a prefill."
        )
    if d.sample and "1" in d.options:
        unread = (each for each in d.sample.replies if each[2] == "unparsed")
        count = sum(times for text, times, _ in unread if _LIST_START.match(text))
        if count > _NOTABLE * d.sample.counts.sum():
            yield (
                f"The replies that begin like a numbered list ({count:,}) are not counted for 1. "
                f"If the model explains its answer so, say where it is with {keyword('extract')}."
            )
    if d.sample and (cut := d.sample.misses["truncated"]) and len(d.options) > 1:
        second, first = np.sort(d.joint)[-2:] * d.sample.size
        if cut >= round(first - second, 6):
            yield (
                f"The replies cut off before any answer ({cut:,}) are enough to change the mode. "
                f"Give them more room with {keyword('max_tokens')}."
            )
