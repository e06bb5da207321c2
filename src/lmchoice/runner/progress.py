"""Progress on standard error, with the time that remains."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from lmchoice.text import harmless

_LOG_EVERY_SECONDS = 10


class Progress:
    """A bar in a terminal, and a line now and then in a log. Work is in any one unit."""

    def __init__(self, quiet: bool) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False
        )
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = TaskID(0)
        self._total = self._done = self._seconds = self._logged = 0.0

    def say(self, text: str) -> None:
        self._console.print(harmless(text), soft_wrap=True)

    @contextmanager
    def tracking(self, total: float) -> Iterator[None]:
        self._total, self._done, self._seconds, self._logged = total, 0.0, 0.0, 0.0
        self._task = self._bar.add_task("", total=total, left="")
        try:
            yield
        finally:
            self._bar.remove_task(self._task)
            if self._bar.live.is_started:
                self._bar.stop()

    @contextmanager
    def step(self, label: str, work: float) -> Iterator[None]:
        """Only steps are timed, so a download does not bend the estimate."""
        self._bar.update(self._task, description=harmless(label))
        self._bar.start()
        start = time.monotonic()
        yield
        self._seconds += time.monotonic() - start
        self._done += work
        remaining = timedelta(seconds=round(self._seconds * (self._total / self._done - 1)))
        self._bar.update(self._task, completed=self._done, left=f"{remaining} remaining")
        if self._bar.disable and time.monotonic() - self._logged > _LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            self.say(f"{label}: {self._done / self._total:.0%} done, {remaining} remaining")

    def drop(self, work: float) -> None:
        """Forget work that will not be done, and clear the bar for what is printed next."""
        self._total -= work
        self._bar.update(self._task, total=self._total)
        if self._bar.live.is_started:
            self._bar.stop()
