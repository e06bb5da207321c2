"""`lmchoice tally`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lmchoice.cli import flags
from lmchoice.cli.terminal import note, print_json
from lmchoice.errors import InputError


def tally(
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, JSON Lines, xlsx or Parquet.")],
    column: Annotated[str, Option(metavar="NAME", help="The column of replies.")],
    span: flags.Range = None,
    range_columns: Annotated[
        tuple[str, str] | None,
        Option(metavar="LO HI", help="The columns that hold each row's range."),
    ] = None,
    option: flags.Options = None,
    options_file: flags.OptionsFile = None,
    by: Annotated[
        list[str] | None, Option(metavar="NAME", help="Group by this column; repeat for each.")
    ] = None,
    finish_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that says why each reply ended.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write a report here.")] = None,
    show_all: Annotated[bool, Option("--all", help="Chart every option, not the top 30.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Count logged replies into distributions."""
    from lmchoice.answers import wording
    from lmchoice.cli.chart import chart, plain_console, summary_table
    from lmchoice.logs import tally as logs

    if sum(each is not None for each in (span, range_columns, option, options_file)) != 1:
        raise InputError(
            "give the options in one way: --range, --range-columns, --option or --options-file"
        )
    options = None if range_columns else flags.options(span, option, options_file)
    tallies = logs.tally(
        file,
        column,
        options,
        range_columns=range_columns,
        by=by or (),
        finish_column=finish_column,
        out=out,
    )
    for text in tallies[0].distribution.prompt.notes:
        note(text)
    if as_json:
        print_json(logs.document(tallies))
    elif len(tallies) == 1:
        console, d = plain_console(), tallies[0].distribution
        chart(console, d, len(d.options) if show_all else wording.MOST_BARS)
        for share, text in wording.missed(d):
            console.print(f"{wording.percent(share):>8}  {text}", soft_wrap=True)
    else:
        plain_console().print(
            summary_table("group", [(each.label, each.distribution) for each in tallies])
        )
    if out is not None:
        note(f"Report: {out / 'report.html'}")
