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

from lmchoice.errors import InputError, LmchoiceError, ServiceError, keyword

Key = TypeVar("Key", bound=Hashable)
Job = Callable[[], Any]

_TRIES = 3  # workers that may die under one job, or while starting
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
        raise InputError(
            f"{keyword('ray')} needs lmchoice's `ray` extra, or: pip install ray"
        ) from None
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
        cluster.stop_workers()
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
        return min((float(node.get("memory", 0)) for node in _nodes(self._ray).values()), default=0)

    def run(
        self, queues: Mapping[Key, Iterator[Job]], needs: Needs
    ) -> Iterator[tuple[Key, Job, Any]]:
        """Each job with its result, or with the error that ends its queue, as they finish.

        A worker keeps to one queue while that lasts, so that it need not load another model.
        """
        self._pool = pool = _Pool(self._ray, _Queues(queues))
        try:
            for place in self._places(needs)[: needs.most]:
                pool.start(place)
            yield from pool.results()
        finally:
            pool.stop()

    def stop_workers(self) -> None:
        """End any workers that an interruption left."""
        if self._pool is not None:
            self._pool.stop()

    def _places(self, needs: Needs) -> list[dict[str, Any]]:
        """Each worker's options. They alternate between machines."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        places = []
        for name, has in _nodes(self._ray).items():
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

    def take(self, own: Key | None, busy: Counter[Key]) -> tuple[Key, Job] | None:
        """From the worker's own queue, or else from the one with the fewest workers."""
        for key in sorted(self._open, key=lambda key: (key != own, busy[key])):
            if (job := next(self._open[key], None)) is not None:
                return key, job
            self.end(key)
        return None

    def end(self, key: Key) -> None:
        self._open.pop(key, None)

    def __bool__(self) -> bool:
        """Whether any may still have jobs."""
        return bool(self._open)


class _Actor:
    """It outlives its jobs, so they can keep a model in its process."""

    def call(self, job: Job) -> Any:
        try:
            return job()
        except LmchoiceError as error:
            return error
        except Exception as error:
            return ServiceError(f"a Ray worker met {error!r}")

    def release(self) -> str:
        return version("lmchoice")


@dataclass(eq=False)
class _Worker(Generic[Key]):
    actor: Any
    place: dict[str, Any]
    task: tuple[Key, Job] | None = None  # None until it has started up


class _Pool(Generic[Key]):
    """Ray itself restarts a worker that dies, and gives it its job again."""

    def __init__(self, ray: Any, queues: _Queues[Key]) -> None:
        self._ray, self._queues = ray, queues
        self._actor = ray.remote(max_restarts=-1, max_task_retries=_TRIES - 1)(_Actor)
        self._workers: list[_Worker[Key]] = []
        self._awaited: dict[Any, _Worker[Key]] = {}  # by the result that each owes

    def start(self, place: dict[str, Any]) -> None:
        self._workers.append(worker := _Worker[Key](self._actor.options(**place).remote(), place))
        self._awaited[worker.actor.release.remote()] = worker

    def stop(self) -> None:
        while self._workers:
            with suppress(self._ray.exceptions.RayError):
                self._ray.kill(self._workers.pop().actor)

    def results(self) -> Iterator[tuple[Key, Job, Any]]:
        heard = monotonic()
        while self._queues or any(worker.task for worker in self._awaited.values()):
            ready, _ = self._ray.wait(list(self._awaited), timeout=5)
            if ready or any(w.task and self._has_machine(w) for w in self._awaited.values()):
                heard = monotonic()
            elif monotonic() - heard > _PATIENCE:
                raise ServiceError(f"the Ray cluster gave no worker in {_PATIENCE // 60} minutes")
            for awaited in ready:
                worker = self._awaited.pop(awaited)
                result = self._result(awaited, worker)
                if worker.task:
                    if isinstance(result, LmchoiceError):
                        self._queues.end(worker.task[0])
                    yield *worker.task, result
                self._assign(worker)

    def _assign(self, worker: _Worker[Key]) -> None:
        """A worker with nothing left to do ends, so that one whose machine is lost has room."""
        busy = Counter(other.task[0] for other in self._awaited.values() if other.task)
        worker.task = self._queues.take(worker.task[0] if worker.task else None, busy)
        if worker.task:
            self._awaited[worker.actor.call.remote(worker.task[1])] = worker
            return
        starting = [awaited for awaited, other in self._awaited.items() if not other.task]
        for spare in worker, *map(self._awaited.pop, starting):
            self._ray.kill(spare.actor)

    def _result(self, awaited: Any, worker: _Worker[Key]) -> Any:
        errors = self._ray.exceptions
        try:
            result = self._ray.get(awaited)
        except (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError) as error:
            if not worker.task:
                raise ServiceError(f"Ray workers cannot start: {error}") from error
            return ServiceError(f"{_TRIES} Ray workers died on the same work. The last: {error}")
        if not worker.task and result != (ours := version("lmchoice")):
            raise ServiceError(f"a Ray worker has lmchoice {result}, and this process {ours}")
        return result

    def _has_machine(self, worker: _Worker[Key]) -> bool:
        """Whether any machine is large enough for it. If not, it is waiting to be restarted."""
        cpus, gpus = worker.place["num_cpus"], worker.place["num_gpus"]
        machines = _nodes(self._ray).values()
        return any(has["CPU"] >= cpus and has.get("GPU", 0) >= gpus for has in machines)


def _nodes(ray: Any) -> dict[str, dict[str, float]]:
    """The resources of each machine that has CPUs to give."""
    alive = (node for node in ray.nodes() if node["Alive"])
    return {n["NodeID"]: n["Resources"] for n in alive if n["Resources"].get("CPU", 0) >= 1}
