"""`lmchoice evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

from lmchoice.cli import flags, thresholds
from lmchoice.cli.terminal import note, print_json, print_points
from lmchoice.errors import InputError

if TYPE_CHECKING:
    from lmchoice.studies.logs.evaluation import Evaluation

_MOST_LINES = 120  # of a table in the terminal
_UNSHOWN = "group", "win_rate_lower", "win_rate_upper", "adjusted_lower", "adjusted_upper"


def _column(text: str, *names: str) -> Any:
    return Option(*names, metavar="COLUMN", help=text)


def evaluate(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A table or log of answers, or a survey's run folder.")
    ],
    answer: Annotated[str | None, _column("The labels, scores or whole replies.")] = None,
    truth: Annotated[
        list[str] | None, _column("The true labels or scores; repeat for each rater.")
    ] = None,
    by: Annotated[list[str] | None, _column("Evaluate its groups apart; repeat for each.")] = None,
    cluster: Annotated[
        list[str] | None, _column("Rows that share it are one item or person; repeat for each.")
    ] = None,
    row_id: Annotated[str | None, _column("Each row's name; none may repeat.", "--id")] = None,
    weight: Annotated[str | None, _column("How much each row counts.")] = None,
    span: flags.Range = None,
    option: flags.Options = None,
    options_file: flags.OptionsFile = None,
    alias: flags.Alias = None,
    target_by: Annotated[
        str | None,
        Option(metavar="WAY", help="The truth names an option by: text, letter, index0 or index1."),
    ] = None,
    extract: flags.Extract = None,
    finish_column: Annotated[str | None, _column("Why each reply ended.")] = None,
    probability: Annotated[
        list[str] | None,
        Option(metavar="OPTION=COLUMN", help="Where an option's probability is; repeat for each."),
    ] = None,
    confidence: Annotated[str | None, _column("The probability that the answer is right.")] = None,
    swapped: Annotated[str | None, _column("True where a pair was shown in reverse.")] = None,
    systems: Annotated[
        tuple[str, str] | None,
        Option(metavar="COLUMN COLUMN", help="Who wrote each response of a pair."),
    ] = None,
    lengths: Annotated[
        tuple[str, str] | None,
        Option(metavar="COLUMN COLUMN", help="A pair's responses, or their lengths."),
    ] = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="Fit a calibration, and measure it on held-out rows.")
    ] = False,
    save_calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Fit a calibration, and write it here.")
    ] = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Apply a saved calibration first.")
    ] = None,
    max_error: Annotated[
        float | None, Option(metavar="RATE", help="Find the rows that can be decided at this rate.")
    ] = None,
    width: Annotated[
        float | None, Option(metavar="W", help="Count the labels that an interval so wide needs.")
    ] = None,
    min_accuracy: thresholds.MinAccuracy = None,
    min_kappa: thresholds.MinKappa = None,
    min_spearman: thresholds.MinSpearman = None,
    max_ece: thresholds.MaxEce = None,
    hold_interval: thresholds.HoldInterval = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write a report here.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Set answers against the truth: accuracy, calibration and more, with intervals."""
    from lmchoice.files import check_writable
    from lmchoice.store.folder import check_spares
    from lmchoice.studies.logs import evaluate as logs

    if save_calibration is not None:
        check_writable(save_calibration, [file, options_file])
    if out is not None:
        check_spares(out, [options_file])
    options = flags.options(span, option, options_file) if span or option or options_file else None
    evaluation = logs.evaluate(
        file,
        answer,
        truth or (),
        by=by or (),
        cluster=cluster or (),
        id=row_id,
        weight=weight,
        options=options,
        aliases=_aliases(alias, options_file, options),
        target_by=cast(Any, target_by),
        extract=extract,
        finish_column=finish_column,
        probabilities=dict(map(_probability, probability or ())),
        confidence=confidence,
        swapped=swapped,
        systems=systems or (),
        lengths=lengths or (),
        calibrate=calibrate or save_calibration is not None,
        calibration=calibration,
        max_error=max_error,
        width=width,
        min_accuracy=min_accuracy,
        min_kappa=min_kappa,
        min_spearman=min_spearman,
        max_ece=max_ece,
        hold_interval=hold_interval,
        out=out,
    )
    if save_calibration is not None:
        evaluation.calibration.save(save_calibration)
    _show(evaluation, as_json, out)
    thresholds.note_breaches(evaluation.summary)
    if not evaluation.passed:
        raise Exit(thresholds.NOT_MET)


def _aliases(
    given: list[str] | None, file: Path | None, options: tuple[str, ...] | None
) -> dict[str, list[str]] | None:
    """With no options given, what stands before the first = is one of the truth's labels."""
    owners = options or [pair.partition("=")[0] for pair in given or ()]
    return flags.aliases(given, file, owners) or None


def _probability(pair: str) -> tuple[str, str]:
    option, _, column = pair.rpartition("=")
    if not (option and column):
        raise InputError(f"--probability takes OPTION=COLUMN, got {pair!r}")
    return option, column


def _show(evaluation: "Evaluation", as_json: bool, out: Path | None) -> None:
    for text in evaluation.notes:
        note(text)
    if as_json:
        print_json(evaluation.summary)
    else:
        for name in "metrics", "ratings":
            _print_table(evaluation.summary.get(name, []))
        print_points(evaluation.summary["findings"])
    if out is not None:
        note(f"Report: {out / 'report.html'}")
    elif evaluation.wanted.max_error or evaluation.wanted.calibration:
        note("--out DIR writes each row's result, in tables/rows.csv.")


def _print_table(lines: list[dict[str, Any]]) -> None:
    from rich.table import Table
    from rich.text import Text

    from lmchoice.cli.chart import plain_console
    from lmchoice.report.page import cell
    from lmchoice.views.wording import printable

    if not lines:
        return
    table, shown = Table(box=None, pad_edge=False), lines[:_MOST_LINES]
    groups = [name for name in lines[0]["group"] if len({e["group"][name] for e in lines}) > 1]
    names = [
        name for name in dict.fromkeys(n for line in shown for n in line) if name not in _UNSHOWN
    ]
    for name in groups:
        table.add_column(Text(printable(name)), overflow="fold")
    for name in names:
        if any(isinstance(line.get(name), str) for line in shown):
            table.add_column(name, overflow="fold")
        else:
            table.add_column(name.removeprefix("rating_"), justify="right", no_wrap=True)
    for line in shown:
        values = [*map(line["group"].get, groups), *(line.get(name, "") for name in names)]
        table.add_row(*(Text(printable(cell(value))) for value in values))
    plain_console().print(table, "")
    if len(lines) > len(shown):
        print(f"{len(lines) - len(shown):,} more lines are in --json and --out.\n")
