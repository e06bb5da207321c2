"""What every kind of study gives the runner."""

from typing import Any, Protocol

import pandas as pd

from lmchoice.answers.replies import Cost


class Job(Protocol):
    """A study whose inputs have been read and checked. Making one spends nothing."""

    @property
    def given(self) -> pd.DataFrame | None:
        """The user's own columns, with a line for each row, if the study has any."""

    def costs(self) -> dict[str, Cost]:
        """What each served model would still be sent, by its label. This spends nothing either."""

    def collect(self) -> dict[str, Any]:
        """Compute what is missing. Gives the study's index of its records, for the manifest."""
