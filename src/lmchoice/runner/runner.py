"""Computing a study's missing cells, one model at a time or on a cluster."""

import gc
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import cast

from lmchoice.answers.contract import Backend
from lmchoice.answers.replies import Cost, RequestBudget
from lmchoice.backends.access import LoadOptions, service_of
from lmchoice.backends.opening import open_model
from lmchoice.cluster import Cluster
from lmchoice.errors import InputError, LmchoiceError, ModelError, StorageError, keyword
from lmchoice.runner import remote
from lmchoice.runner.cells import Cell, Outcome
from lmchoice.runner.models import ModelRef
from lmchoice.runner.progress import Progress
from lmchoice.runner.work import Work
from lmchoice.store.folder import RunFolder
from lmchoice.store.records import key_of

_KEPT_OPEN = 4  # tokenizers held between planning and computing; more are opened again


@dataclass(frozen=True)
class RunOptions:
    """How this machine runs a study. None of it can be set by a study file."""

    access: LoadOptions = field(default_factory=LoadOptions)
    free_weights: bool = False
    quiet: bool = False
    verbose: bool = False  # an unexpected error is shown with its traceback
    cluster: Cluster | None = None
    all_or_nothing: bool = False  # an error ends the run, and so does a cap that is too small


class Runner:
    def __init__(self, folder: RunFolder, precision: str, options: RunOptions) -> None:
        self.folder = folder
        self.failures: dict[str, str] = {}  # the cause, by the model's label
        self.errors: list[Exception] = []
        self.has_bought = False  # whether a server's answer has been stored
        self._meters: dict[str, RequestBudget] = {}  # of the served models that the user loaded
        self.options = options
        self.progress = Progress(options.quiet)
        self.works: list[Work] = []  # as last planned
        self._precision = precision
        self._services: set[str | None] = set()
        self._opened: dict[ModelRef, Backend] = {}
        self._remote = options.cluster and remote.on_cluster(options.access, options.cluster)

    def run(self, cells: Sequence[Cell]) -> list[Outcome | None]:
        """Each cell's outcome, or None where its model failed. Other models go on.

        `cells` may make each cell when it is asked for: only a window of them is held at a time.
        """
        works = self._planned(cells)
        self.admit(self._costs(works))
        unfinished = [work for work in works if work.count]
        spread = [work for work in unfinished if self._is_remote(work.ref)]
        for ref in (work.ref for work in unfinished if self.options.cluster):
            if ref.loaded and not ref.is_served:
                self.progress.say(f"{ref.label} is already loaded, so it runs here and not on Ray.")
        with self.progress.tracking(sum(work.size for work in unfinished)):
            if self.options.cluster and spread:
                with self.progress.part("Ray", sum(work.size for work in spread)):
                    self._spread(spread, self.options.cluster)
                    if spread := list(filter(self._go_free, spread)):
                        self._spread(spread, self.options.cluster)
            for work in (work for work in unfinished if not self._is_remote(work.ref)):
                with self.isolating(work.ref), self.progress.part(work.ref.label, work.size):
                    self._compute(work)

        outcomes = _outcomes(works, len(cells))
        if not any(outcomes):
            raise self.nothing_ran()
        return outcomes

    def expect(self, refs: Iterable[ModelRef]) -> None:
        """Name a study's models before any is opened, if they come in more than one stage."""
        self._services |= {service_of(ref.name) for ref in refs} - {None}
        if self.options.access.base_url and len(self._services) != 1:
            raise InputError(
                f"{keyword('base_url')} suits a study with one kind of served model; otherwise "
                "give each its address in the study file or the environment"
            )

    def check(self, cells: Sequence[Cell]) -> tuple[dict[str, Cost], list[Outcome | None]]:
        """Plan cells without computing them, so that what cannot work fails now.

        Gives what each model would cost, if it is served or may sample free replies; and the
        outcomes that are already stored.
        """
        works = self._planned(cells)
        costs, outcomes = self._costs(works), _outcomes(works, len(cells))
        for work in (work for work in works if work.count):
            with self.isolating(work.ref):
                if work.go_free(self.open(work.ref)):  # whether it will is not known yet
                    cost = replace(work.cost, estimated_requests=work.cost.requests)
                    costs[work.ref.label] = costs.get(work.ref.label, Cost()) + cost
        return costs, outcomes

    def admit(self, costs: dict[str, Cost]) -> None:
        """The last gate before spending: a large job with no cap is refused."""
        planned: dict[int, tuple[RequestBudget, Cost]] = {}
        for label, cost in costs.items():
            meter = self._meters.get(label, self.options.access.meter)
            planned[id(meter)] = meter, planned.get(id(meter), (meter, Cost()))[1] + cost
        for meter, cost in planned.values():
            meter.check_unasked(cost.first_requests)
            if self.options.all_or_nothing:
                meter.check_room(cost.first_requests - cost.estimated_requests)

    def nothing_ran(self) -> ModelError:
        is_kept = self.has_bought and self.folder.is_on_disk
        kept = "\nWhat has arrived is kept, and the same command resumes." if is_kept else ""
        return ModelError("no model could be run:\n" + "\n".join(self.failures.values()) + kept)

    def open(self, ref: ModelRef) -> Backend:
        """The model without its weights."""
        if ref.loaded is not None:
            if ref.loaded.meter:
                self._meters[ref.label] = ref.loaded.meter
            return ref.loaded
        if (model := self._opened.get(ref)) is None:
            access = self._remote if self._remote and self._is_remote(ref) else self.options.access
            access = replace(access, revision=ref.revision, file_url=ref.base_url)
            if ref.is_served or (self._remote and ref.embeds):
                access = replace(access, device="auto")
            if not ref.is_served:
                access = replace(access, precision=self._precision, base_url=None)
            model = open_model(ref.name, access, embeds=ref.embeds)
            # Free memory varies, and a resumed run must not change precision with it.
            if (key := _precision_key(model)) and key in self.folder.records:
                model.resume_in(self.folder.records[key])  # type: ignore[attr-defined]
            if len(self._opened) < _KEPT_OPEN:
                self._opened[ref] = model
        return model

    def _is_remote(self, ref: ModelRef) -> bool:
        """Served models stay here, with their keys and their cap. Embedding is too brief."""
        return bool(self.options.cluster) and not (ref.is_served or ref.embeds or ref.loaded)

    def _planned(self, cells: Sequence[Cell]) -> list[Work]:
        """All models are planned first, so that a gated one or an overlong prompt shows at once."""
        works: dict[ModelRef, Work] = {}
        for place, cell in enumerate(cells):
            if cell.model not in works:
                works[cell.model] = Work(cell.model, cells, self.folder)
            works[cell.model].places.append(place)
        if works:
            self.expect(works)
        for work in (work for work in works.values() if work.ref.label not in self.failures):
            with self.isolating(work.ref):
                self._check_digest(model := self.open(work.ref))
                work.plan(model)
                if not work.count:
                    work.go_free(model)
        self.works = list(works.values())
        return self.works

    def _check_digest(self, model: Backend) -> None:
        """A served reply's key has the model's name, which can be given to another model."""
        for key, digest in _digest_record(model).items():
            if key in self.folder.records and (before := self.folder.records[key]) != digest:
                raise ModelError(
                    f"{model.source.model} is not the model that this folder's replies are from: "
                    f"its digest was {before[:12]}, and is now {digest[:12]}. Use a new folder"
                )

    def _go_free(self, work: Work) -> bool:
        """Whether there is more to compute, now that the direct results are in."""
        if work.ref.label not in self.failures:
            with self.isolating(work.ref):
                if work.go_free(self.open(work.ref)):
                    self.admit(self._costs([work]))
                    self.progress.extend(work.size)
                    return True
        return False

    def _costs(self, works: list[Work]) -> dict[str, Cost]:
        costs: dict[str, Cost] = {}
        for work in (work for work in works if work.outcomes):
            cost = work.cost if work.ref.is_served else work.cost.local
            if work.ref.is_served or cost.local_replies:
                costs[work.ref.label] = costs.get(work.ref.label, Cost()) + cost
        return costs

    def _compute(self, work: Work) -> None:
        model = self.open(work.ref)
        with ExitStack() as stack:
            scratch = (
                stack.enter_context(self.folder.scratch()) if self.options.free_weights else None
            )
            chosen = _digest_record(model)
            if work.ref.loaded is None:  # the user's own model stays as it is
                stack.callback(model.unload)
                chosen |= self._announce(model)
            model.load(scratch)
            self.progress.restart_clock()
            self._store_batches(work, model, chosen)
            if self._go_free(work):
                self._store_batches(work, model, chosen)

    def _store_batches(self, work: Work, model: Backend, chosen: dict[str, str]) -> None:
        narrowed = work.narrowed(model)
        for batch in work.batches(model):
            for share, records in batch.compute(narrowed):
                self.folder.records.put(records | chosen)
                self.has_bought |= work.ref.is_served
                self.progress.advance(share * work.parameters * batch.tokens)

    def _spread(self, works: list[Work], cluster: Cluster) -> None:
        chosen: dict[ModelRef, dict[str, str]] = {}
        parameters = {work.ref: work.parameters for work in works}

        def jobs(work: Work) -> Iterator[remote.RemoteBatch]:
            with self.isolating(work.ref):
                model = self.open(work.ref)
                chosen[work.ref] = self._announce(model)
                for batch in work.batches(model):
                    yield remote.RemoteBatch.of(batch, model, self.options.access.trust_remote_code)

        self.progress.restart_clock()
        queues = {work.ref: jobs(work) for work in works}
        for ref, job, result in cluster.run(queues, remote.needs(works)):
            with self.isolating(ref):
                if isinstance(result, Exception):
                    raise result
                self.folder.records.put(result | chosen[ref])
                self.progress.advance(parameters[ref] * cast(remote.RemoteBatch, job).batch.tokens)

    def _announce(self, model: Backend) -> dict[str, str]:
        """Say that a local model is being loaded. Gives the record of what `auto` chose for it."""
        if (key := _precision_key(model)) is None:
            return {}
        self.progress.say(f"{model.source.model}: loading in {model.source.precision}")
        return {key: model.source.precision} if self._precision == "auto" else {}

    @contextmanager
    def isolating(self, ref: ModelRef) -> Iterator[None]:
        """An error in the block is that model's failure, and the run goes on."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            if self.options.all_or_nothing:
                raise
            cause = str(error) if isinstance(error, LmchoiceError) else repr(error)
            self.failures[ref.label] = cause if ref.label in cause else f"{ref.label}: {cause}"
            self.progress.say(f"failed: {self.failures[ref.label]}")
            if self.options.verbose and not isinstance(error, LmchoiceError):
                traceback.print_exception(error)
            traceback.clear_frames(error.__traceback__)
            self.errors.append(error)
        if ref.label in self.failures:
            gc.collect()  # the traceback held the weights until now


def _outcomes(works: list[Work], count: int) -> list[Outcome | None]:
    finished = {place: outcome for work in works for place, outcome in work.finished()}
    return [finished.get(place) for place in range(count)]


def _digest_record(model: Backend) -> dict[str, str]:
    if not (digest := getattr(model, "digest", "")):
        return {}
    return {key_of("digest", [model.source.model, model.source.endpoint]): digest}


def _precision_key(model: Backend) -> str | None:
    """Only a local model has a precision to choose."""
    identity = getattr(model, "identity", None)
    return None if identity is None else key_of("precision", identity)
