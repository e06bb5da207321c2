"""`lmchoice tally`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lmchoice.cli import flags
from lmchoice.cli.terminal import note, print_json
from lmchoice.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from lmchoice.studies.logs.tallies import Tally

_MOST_EXPLAINED = 10  # of the groups that were barely answered


def tally(
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, JSON, JSON Lines, xlsx or Parquet.")],
    column: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The column of replies, or a dotted path such as choices.0.message.content. "
            "OpenAI's output and Inspect's logs need none.",
        ),
    ] = None,
    span: flags.Range = None,
    range_columns: Annotated[
        tuple[str, str] | None,
        Option(metavar="LO HI", help="The columns that hold each row's range."),
    ] = None,
    option: flags.Options = None,
    options_file: flags.OptionsFile = None,
    alias: flags.Alias = None,
    extract: flags.Extract = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Group by this column or path; repeat for each."),
    ] = None,
    finish_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column or path that says why each reply ended."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write a report here.")] = None,
    show_all: Annotated[bool, Option("--all", help="Chart every option, not the top 30.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Count logged replies into distributions."""
    from lmchoice.store.folder import check_spares
    from lmchoice.studies.logs import tally as logs
    from lmchoice.studies.logs.tallies import document

    if sum(each is not None for each in (span, range_columns, option, options_file)) != 1:
        raise InputError(
            "give the options in one way: --range, --range-columns, --option or --options-file"
        )
    if alias and range_columns:
        raise InputError("--alias needs one list of options, not --range-columns")
    if out is not None:
        check_spares(out, [options_file])
    options = None if range_columns else flags.options(span, option, options_file)
    tallies = logs.tally(
        file,
        column,
        options,
        range_columns=range_columns,
        by=by or (),
        finish_column=finish_column,
        aliases=flags.aliases(alias, options_file, options or ()),
        extract=extract,
        out=out,
    )
    for text in tallies[0].distribution.prompt.notes:
        note(text)
    if as_json:
        print_json(document(tallies))
    elif len(tallies) == 1:
        _print_one(tallies[0], show_all)
    else:
        _print_groups(tallies)
    if out is not None:
        note(f"Report: {out / 'report.html'}")


def _print_one(only: "Tally", show_all: bool) -> None:
    from lmchoice.cli.chart import chart, plain_console
    from lmchoice.views import wording

    console, d = plain_console(), only.distribution
    chart(console, d, len(d.options) if show_all else wording.MOST_BARS)
    _print_missed(console, only)


def _print_groups(tallies: list["Tally"]) -> None:
    from lmchoice.answers.distribution import BARELY_ANSWERED
    from lmchoice.cli.chart import plain_console, summary_table

    console = plain_console()
    console.print(summary_table("group", [(group.label, group.distribution) for group in tallies]))
    if unread := [group for group in tallies if group.sample.unread]:
        console.print("\nReplies that gave no option, and how far they could move a share:")
        console.print(_unread_table(unread))
    barely = [group for group in tallies if group.distribution.barely_answered]
    for group in barely[:_MOST_EXPLAINED]:
        console.print(
            f"\n{group.label} has no verdict: under {BARELY_ANSWERED:.0%} of its replies are an "
            "option. It said:",
            style="yellow",
            soft_wrap=True,
        )
        _print_missed(console, group)
    if more := barely[_MOST_EXPLAINED:]:
        console.print(f"\nSo too for {len(more):,} more, whose replies --out and --json give.")


def _unread_table(tallies: list["Tally"]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    from lmchoice.views.wording import percent

    table = Table(box=None, pad_edge=False)
    table.add_column("group", overflow="fold")
    for heading in *tallies[0].sample.misses, "could move":
        table.add_column(heading, justify="right", no_wrap=True)
    for group in tallies:
        counts = (f"{count:,}" for count in group.sample.misses.values())
        table.add_row(Text(group.label), *counts, percent(group.sample.unread_shift))
    return table


def _print_missed(console: "Console", group: "Tally") -> None:
    from lmchoice.views import wording

    for share, text in wording.missed(group.distribution):
        console.print(f"{wording.percent(share):>8}  {text}", soft_wrap=True)
