"""Distributions in a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lmchoice.answers import advice, wording
from lmchoice.answers.contract import Model
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.distribution import LOW_MASS, Distribution

_WIDEST_BAR = 48
_WIDEST_LABEL = 30


def show(model: Model, results: Sequence[Distribution], every_option: bool) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if reconfigure := getattr(console.file, "reconfigure", None):
        reconfigure(errors="replace")  # for a terminal that is not UTF-8
    own = next((d for d in results if d.decoding == Decoding(stack=d.decoding.stack)), results[0])
    console.print(wording.provenance(own), style="dim", soft_wrap=True)
    console.print(wording.setting(own, alone=len(results) == 1), style="dim", soft_wrap=True)
    console.print()
    if len(results) == 1:
        _chart(console, own, len(own.options) if every_option else wording.MOST_BARS)
    else:
        console.print(_sweep_table(results))
    if own.valid_mass < LOW_MASS:
        _explain(console, model, own)


def _chart(console: Console, d: Distribution, most: int) -> None:
    bars, rest = wording.bars(d, most)
    if bars:
        label_width = min(_WIDEST_LABEL, max(cell_len(option) for option, _ in bars))
        width = max(10, min(_WIDEST_BAR, console.width - label_width - 10))
        scale = width / max(p for _, p in bars)
        block, mark = ("#", "|") if console.options.ascii_only else ("█", "┊")
        uniform = min(round(scale / len(d.options)), width)
        lines = []
        for option, p in bars:
            label = Text(option)
            label.truncate(label_width, overflow="ellipsis")
            label.align("right", label_width)
            bar = (block * round(p * scale)).ljust(width)
            pieces = (bar[:uniform], "cyan"), (mark, "yellow"), (bar[uniform:].rstrip(), "cyan")
            lines.append(Text.assemble(label, f" {wording.percent(p):>6} ", *pieces))
        console.print(Text("\n").join(lines), soft_wrap=True)
        key = f"{mark} uniform is {wording.percent(1 / len(d.options))}"
        console.print(f"{key}; {rest} (--all shows them)" if rest else key, style="dim")
        console.print()
    console.print(wording.headline(d), style="bold", soft_wrap=True)


def _sweep_table(results: Sequence[Distribution]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("setting", no_wrap=True)
    for heading in "valid mass", "TV", "deficit", "support", "mode", "P(mode)":
        table.add_column(heading, justify="right", max_width=20, no_wrap=True)
    for d in results:
        figures = ["-"] * 5
        if d.mode is not None and d.probabilities is not None:
            figures = [f"{d.tv:.3f}", f"{d.entropy_deficit:.3f}", str(d.support)]
            figures += [wording.printable(d.mode), wording.percent(d.probabilities.max())]
        table.add_row(*map(Text, (str(d.decoding), wording.mass(d.valid_mass), *figures)))
    return table


def _explain(console: Console, model: Model, d: Distribution) -> None:
    console.print()
    missing = (
        f"At {d.decoding}, {wording.percent(1 - d.valid_mass)} of replies are none of the options."
    )
    detours = advice.continued_detours(model, d)
    console.print(missing + " They begin:" * bool(detours), style="yellow")
    for detour, plain in zip(detours, d.detours, strict=True):
        after = detour.text.removeprefix(plain.text)
        more = f", most likely going on {wording.quote(after)}" if after else ""
        console.print(f"{wording.percent(detour.probability):>8}  {wording.describe(plain)}{more}")
    console.print("What may help:", style="yellow")
    for remedy in advice.remedies(d, detours):
        console.print(f"  {remedy}", soft_wrap=True)
