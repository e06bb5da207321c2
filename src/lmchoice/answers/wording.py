"""What every display of a distribution says, whether in a terminal or a notebook."""

import numpy as np

from lmchoice.answers.detours import Detour
from lmchoice.answers.distribution import Distribution

MOST_BARS = 30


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
    parts = [str(d.decoding)] if alone else []
    if (d.decoding.filters or not alone) and d.source.backend in (
        "transformers",
        "llamacpp",
        "vllm",
    ):
        parts.append(f"{d.decoding.stack} order")
    return " · ".join([*parts, f"stop: {', '.join(map(printable, d.question.stop))}"])


def mass(value: float) -> str:
    return f"{value:.0e}" if 0 < value < 0.0005 else f"{value:.3f}"


def headline(d: Distribution) -> str:
    if d.mode is None:
        return "valid mass 0: no " + ("reply is an option" if d.sample else "option can be reached")
    valid, tv = mass(d.valid_mass), f"{d.tv:.3f}"
    if d.sample:
        tv += f" (sampling noise alone: {d.noise_tv:.3f})"
    elif d.ceiling is not None and d.tv_bounds:
        valid += f" to {mass(min(1, d.ceiling.sum()))}"
        tv = "{:.3f} to {:.3f}".format(*d.tv_bounds)
    deficit = f"entropy deficit {d.entropy_deficit:.3f} nats"
    return f"valid mass {valid} · TV {tv} · {deficit} · mode {printable(d.mode)}"


def counts(d: Distribution) -> str:
    """What became of the replies, if any were counted."""
    if d.sample is None:
        return ""
    missed = [f"{count:,} {name}" for name, count in d.sample.misses.items() if count]
    return f"{d.sample.size:,} replies: " + ", ".join([f"{d.sample.counts.sum():,} valid", *missed])


def bars(d: Distribution, most: int = MOST_BARS) -> tuple[list[tuple[str, float, str]], str]:
    """Options to draw in their own order, each with its interval; and a key to the chart."""
    if (p := d.probabilities) is None:
        return [], ""
    shown = np.sort(np.argsort(-p, kind="stable")[:most])
    key = [f"uniform is {percent(1 / len(p))}"]
    if d.interval:
        key.append("brackets hold " + ("95% intervals" if d.sample else "bounds"))
    if hidden := len(p) - len(shown):
        key.append(f"{hidden:,} less probable options hold {percent(np.delete(p, shown).sum())}")

    def ends(i: int) -> str:
        return f"[{d.interval[0][i]:.1%}, {d.interval[1][i]:.1%}]" if d.interval else ""

    return [(printable(d.options[i]), float(p[i]), ends(i)) for i in shown.tolist()], "; ".join(key)


def missed(d: Distribution) -> list[tuple[float, str]]:
    """The commonest replies that are none of the options, each with its share."""
    if d.sample is None:
        return [(detour.probability, describe(detour)) for detour in d.detours]
    others = [each for each in d.sample.replies if not isinstance(each[2], int)][:6]
    return [(times / d.sample.size, f"{quote(text)} ({why})") for text, times, why in others]


def describe(detour: Detour) -> str:
    return f"an option, then {quote(detour.text)}" if detour.after_answer else quote(detour.text)


def notes(d: Distribution) -> list[str]:
    tie = "Greedy decoding met tokens with equal logits, and took the lowest id."
    return [*d.prompt.notes, *([tie] if d.tied else [])]
