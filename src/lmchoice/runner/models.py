"""A model's one identity within a run, and its one label."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from lmchoice.answers.contract import Backend, Source
from lmchoice.backends.access import service_of


@dataclass(frozen=True)
class ModelRef:
    """Two are the same model if all but their labels are equal."""

    name: str
    revision: str | None = None
    base_url: str | None = None
    embeds: bool = False
    serial: int = 0  # tells apart models that the user has loaded
    loaded: Backend | None = field(default=None, compare=False, repr=False)
    label: str = field(default="", compare=False)  # in tables and failures; unique after `labelled`

    def __post_init__(self) -> None:
        if not self.label:
            label = f"{self.name}@{self.revision}" if self.revision else self.name
            object.__setattr__(self, "label", label)

    @classmethod
    def of(cls, model: Backend) -> "ModelRef":
        """For a model that the user has loaded, and that the run must leave as it is."""
        return cls(model.source.model, serial=id(model), loaded=model)

    @property
    def is_served(self) -> bool:
        return service_of(self.name) is not None


def labelled(refs: Iterable[ModelRef]) -> dict[ModelRef, ModelRef]:
    """Each distinct model, with a label that no other has: by its address, or else by a number."""
    distinct = list(dict.fromkeys(refs))
    uses, seen, found = Counter(ref.label for ref in distinct), Counter[str](), {}
    for ref in distinct:
        address = ref.loaded.source.endpoint if ref.loaded else ref.base_url
        label = f"{ref.label} at {address}" if uses[ref.label] > 1 and address else ref.label
        seen[label] += 1
        found[ref] = replace(ref, label=label if seen[label] == 1 else f"{label} ({seen[label]})")
    return found


def changed_model(label: str, sources: Iterable[Source]) -> str:
    """A caution if a server gave more than one name for the model that answered. Else empty."""
    names = sorted({source.revision for source in sources if source.endpoint} - {""})
    if len(names) < 2:
        return ""
    return (
        f"{label} was not one model: its server answered as {' and as '.join(names)}. Figures over "
        "its rows mix them. For one alone, name its version, and use a new folder."
    )
