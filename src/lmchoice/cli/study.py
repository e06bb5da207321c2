"""`lmchoice run`, `init`, `report` and `compare`"""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from lmchoice.cli import flags, thresholds
from lmchoice.cli.terminal import note, print_json, print_points
from lmchoice.errors import InputError

SOME_MODELS_FAILED = 3


def run(
    study: Annotated[
        str,
        Argument(metavar="STUDY", help="A YAML file, or a built-in: numbers, decisions or survey."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The run folder.")],
    model: Annotated[
        list[str] | None,
        Option(
            "--model", metavar="MODEL", help="Use this model, not the study's; repeat for each."
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A built-in's smallest useful size.")] = False,
    labels: flags.Labels = None,
    orders: Annotated[
        str | None,
        Option(
            metavar="all|N|cheap",
            help="Ask in all orders of the options, or N balanced ones, and audit them; or reorder "
            "a few rows, and correct the rest.",
        ),
    ] = None,
    extract: flags.Extract = None,
    reply: flags.Reply = None,
    think: flags.Think = False,
    think_budget: flags.ThinkBudget = None,
    cue: flags.Cue = None,
    margin: flags.Margin = None,
    max_replies: flags.MaxReplies = None,
    max_tv: Annotated[
        float | None, Option(metavar="TV", help="Exit 1 if a question is further from its target.")
    ] = None,
    min_valid_mass: Annotated[
        float | None, Option(metavar="MASS", help="Exit 1 if a question has less valid mass.")
    ] = None,
    max_flip_rate: Annotated[
        float | None, Option(metavar="RATE", help="Exit 1 if the survey's flip rate is higher.")
    ] = None,
    min_accuracy: thresholds.MinAccuracy = None,
    min_kappa: thresholds.MinKappa = None,
    min_spearman: thresholds.MinSpearman = None,
    max_ece: thresholds.MaxEce = None,
    hold_interval: thresholds.HoldInterval = False,
    precision: Annotated[
        str | None, Option(metavar="TYPE", help="auto, float32, bfloat16 or float16.")
    ] = None,
    device: flags.Device = "auto",
    ray: flags.Ray = None,
    free_weights: Annotated[
        bool,
        Option("--free-weights", help="Delete the weights that this run downloads, as it goes."),
    ] = False,
    trust_remote_code: flags.TrustRemoteCode = False,
    base_url: flags.BaseUrl = None,
    concurrency: flags.Concurrency = 8,
    max_requests: flags.MaxRequests = None,
    timeout: flags.Timeout = 120,
    dry_run: flags.DryRun = False,
    verbose: Annotated[
        bool, Option("--verbose", help="Show the traceback of an unexpected error.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Run a study and write its report. The same command again resumes."""
    from lmchoice.studies import running

    try:
        with redirect_stdout(sys.stderr):  # a model's own code may print
            done = running.run(
                study,
                out,
                models=model or (),
                quick=quick,
                precision=precision,
                device=device,
                free_weights=free_weights,
                trust_remote_code=trust_remote_code,
                base_url=base_url,
                concurrency=concurrency,
                max_requests=max_requests,
                timeout=timeout,
                dry_run=dry_run,
                verbose=verbose,
                ray=ray,
                labels=labels,
                orders=orders,
                extract=extract,
                reply=reply,
                think=think or None,
                think_budget=think_budget or None,
                cue=cue,
                margin=margin,
                max_replies=max_replies,
                max_tv=max_tv,
                min_valid_mass=min_valid_mass,
                max_flip_rate=max_flip_rate,
                min_accuracy=min_accuracy,
                min_kappa=min_kappa,
                min_spearman=min_spearman,
                max_ece=max_ece,
                hold_interval=hold_interval or None,
            )
    except KeyboardInterrupt:
        note(f"\nStopped. What is finished is kept in {out}; the same command resumes.")
        raise Exit(130) from None
    _show(done.summary, as_json)
    if not dry_run:
        note(f"Report: {out / 'report.html'}")
    thresholds.note_breaches(done.summary)
    if done.failures:
        note(f"error: these models did not finish: {', '.join(done.failures)}")
        raise Exit(SOME_MODELS_FAILED)
    if not done.passed:
        raise Exit(thresholds.NOT_MET)


def init(
    study: Annotated[
        str, Argument(metavar="STUDY", help="A built-in: numbers, decisions or survey.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="[default: STUDY.yaml]")] = None,
) -> None:
    """Write a built-in study as a commented file to edit."""
    from lmchoice.files import write_text
    from lmchoice.studies.kinds import builtin_text

    text = builtin_text(study)
    path = out or Path(f"{study}.yaml")
    if path.is_file():
        raise InputError(f"{path} exists: remove it, or name another file with --out")
    write_text(path, text)
    note(f"Wrote {path}. Edit it, then: lmchoice run {path} --out DIR")


def report(folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")]) -> None:
    """Rebuild each folder's report and tables, without a model."""
    from lmchoice.studies.running import rebuild_report

    for folder in folders:
        note(f"Report: {rebuild_report(folder).path / 'report.html'}")


def compare(
    first: Annotated[Path, Argument(metavar="DIR_A")],
    second: Annotated[Path, Argument(metavar="DIR_B")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write a report here.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Say how far two runs differ: surveys, studies, tallied logs or evaluations."""
    from lmchoice.studies import running

    summary = running.compare(first, second, out)
    _show(summary, as_json)
    if not as_json and "by_temperature" in summary:
        print(f"\n{'setting':<12}{'rows':>7}{'median TV':>11}{'90th':>8}{'same mode':>11}")
        for row in summary["by_temperature"]:
            print(
                "{setting:<12}{rows:>7}{median_tv:>11.4f}{tv_90:>8.4f}{same_mode:>11.1%}".format_map(
                    row
                )
            )


def _show(summary: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print_points([*summary.get("cautions", ()), *summary["findings"]])
