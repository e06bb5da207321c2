"""How to reach a model, and how much may be asked of it."""

from dataclasses import dataclass, field

from lmchoice.answers.replies import RequestBudget
from lmchoice.errors import InputError

SERVICES = ("openai", "anthropic", "ollama", "vllm", "llamacpp", "systemone")


def service_of(name: str) -> str | None:
    prefix, colon, _ = name.partition(":")
    return prefix if colon and prefix in SERVICES else None


def arithmetic(precision: str) -> str:
    """The floating-point type in a precision such as float16+awq-4bit."""
    return precision.partition("+")[0]


@dataclass(frozen=True)
class LoadOptions:
    """The first four concern local models, and the rest served ones."""

    revision: str | None = None
    device: str = "auto"
    precision: str = "auto"
    trust_remote_code: bool = False
    base_url: str | None = None  # named by the user, so it may be sent the user's key
    file_url: str | None = None  # named by a study file, so it may not
    concurrency: int = 8
    timeout: float = 120.0
    meter: RequestBudget = field(default_factory=RequestBudget)
    free_elsewhere: float | None = None  # bytes, if a local model is to run on another machine

    def __post_init__(self) -> None:
        if not 1 <= self.concurrency <= 512:
            raise InputError(f"concurrency must be from 1 to 512, got {self.concurrency}")
        if not 0 < self.timeout <= 86_400:
            raise InputError(f"the time-out must be above 0 and at most a day, got {self.timeout}")
