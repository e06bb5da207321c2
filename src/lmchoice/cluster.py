"""Jobs on a Ray cluster. Results come back to this process, which alone writes the run folder."""

import logging
import socket
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from time import monotonic
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from lmchoice.errors import InputError, LmchoiceError, ServiceError

Key = TypeVar("Key", bound=Hashable)
Job = Callable[[], Any]

_TRIES = 3  # workers that may die under one job, or in a row before taking any
_PATIENCE = 600  # seconds with jobs waiting and no worker to take them


@dataclass(frozen=True)
class Needs:
    """What each worker takes: a GPU, or else a share of a machine's CPUs with this much memory."""

    gpu: bool = False
    memory: float = 0
    most: int = 10**6  # workers that could be kept busy


@contextmanager
def connect(address: str | None) -> Iterator["Cluster | None"]:
    """Join a running cluster. A connection that the program made itself is used and left open."""
    if address is None:
        yield None
        return
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs lmchoice's `ray` extra, or: pip install ray") from None
    if ours := not ray.is_initialized():
        _check_answers(address)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ImportError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
    cluster = Cluster(ray)
    try:
        yield cluster
    except ray.exceptions.RayError as error:
        raise ServiceError(
            f"the Ray cluster failed: {error}\nWhat is finished is kept, and the same "
            "command resumes."
        ) from error
    finally:
        cluster.dismiss()
        if ours:
            ray.shutdown()


def _check_answers(address: str) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address == "auto":
        return
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError("give HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((url.hostname, url.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address!r}: {error}") from None


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._pool: _Pool[Any] | None = None

    @property
    def has_gpus(self) -> bool:
        return bool(self._ray.cluster_resources().get("GPU"))

    @property
    def memory(self) -> float:
        """That of its smallest machine with CPUs to give, in bytes."""
        return min((float(node.get("memory", 0)) for node in self._nodes().values()), default=0)

    def run(
        self, queues: Mapping[Key, Iterator[Job]], needs: Needs
    ) -> Iterator[tuple[Key, Job, Any]]:
        """Each job with its result, or with the error that ends its queue, as they finish.

        A worker keeps to one queue while that lasts, so that it need not load another model. The
        job of a worker that dies goes to another.
        """
        self._pool = pool = _Pool(self._ray, _Queues(queues))
        try:
            for place in self._places(needs)[: needs.most]:
                pool.hire(place)
            yield from pool.results()
        finally:
            pool.dismiss()

    def dismiss(self) -> None:
        """End any workers that an interruption left."""
        if self._pool is not None:
            self._pool.dismiss()

    def _nodes(self) -> dict[str, dict[str, float]]:
        alive = (node for node in self._ray.nodes() if node["Alive"])
        return {n["NodeID"]: n["Resources"] for n in alive if n["Resources"].get("CPU", 0) >= 1}

    def _places(self, needs: Needs) -> list[dict[str, Any]]:
        """Each worker's options. They alternate between machines."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        places = []
        for name, has in self._nodes().items():
            fitting = (
                has.get("GPU", 0) if needs.gpu else has.get("memory", 0) // (needs.memory or 1) or 1
            )
            count = int(min(has["CPU"], fitting, needs.most))
            for number in range(count):
                options = {
                    "num_cpus": int(has["CPU"] // count),
                    "num_gpus": int(needs.gpu),
                    "scheduling_strategy": NodeAffinitySchedulingStrategy(name, soft=True),
                }
                places.append((number, options))
        # With no machine yet, asking for one worker is what makes a cluster scale up.
        found = [options for _, options in sorted(places, key=lambda each: each[0])]
        return found or [{"num_cpus": 1, "num_gpus": int(needs.gpu)}]


class _Queues(Generic[Key]):
    def __init__(self, queues: Mapping[Key, Iterator[Job]]) -> None:
        self._open = dict(queues)
        self._again: list[tuple[Key, Job]] = []
        self.failed: set[Key] = set()

    def take(self, own: Key | None, busy: Counter[Key]) -> tuple[Key, Job] | None:
        """From the worker's own queue, or else from the one with the fewest workers."""
        if self._again:
            return self._again.pop()
        for key in sorted(self._open, key=lambda key: (key != own, busy[key])):
            if (job := next(self._open[key], None)) is not None:
                return key, job
            del self._open[key]
        return None

    def put_back(self, key: Key, job: Job) -> None:
        self._again += [(key, job)] * (key not in self.failed)

    def end(self, key: Key) -> None:
        self.failed.add(key)
        self._open.pop(key, None)
        self._again = [each for each in self._again if each[0] != key]

    @property
    def waiting(self) -> bool:
        if (found := self.take(None, Counter())) is not None:
            self._again.append(found)
        return found is not None


class _Worker:
    """The actor. It outlives its jobs, so they can keep a model in its process."""

    def call(self, job: Job) -> Any:
        try:
            return job()
        except LmchoiceError as error:
            return error
        except Exception as error:
            return ServiceError(f"a Ray worker met {error!r}")

    def release(self) -> str:
        return version("lmchoice")


@dataclass
class _Hand(Generic[Key]):
    actor: Any
    place: dict[str, Any]
    key: Key | None = None
    job: Job | None = None  # None until it has started up


class _Pool(Generic[Key]):
    def __init__(self, ray: Any, queues: _Queues[Key]) -> None:
        self._ray, self._queues, self._actor = ray, queues, ray.remote(_Worker)
        self._busy: dict[Any, _Hand[Key]] = {}  # by the result that is awaited
        self._idle: list[_Hand[Key]] = []
        self._deaths: Counter[Job | None] = Counter()

    def hire(self, place: dict[str, Any]) -> None:
        actor = self._actor.options(**place).remote()
        self._busy[actor.release.remote()] = _Hand(actor, place)

    def dismiss(self) -> None:
        for hand in *self._busy.values(), *self._idle:
            with suppress(self._ray.exceptions.RayError):
                self._ray.kill(hand.actor)
        self._busy, self._idle = {}, []

    def results(self) -> Iterator[tuple[Key, Job, Any]]:
        heard = monotonic()
        while self._hand_out() or self._queues.waiting:
            ready, _ = self._ray.wait(list(self._busy), timeout=5)
            if ready or any(hand.job for hand in self._busy.values()):
                heard = monotonic()
            elif monotonic() - heard > _PATIENCE:
                raise ServiceError(f"the Ray cluster gave no worker in {_PATIENCE // 60} minutes")
            for each in ready:
                yield from self._receive(each)

    def _hand_out(self) -> bool:
        """Whether any job is now running."""
        while self._idle:
            hand = self._idle[-1]
            busy = Counter(each.key for each in self._busy.values() if each.key is not None)
            if (found := self._queues.take(hand.key, busy)) is None:
                break
            hand.key, hand.job = found
            self._busy[hand.actor.call.remote(hand.job)] = self._idle.pop()
        return any(hand.job for hand in self._busy.values())

    def _receive(self, awaited: Any) -> Iterator[tuple[Key, Job, Any]]:
        hand, errors = self._busy.pop(awaited), self._ray.exceptions
        try:
            result = self._ray.get(awaited)
        except (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError) as error:
            self._ray.kill(hand.actor)
            self._deaths[hand.job] += 1
            result = ServiceError(f"{_TRIES} Ray workers died on the same work. The last: {error}")
            if hand.job is None and self._deaths[None] >= _TRIES:
                raise ServiceError(f"Ray workers cannot start: {error}") from error
            self.hire(hand.place)
            if hand.job is None or self._deaths[hand.job] < _TRIES:
                if hand.key is not None and hand.job is not None:
                    self._queues.put_back(hand.key, hand.job)
                return
        else:
            self._idle.append(hand)
        if hand.key is None or hand.job is None:
            self._deaths[None] = 0
            if result != (ours := version("lmchoice")):
                raise ServiceError(f"a Ray worker has lmchoice {result}, and this process {ours}")
            return
        if isinstance(result, LmchoiceError):
            self._queues.end(hand.key)
        yield hand.key, hand.job, result
