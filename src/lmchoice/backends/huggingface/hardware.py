"""Which device and precision a model gets, and how much memory is free there."""

from pathlib import Path
from typing import Any

import psutil
import torch

from lmchoice.backends.access import arithmetic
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


def choose_precision(
    name: str, parameters: int, free: float, precisions: tuple[str, ...], packed: float = 0.0
) -> str:
    """The first of `precisions` in which `parameters`, and `packed` more bytes, fit in `free`."""
    for precision in precisions:
        if (needed := needed_bytes(parameters, precision, packed)) <= free:
            return precision
    raise ModelError(
        f"not enough memory for {name}: it needs about {needed / 1e9:.1f} GB in {precision}, "
        f"and {free / 1e9:.1f} GB is free (name a precision to try anyway)"
    )


def needed_bytes(parameters: int, precision: str, packed: float) -> float:
    return parameters * dtype_of(precision).itemsize + packed + _WORKING_BYTES


def dtype_of(precision: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, arithmetic(precision))
    return dtype


def room_on_gpus(device: torch.device) -> dict[int, int]:
    """The bytes of weights that each GPU has room for. Only plain `cuda` may span them."""
    count = torch.cuda.device_count() if device == torch.device("cuda") else 0
    free = {n: free_bytes(torch.device("cuda", n)) for n in range(count if count > 1 else 0)}
    return {n: int(each - _WORKING_BYTES) for n, each in free.items() if each > _WORKING_BYTES}


def free_in_all(device: torch.device) -> float:
    """As if the GPUs that `device` may span were one."""
    return sum(room_on_gpus(device).values()) + _WORKING_BYTES


def placement(device: torch.device, needed: float) -> dict[str, Any]:
    """Arguments of `from_pretrained`. Layers are spread only if one GPU lacks `needed` bytes."""
    if device.type == "cpu":
        return {}
    if needed <= free_bytes(device) or not (room := room_on_gpus(device)):
        return {"device_map": device}
    return {"device_map": "balanced", "max_memory": room}


def is_spread(network: Any) -> bool:
    return len({weight.device for weight in network.parameters()}) > 1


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
