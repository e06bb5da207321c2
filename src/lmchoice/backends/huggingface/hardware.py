"""Which device and precision a model gets, and how much memory is free there."""

from pathlib import Path

import psutil
import torch

from lmchoice.errors import InputError, ModelError

PRECISIONS = ("float32", "bfloat16", "float16")
_WORKING_BYTES = 1.5e9
_MOST_FOR_REPLIES = 2**32


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.device_count(), "mps": torch.mps.device_count(), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in available.items() if count))
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise InputError(f"device must be auto, cpu, cuda, cuda:N or mps, got {name!r}")
    if int(index or 0) >= available[kind]:
        raise InputError(f"device {name} is not available on this machine")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def choose_precision(name: str, parameters: int, free: float, precisions: tuple[str, ...]) -> str:
    """The first of `precisions` in which the model fits in `free` bytes."""
    for precision in precisions:
        needed = parameters * getattr(torch, precision).itemsize + _WORKING_BYTES
        if needed <= free:
            return precision
    raise ModelError(
        f"not enough memory for {name}: it needs about {needed / 1e9:.1f} GB in {precision}, "
        f"and {free / 1e9:.1f} GB is free (name a precision to try anyway)"
    )


def release(device: torch.device) -> None:
    """Hand back memory that torch holds for reuse."""
    if device.type != "cpu":
        getattr(torch, device.type).empty_cache()


def free_bytes(device: torch.device) -> float:
    release(device)
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    if device.type == "mps":
        return min(free, torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    return min(free, _container_limit() - psutil.Process().memory_info().rss)


def for_replies(device: torch.device) -> int:
    """What a CPU can spare for the keys and values of replies. In halves, so it seldom varies."""
    size = _MOST_FOR_REPLIES if device.type == "cpu" else 0
    free = free_bytes(device) if size else 0
    while size > max(free, 0) / 2:
        size //= 2
    return size


def working_bytes(device: torch.device) -> int:
    """What a CUDA device could give this process now, counting what torch holds for reuse."""
    held = torch.cuda.memory_stats_as_nested_dict(device)
    reusable = held["reserved_bytes"]["all"]["current"] - held["allocated_bytes"]["all"]["current"]
    return int(torch.cuda.mem_get_info(device)[0] + reusable)


def _container_limit() -> float:
    """In a container the host's free memory says nothing of when this process is killed."""
    for name in "memory.max", "memory/memory.limit_in_bytes":
        path = Path("/sys/fs/cgroup", name)
        if path.is_file() and (limit := path.read_text().strip()).isdecimal():
            return int(limit)
    return float("inf")
