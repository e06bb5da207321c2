"""Running a network that belongs to someone else, and handing it back as it was."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

import torch
import transformers
from accelerate.utils import has_offloaded_params
from torch import nn
from torch.distributed.tensor import DTensor

from lmchoice.backends.huggingface import adapters, linear
from lmchoice.backends.huggingface.checkpoint import plain_attention
from lmchoice.errors import InputError, ModelError

_TENSOR_REGISTRIES = ("_parameters", "_buffers", "_non_persistent_buffers_set")
_LARGEST_COPIED = 2**16  # elements; a larger buffer holds weights or a mask
_PLAIN_OUTPUTS = {
    "return_dict": True,
    "output_attentions": False,
    "output_hidden_states": False,
    "output_router_logits": False,
}
# Two threads must not each take the other's changes for the network's own state.
_LOCK = threading.RLock()


def unwrap(model: nn.Module) -> Any:
    """The transformers model inside the wrappers of torch and PEFT, if it can be run alone."""
    network: Any = model
    while True:
        kind = type(network)
        for config in getattr(network, "peft_config", {}).values():
            adapters.check_kind(f"this {type(model).__name__}", vars(config))
        if isinstance(network, transformers.PreTrainedModel):
            break
        if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
            network = network.module
        elif "_orig_mod" in network._modules:  # torch.compile
            network = network._orig_mod
        elif _is_from(kind, "peft"):
            network = network._modules.get("base_model") or network.model
        else:
            _check_whole(network)
            raise InputError(
                f"a live model is a transformers or PEFT model, not a {kind.__name__}: pass the "
                "one inside it"
            )
    if network.config.is_encoder_decoder or not network.can_generate():
        raise ModelError(
            f"{kind.__name__} is not a causal language model: load it with AutoModelForCausalLM"
        )
    _check_whole(network)
    return network


def execution_device(network: Any) -> torch.device:
    """Where inputs go. Weights that accelerate has offloaded are elsewhere until they are run."""
    first = next(
        module
        for module in network.modules()
        if any(map(torch.is_tensor, module._parameters.values()))
    )
    if has_offloaded_params(first):
        return torch.device(first._hf_hook.execution_device)
    return torch.device(network.device)


def attention_to_use(network: Any) -> str:
    """Fast kernels ignore a tree's mask, so they give way. The user's own function stays."""
    current = str(network.config.get_text_config()._attn_implementation)
    stock = current in ("sdpa", "eager", "flex_attention") or "flash" in current or "|" in current
    return plain_attention(network) if stock and network._can_set_attn_implementation() else current


@contextmanager
def borrowed(network: Any, device: torch.device) -> Iterator[None]:
    """Within the block the network is set up as one that lmchoice loads. No weight is written."""
    with _LOCK, ExitStack() as stack:
        modules = list(network.modules())
        stack.enter_context(_restoring(modules))
        devices = [] if device.type == "cpu" else [device]
        stack.enter_context(torch.random.fork_rng(devices, device_type=device.type))
        # Not inference mode: a tensor that a hook or a cache kept would break a backward pass.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        if "torch._dynamo" in sys.modules:  # or each new shape would be compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        _set_up(network, modules, device)
        yield


def _set_up(network: Any, modules: list[nn.Module], device: torch.device) -> None:
    for module in modules:
        attributes = vars(module)
        attributes["training"] = False  # not `eval()`, which some layers take to merge weights
        for name, buffer in module._buffers.items():  # rotary layers write to theirs
            if buffer is not None and buffer.numel() <= _LARGEST_COPIED:
                module._buffers[name] = buffer.clone()
        if "_original_forward" in attributes:  # accelerate has wrapped it in autocast
            attributes["forward"] = attributes["_original_forward"]
    for config in _configs(modules):
        for name, value in _PLAIN_OUTPUTS.items():
            if getattr(config, name, value) != value:
                setattr(config, name, value)
    network.generation_config = transformers.GenerationConfig()
    if network.device != device:  # transformers takes the first parameter's for the model's
        first = torch.empty(0, dtype=network.dtype, device=device)
        network.register_parameter("lmchoice_device", nn.Parameter(first, requires_grad=False))
    network.config.get_text_config()._attn_implementation = attention_to_use(network)
    linear.use_onednn(modules)


@contextmanager
def _restoring(modules: list[nn.Module]) -> Iterator[None]:
    """Undo every change to the attributes of the modules and their configs, whoever makes it."""
    states = [vars(owner) for owner in (*modules, *_configs(modules))]
    states += [vars(module)[name] for module in modules for name in _TENSOR_REGISTRIES]
    saved = list(map(copy, states))
    try:
        yield
    finally:
        for state, before in zip(states, saved, strict=True):
            state.clear()
            state.update(before)


def _configs(modules: list[nn.Module]) -> list[Any]:
    pending, configs = [vars(module).get("config") for module in modules], {}
    while pending:
        config = pending.pop()
        if id(config) not in configs and isinstance(config, transformers.PreTrainedConfig):
            configs[id(config)] = config
            pending += [getattr(config, name, None) for name in config.sub_configs]
    return list(configs.values())


def _check_whole(network: nn.Module) -> None:
    """Refuse a model that a call could not run alone, or would alter."""
    for module in network.modules():
        attributes = vars(module)
        weights = module._parameters.values()
        if "_is_fsdp_managed_module" in attributes or any(
            isinstance(weight, DTensor) or hasattr(weight, "ds_id") for weight in weights
        ):
            raise ModelError(
                "this model's weights are sharded over processes (FSDP, ZeRO-3 or tensor "
                "parallelism): save a checkpoint or an adapter, and load that by name"
            )
        if attributes.get("merged_adapters") and attributes.get("_disable_adapters"):
            raise ModelError(
                "this model's adapter is both merged and disabled, so running it would change its "
                "weights: call unmerge_adapter() first"
            )


def _is_from(kind: type, package: str) -> bool:
    return any(base.__module__.startswith(f"{package}.") for base in kind.__mro__)
