"""Distributions in a terminal."""

from collections.abc import Sequence
from typing import cast

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lmchoice.answers import advice, wording
from lmchoice.answers.contract import Backend, Model
from lmchoice.answers.distribution import LOW_MASS, Distribution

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
    if own.valid_mass < LOW_MASS:
        _explain(console, model, own)


def chart(console: Console, d: Distribution, most: int) -> None:
    bars, rest = wording.bars(d, most)
    if bars:
        label_width = min(_WIDEST_LABEL, max(cell_len(option) for option, _, _ in bars))
        width = max(10, min(_WIDEST_BAR, console.width - label_width - (26 if d.interval else 10)))
        scale = width / max(p for _, p, _ in bars)
        block, mark = ("#", "|") if console.options.ascii_only else ("█", "┊")
        uniform = min(round(scale / len(d.options)), width)
        lines = []
        for option, p, ends in bars:
            label = Text(option)
            label.truncate(label_width, overflow="ellipsis")
            label.align("right", label_width)
            bar = (block * round(p * scale)).ljust(width)
            pieces = (bar[:uniform], "cyan"), (mark, "yellow"), (bar[uniform:].rstrip(), "cyan")
            lines.append(
                Text.assemble(
                    label, f" {wording.percent(p):>6} ", (ends and f"{ends:<16}", "dim"), *pieces
                )
            )
        console.print(Text("\n").join(lines), soft_wrap=True)
        console.print(
            f"{mark} {rest}" + " (--all shows them)" * (len(bars) < len(d.options)), style="dim"
        )
        console.print()
    console.print(wording.headline(d), style="bold", soft_wrap=True)
    if d.sample:
        console.print(wording.counts(d))


def summary_table(title: str, rows: Sequence[tuple[str, Distribution]]) -> Table:
    """A line for each distribution. If any is not exact, each says what it is."""
    rough = any(d.kind != "exact" for _, d in rows)
    table = Table(box=None, pad_edge=False)
    table.add_column(title, overflow="fold")
    middle = ("noise", "replies") if rough else ("deficit", "support")
    for heading in "valid mass", "TV", *middle, "mode", "P(mode)":
        table.add_column(heading, justify="right", max_width=20, no_wrap=True)
    for name, d in rows:
        figures = ["-"] * 5
        if d.mode is not None and d.probabilities is not None:
            figures = [f"{d.tv:.3f}", f"{d.entropy_deficit:.3f}", str(d.support)]
            figures += [wording.printable(d.mode), wording.percent(d.probabilities.max())]
        if rough:
            noise = "-" if d.noise_tv is None else f"{d.noise_tv:.3f}"
            figures[1:3] = noise, f"{d.sample.size:,}" if d.sample else d.kind
        table.add_row(*map(Text, (name, wording.mass(d.valid_mass), *figures)))
    return table


def _explain(console: Console, model: Backend, d: Distribution) -> None:
    console.print()
    lines, remedies = wording.missed(d), advice.for_replies(d)
    if d.kind == "exact":
        # A served model is not made to write more than was planned.
        detours = (
            list(d.detours) if model.meter else advice.continued_detours(cast(Model, model), d)
        )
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
