"""What every display of a distribution says, whether in a terminal or a notebook."""

import numpy as np

from lmchoice.answers.distribution import Detour, Distribution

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
    return f"{s.model} @ {s.revision[:12]} · {s.precision} on {s.device} · {d.kind}"


def setting(d: Distribution, *, alone: bool = True) -> str:
    """For one of a sweep, leave out what differs between them."""
    parts = [str(d.decoding)] if alone else []
    if d.decoding.filters or not alone:
        parts.append(f"{d.decoding.stack} order")
    return " · ".join([*parts, f"stop: {', '.join(map(printable, d.question.stop))}"])


def mass(value: float) -> str:
    return f"{value:.0e}" if 0 < value < 0.0005 else f"{value:.3f}"


def headline(d: Distribution) -> str:
    if d.mode is None:
        return "valid mass 0: no option can be reached"
    return (
        f"valid mass {mass(d.valid_mass)} · TV {d.tv:.3f} · "
        f"entropy deficit {d.entropy_deficit:.3f} nats · mode {printable(d.mode)}"
    )


def bars(d: Distribution, most: int = MOST_BARS) -> tuple[list[tuple[str, float]], str]:
    """Options to draw, in their own order, and a line about those left out."""
    if (p := d.probabilities) is None:
        return [], ""
    shown = np.sort(np.argsort(-p, kind="stable")[:most])
    hidden = len(p) - len(shown)
    rest = f"{hidden:,} less probable options hold {percent(np.delete(p, shown).sum())}"
    return [(printable(d.options[i]), float(p[i])) for i in shown], rest if hidden else ""


def describe(detour: Detour) -> str:
    return f"an option, then {quote(detour.text)}" if detour.after_answer else quote(detour.text)


def notes(d: Distribution) -> list[str]:
    tie = "Greedy decoding met tokens with equal logits, and took the lowest id."
    return [*d.prompt.notes, *([tie] if d.tied else [])]
