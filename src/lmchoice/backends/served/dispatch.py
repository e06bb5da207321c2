"""Sending many requests at once, each until it is answered, and none twice after that."""

import heapq
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from lmchoice.answers.replies import RequestBudget
from lmchoice.errors import ServiceError

Job = TypeVar("Job")
Result = TypeVar("Result")

_ATTEMPTS = 8
_ATTEMPTS_LIMITED = 11  # two minutes of waiting, as many limits are by the minute
_ATTEMPTS_UNANSWERED = 4  # a server that has never answered is more likely absent than busy
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
_LONGEST_RETRY_AFTER = 600.0
_RECENT = 12  # if half of the last so many were rate-limited, everything waits


class TransientError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, *, rate_limited: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.rate_limited = rate_limited
        self.retry_after = retry_after


class Dispatch(Generic[Job, Result]):
    """Iterating gives lists of (the job's place, its result), as they arrive.

    Nothing is sent while the caller holds a list. So a caller that stores each one before asking
    for the next can lose, in a crash, only what was in flight. After a fatal error, the cap or
    Ctrl-C, what is in flight is still handed over, and then the error is raised.
    """

    def __init__(
        self,
        send: Callable[[Job], Result],
        jobs: Sequence[Job],
        concurrency: int,
        meter: RequestBudget,
    ) -> None:
        self._send, self._jobs, self._concurrency, self._meter = send, jobs, concurrency, meter
        self._arrivals: SimpleQueue[tuple[int, int, Result | Exception]] = SimpleQueue()
        self._waiting: list[tuple[float, int, int]] = []  # when, place, tries so far
        self._limited: deque[bool] = deque(maxlen=_RECENT)
        self._fresh = self._in_flight = self._answered = 0
        self._paused_until = 0.0
        self._ending: BaseException | None = None

    def __iter__(self) -> Iterator[list[tuple[int, Result]]]:
        while self._answered < len(self._jobs):
            try:
                self._launch()
                if self._ending and not self._in_flight:
                    raise self._ending
                if results := self._collect():
                    yield results
            except KeyboardInterrupt as interrupt:
                if isinstance(self._ending, KeyboardInterrupt):
                    raise
                self._ending = interrupt
        if isinstance(self._ending, KeyboardInterrupt):
            raise self._ending

    @property
    def _room(self) -> bool:
        # One at a time until the first answer, so that a bad key or setting costs one request.
        return not self._ending and self._in_flight < (self._concurrency if self._answered else 1)

    def _launch(self) -> None:
        while self._room and (now := time.monotonic()) >= self._paused_until:
            backlog = 4 * self._concurrency if self._answered else 1
            due = self._waiting and self._waiting[0][0] <= now
            if not due and (self._fresh == len(self._jobs) or len(self._waiting) >= backlog):
                return
            if self._meter.exhausted:
                self._ending = ServiceError(f"stopped at the cap of {self._meter.cap:,} requests")
                return
            _, place, tries = heapq.heappop(self._waiting) if due else (0, self._fresh, 0)
            self._fresh += not due
            self._meter.sent += 1
            threading.Thread(target=self._attempt, args=(place, tries + 1), daemon=True).start()
            self._in_flight += 1

    def _attempt(self, place: int, tries: int) -> None:
        try:
            self._arrivals.put((place, tries, self._send(self._jobs[place])))
        except Exception as error:
            self._arrivals.put((place, tries, error))

    def _collect(self) -> list[tuple[int, Result]]:
        now = time.monotonic()
        wakings = [self._paused_until, *(each[0] for each in self._waiting[:1])]
        timeout = min((each - now for each in wakings if each > now), default=0.05)
        try:
            arrived = [self._arrivals.get(timeout=timeout)]
        except Empty:
            return []
        while not self._arrivals.empty():
            arrived.append(self._arrivals.get())
        results = []
        for place, tries, outcome in arrived:
            self._in_flight -= 1
            self._limited.append(isinstance(outcome, TransientError) and outcome.rate_limited)
            if isinstance(outcome, TransientError):
                self._retry(place, tries, outcome)
            elif isinstance(outcome, Exception):
                self._ending = self._ending or outcome
            else:
                self._answered += 1
                results.append((place, outcome))
        return results

    def _retry(self, place: int, tries: int, error: TransientError) -> None:
        most = _ATTEMPTS if self._answered else _ATTEMPTS_UNANSWERED
        if error.retry_after > _LONGEST_RETRY_AFTER:
            self._ending = ServiceError(f"{error}; it asks for a wait of {error.retry_after:.0f} s")
        elif tries >= (_ATTEMPTS_LIMITED if error.rate_limited else most):
            self._ending = self._ending or ServiceError(f"{error} ({tries} tries)")
        backoff = min(_FIRST_DELAY * 2 ** (tries - 1), _LONGEST_DELAY) * random.uniform(1, 1.3)
        when = time.monotonic() + max(backoff, error.retry_after)
        heapq.heappush(self._waiting, (when, place, tries))
        if error.rate_limited and 2 * sum(self._limited) >= len(self._limited):
            self._paused_until = max(self._paused_until, when)
