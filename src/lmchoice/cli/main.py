"""The `lmchoice` command. Commands import what they need when they run, to keep `--help` quick."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from lmchoice.cli import check, draw, evaluate, fit, pick, study, tally
from lmchoice.cli.terminal import note
from lmchoice.errors import LmchoiceError, naming_flags

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    pick.pick,
    draw.draw,
    tally.tally,
    evaluate.evaluate,
    study.run,
    study.init,
    study.report,
    study.compare,
    fit.fit,
    check.check,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("lmchoice"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure how language models choose."""


def main() -> None:
    # These tune a whole process, so the command sets them and the library does not.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's large tensors
    gc.set_threshold(200_000, 50, 50)  # the default spends a second rescanning imported modules
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    try:
        with naming_flags():
            app()
    except LmchoiceError as error:
        note(f"error: {error}")
        sys.exit(2)
    finally:
        gc.freeze()  # nor rescan them on the way out
