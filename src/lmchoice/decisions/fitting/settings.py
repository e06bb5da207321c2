"""What to fit, and how hard to work at it. Nothing here loads the sampler."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Self

from lmchoice.decisions.catalogue import choice_models
from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.errors import InputError, keyword

METHOD = 1  # part of every key; raise it when the same inputs would give other results

MAX_DRAWS = 100_000
MAX_NUMBERS = 20_000_000  # in one fit's draws; retries and copies take that towards 2 GB


@dataclass(frozen=True)
class Sampler:
    """`tune` and `draws` are for each chain. A fit that fails its checks gets `retries` more.

    `rough` relaxes those checks to suit short chains, whose R-hat is noisy.
    """

    chains: int = 4
    tune: int = 400
    draws: int = 1000
    accept: float = 0.85
    depth: int = 10
    retries: int = 2
    seed: int = 0
    rough: bool = False

    def __post_init__(self) -> None:
        for name in "chains", "tune", "draws", "seed":
            if not isinstance(value := getattr(self, name), Integral):
                raise InputError(f"{keyword(name)} takes a whole number, got {value!r}")
            object.__setattr__(self, name, int(value))  # NumPy's integers are not JSON
        if self.chains < 2 or self.tune < 20 or self.draws < 20:
            raise InputError("sampling needs at least 2 chains, 20 tuning steps and 20 draws")
        if self.chains * max(self.tune, self.draws) > MAX_DRAWS:
            raise InputError(f"the limit is {MAX_DRAWS:,} draws or tuning steps over all chains")
        if not 0 < self.accept < 1:
            raise InputError(f"the target acceptance must lie between 0 and 1, got {self.accept}")
        if self.seed < 0:
            raise InputError(f"the seed must be 0 or more, got {self.seed}")

    def key_fields(self) -> dict[str, object]:
        """These names are part of the stored format."""
        names = "chains", "tune", "draws", "accept", "depth", "retries", "seed", "rough"
        return {name: getattr(self, name) for name in names}

    def stricter(self) -> Self:
        """Smaller steps, deeper trees, and half as many draws again."""
        most = MAX_DRAWS // self.chains
        return replace(
            self,
            tune=min(self.tune * 3 // 2, most),
            draws=min(self.draws * 3 // 2, most),
            accept=1 - (1 - self.accept) / 3,
            depth=self.depth + 1,
            retries=self.retries - 1,
        )

    def for_refits(self) -> Self:
        """A quarter of the draws: refits are many, and feed averages more than tails."""
        return replace(self, chains=2, draws=max(20, self.chains * self.draws // 8), rough=True)


@dataclass(frozen=True)
class Plan:
    """The fits and extras of one analysis. Every extra but `calibrate` costs further fits.

    `priors` maps alpha, omega or kappa to the mean and sd of its logarithm. `hierarchical` names
    the models to fit across conditions too. `design` maps the names of predictors to one value
    for each condition; without it they are temperature and the conditions' factors.
    """

    choice_models: tuple[str | ChoiceModel, ...] = ("m_01",)
    priors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    sampler: Sampler = Sampler()
    calibrate: bool = True
    hierarchical: tuple[str, ...] = ()
    design: Mapping[str, Sequence[float]] | None = None
    compare: bool = False
    folds: int = 10  # the most refits in one comparison, for each model
    sensitivity: bool = False
    price: str | None = None

    def __post_init__(self) -> None:
        for name, prior in self.priors.items():
            if not (isinstance(prior, Sized) and len(prior) == 2):
                raise InputError(
                    f"the prior on {name} is the mean and sd of its log; got {prior!r}"
                )
        if not self.models:
            raise InputError("name at least one choice model")
        names = [model.name for model in self.models]
        if stray := [name for name in self.hierarchical if name not in names]:
            raise InputError(f"the hierarchical model {stray[0]!r} is not among the choice models")
        if self.design is not None and not self.hierarchical:
            raise InputError("a design matrix is for the hierarchical model: ask for that too")
        if self.folds < 2:
            raise InputError(f"a comparison needs at least 2 folds, got {self.folds}")

    @property
    def models(self) -> list[ChoiceModel]:
        return choice_models(self.choice_models, self.priors, self.price)
