"""A study's batches as jobs for a cluster's workers, each of which holds one model."""

from dataclasses import dataclass, replace
from typing import Any

from lmchoice.answers.contract import Backend, Source
from lmchoice.backends.access import LoadOptions, arithmetic
from lmchoice.backends.opening import open_model
from lmchoice.cluster import Cluster, Needs
from lmchoice.errors import InputError, ModelError
from lmchoice.runner.batches import Batch
from lmchoice.runner.work import Work

_WORKING_BYTES = 2e9  # a worker's libraries and batches, beside the weights

_held: dict[Source, Backend] = {}  # in a worker's process


@dataclass(frozen=True, eq=False)
class RemoteBatch:
    batch: Batch
    source: Source  # as planned
    location: str  # a hub id, or a folder's full path
    access: LoadOptions

    @classmethod
    def of(cls, batch: Batch, model: Any, trust_remote_code: bool) -> "RemoteBatch":
        source, checkpoint = model.source, model.checkpoint
        precision = arithmetic(source.precision)
        access = LoadOptions(checkpoint.commit, source.device, precision, trust_remote_code)
        return cls(batch, source, checkpoint.location, access)

    def __call__(self) -> dict[str, Any]:
        if self.source not in _held:
            while _held:
                _held.popitem()[1].unload()
            model = open_model(self.location, self.access)
            if replace(model.source, model=self.source.model) != self.source:
                raise ModelError(f"a Ray worker has other files at {self.location}")
            _held[self.source] = model
        parts = self.batch.compute(_held[self.source])
        return {key: value for _, records in parts for key, value in records.items()}


def on_cluster(access: LoadOptions, cluster: Cluster) -> LoadOptions:
    """How to open a model that is planned here, for the device and memory that the workers have."""
    if access.device not in ("auto", "cpu", "cuda"):
        raise InputError(f"on Ray the device must be auto, cpu or cuda, got {access.device!r}")
    if access.device == "cuda" and not cluster.has_gpus:
        raise InputError("the Ray cluster has no GPU")
    if access.device == "cpu" or not cluster.has_gpus:
        return replace(access, device="cpu", free_elsewhere=cluster.memory)
    [(_, _, free)] = cluster.run({"probe": iter([_free_on_gpu])}, Needs(gpu=True, most=1))
    if isinstance(free, Exception):
        raise free
    return replace(access, device="cuda", free_elsewhere=free)


def needs(works: list[Work]) -> Needs:
    """What a worker must have, to hold any one of these models."""
    sources = [next(each.source for each in work.outcomes if each) for work in works]
    weights = max(
        work.parameters * (4 if arithmetic(source.precision) == "float32" else 2)
        for work, source in zip(works, sources, strict=True)
    )
    batches = sum(work.count for work in works)
    return Needs(sources[0].device == "cuda", weights + _WORKING_BYTES, batches)


def _free_on_gpu() -> float:
    from lmchoice.backends.huggingface import hardware

    return hardware.free_bytes(hardware.choose_device("cuda"))
