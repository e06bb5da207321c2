"""Distributions in a terminal."""

from collections.abc import Sequence
from typing import cast

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lmchoice.answers.contract import Backend, Model
from lmchoice.answers.distribution import LOW_MASS, Distribution
from lmchoice.cli import advice
from lmchoice.views import wording

_WIDEST_BAR = 48
_WIDEST_LABEL = 30


def plain_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def show(model: Backend, results: Sequence[Distribution], every_option: bool) -> None:
    console = plain_console()
    own = next((d for d in results if d.decoding.is_prior), results[0])
    console.print(wording.provenance(own), style="dim", soft_wrap=True)
    console.print(wording.setting(own, alone=len(results) == 1), style="dim", soft_wrap=True)
    console.print()
    if len(results) == 1:
        chart(console, own, len(own.options) if every_option else wording.MOST_BARS)
    else:
        console.print(summary_table("setting", [(str(d.decoding), d) for d in results]))
    if curve := wording.curve(own):
        console.print("\n" + "\n".join(curve), soft_wrap=True)
    if own.sample and (own.estimate or own.sample.traces) and (read := wording.examples(own)):
        console.print("\n" + "\n".join(read), style="dim", soft_wrap=True)
    if own.audit:
        console.print(f"\nAt {own.decoding}:" if len(results) > 1 else "")
        console.print("\n".join(wording.audited(own)), soft_wrap=True)
    if own.valid_mass < LOW_MASS and own.question.open:
        console.print(f"\n{advice.FOR_OPEN}", style="yellow")
    elif own.valid_mass < LOW_MASS:
        _explain(console, model, own)


def chart(console: Console, d: Distribution, most: int) -> None:
    if drawn := wording.chart(d, most):
        _draw(console, drawn)
    console.print(wording.headline(d), style="bold", soft_wrap=True)
    for line in filter(None, [wording.counts(d), wording.precision(d)]):
        console.print(line, soft_wrap=True)


def _draw(console: Console, drawn: wording.Chart) -> None:
    """A line for each option and one for the other replies, all as shares of all replies."""
    full, faint, mark = ("#", ".", "|") if console.options.ascii_only else ("█", "░", "┊")
    rows = [(bar, full, "cyan") for bar in drawn.bars]
    if drawn.other:
        rows.append((wording.Bar(wording.OTHER_REPLIES, drawn.other, "", ""), faint, "dim"))
    label_width = min(_WIDEST_LABEL, max(cell_len(bar.label) for bar, _, _ in rows))
    share_width, ends_width = 9 if drawn.other else 0, 16 if drawn.bars[0].ends else 0
    room = console.width - label_width - share_width - ends_width - 10
    scale = max(10, min(_WIDEST_BAR, room)) / drawn.longest
    lines = []
    if drawn.other:
        lines.append(Text(f"{'of all':>{label_width + 7}} of valid", "dim"))
    for bar, block, style in rows:
        label = Text(bar.label)
        label.truncate(label_width, overflow="ellipsis")
        label.align("right", label_width)
        figures = (
            f" {wording.percent(bar.joint):>6}{bar.share if drawn.other else '':>{share_width}} "
        )
        drawing = _blocks(bar.joint * scale, block)
        pieces = [(drawing, style)]
        if drawn.uniform is not None and block == full:
            at = round(drawn.uniform * scale)
            pieces = [(drawing[:at].ljust(at), style), (mark, "yellow"), (drawing[at:], style)]
        lines.append(Text.assemble(label, figures, (f"{bar.ends:<{ends_width}}", "dim"), *pieces))
    console.print(Text("\n").join(lines), soft_wrap=True)
    key = drawn.key if drawn.uniform is None else f"{mark} {drawn.key}"
    console.print(key + (" (--all shows them)" if drawn.hidden else ""), style="dim")
    console.print()


def _blocks(length: float, block: str) -> str:
    """Beside the other replies an option's bar can be short, so a solid one ends in eighths."""
    if block != "█":
        return block * round(length)
    whole, eighths = divmod(round(8 * length), 8)
    return block * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def summary_table(title: str, rows: Sequence[tuple[str, Distribution]]) -> Table:
    """A line for each distribution. If any is not exact, each says what it is."""
    first = rows[0][1]
    middle: tuple[str, ...]
    if first.search:
        middle = ("unexplored",) if first.question.open else ("TV", "unexplored")
    elif any(d.kind != "exact" for _, d in rows):
        middle = ("TV", "noise", "replies", "unread")
    else:
        middle = ("TV", "deficit", "support")
    headings = "valid mass", *middle, "mode", "P(mode)", *["flip rate"] * bool(first.audit)
    table = Table(box=None, pad_edge=False)
    table.add_column(title, overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", max_width=20, no_wrap=True)
    for name, d in rows:
        figures = _figures(d)
        table.add_row(Text(name), *(Text(figures.get(heading, "-")) for heading in headings))
    return table


def _figures(d: Distribution) -> dict[str, str]:
    figures = {
        "valid mass": wording.mass(d.valid_mass),
        "replies": f"{d.sample.size:,}" if d.sample else d.kind,
    }
    if d.mode is not None and d.probabilities is not None:
        figures |= {
            "TV": "{:.3f} to {:.3f}".format(*d.tv_bounds)
            if d.search and d.tv_bounds
            else f"{d.tv:.3f}",
            "deficit": f"{d.entropy_deficit:.3f}",
            "support": str(d.support),
            "mode": wording.printable(d.mode),
            "P(mode)": wording.percent((d.joint if d.question.open else d.probabilities).max()),
        }
    if d.sample:
        figures["unread"] = f"{d.sample.unread:,}"
    if d.noise_tv is not None:
        figures["noise"] = f"{d.noise_tv:.3f}"
    if d.search:
        figures["unexplored"] = wording.mass(d.search.unexplored)
    if d.audit and d.audit.flip_rate is not None:
        figures["flip rate"] = wording.percent(d.audit.flip_rate)
    return figures


def _explain(console: Console, model: Backend, d: Distribution) -> None:
    console.print()
    lines, remedies = wording.missed(d), advice.for_replies(d)
    if d.kind == "exact" or d.search:
        # A served model is not made to write more than was planned.
        detours = list(d.detours)
        if not model.capabilities.served:
            detours = advice.continued_detours(cast(Model, model), d)
        remedies = advice.remedies(d, detours)
        for place, (detour, plain) in enumerate(zip(detours, d.detours, strict=True)):
            if after := detour.text.removeprefix(plain.text):
                lines[place] = (
                    lines[place][0],
                    f"{lines[place][1]}, most likely going on {wording.quote(after)}",
                )
    share = ("up to " if d.kind == "bounded" else "") + wording.percent(1 - d.valid_mass)
    missing = f"At {d.decoding}, {share} of replies are none of the options."
    console.print(missing + " They begin:" * bool(lines), style="yellow")
    for probability, text in lines:
        console.print(f"{wording.percent(probability):>8}  {text}", soft_wrap=True)
    console.print("What may help:", style="yellow")
    for remedy in remedies:
        console.print(f"  {remedy}", soft_wrap=True)
