"""The thresholds against the truth, which `run` and `evaluate` share."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from lmchoice.cli.terminal import note

NOT_MET = 1  # the exit status

MinAccuracy = Annotated[float | None, Option(metavar="RATE", help="Exit 1 if accuracy is lower.")]
MinKappa = Annotated[float | None, Option(metavar="K", help="Exit 1 if kappa is lower.")]
MinSpearman = Annotated[
    float | None, Option(metavar="RHO", help="Exit 1 if the rank correlation is lower.")
]
MaxEce = Annotated[
    float | None, Option(metavar="ECE", help="Exit 1 if the calibration error is higher.")
]
HoldInterval = Annotated[
    bool, Option("--hold-interval", help="Hold the whole interval to those, not the estimate.")
]


def note_breaches(summary: Mapping[str, Any]) -> None:
    for breach in summary.get("breaches", ()):
        note(f"threshold not met: {breach}")
