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
        self._total = self._done = self._seconds = self._logged = self._since = 0.0
        self._label, self._goal = "", 0.0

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

    @contextmanager
    def part(self, label: str, work: float) -> Iterator[None]:
        """Whatever of `work` is not done by the end, after a failure, is dropped from the total."""
        self._label, self._goal = harmless(label), self._done + work
        try:
            yield
        finally:
            self._total -= self._goal - self._done
            if self._bar.live.is_started:
                self._bar.stop()

    def extend(self, work: float) -> None:
        """The present part has turned out to hold more."""
        self._total, self._goal = self._total + work, self._goal + work
        self._bar.update(self._task, total=self._total)

    def restart_clock(self) -> None:
        """Call this after loading, so that a download does not bend the estimate."""
        self._since = time.monotonic()
        self._bar.update(self._task, description=self._label, total=self._total)
        self._bar.start()

    def advance(self, work: float) -> None:
        if not work:
            return
        now = time.monotonic()
        self._seconds, self._since = self._seconds + now - self._since, now
        self._done += work
        remaining = timedelta(seconds=max(0, round(self._seconds * (self._total / self._done - 1))))
        self._bar.update(self._task, completed=self._done, left=f"{remaining} remaining")
        if self._bar.disable and now - self._logged > _LOG_EVERY_SECONDS:
            self._logged = now
            self.say(f"{self._label}: {self._done / self._total:.0%} done, {remaining} remaining")
