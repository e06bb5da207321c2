"""Hashes of all that decides a live model's answers, which are the same in every process."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
import transformers
import xxhash
from accelerate.utils import has_offloaded_params
from torch import Tensor, nn

from lmchoice.errors import ModelError

_CHUNK = 2**26  # bytes that are brought from a device at a time
# Saving, training and generating change these, and none bears on the logits.
_IDLE_SETTINGS = frozenset({
    "_name_or_path", "architectures", "dtype", "gradient_checkpointing", "neftune_noise_alpha",
    "output_attentions", "output_hidden_states", "output_router_logits", "return_dict", "training",
    "transformers_version", "use_cache",
})  # fmt: skip
_ADAPTER_SWITCHES = ("_active_adapter", "_disable_adapters")
_FORWARDS = ("forward", "_old_forward", "_original_forward")  # the others are accelerate's
_LIBRARIES = ("accelerate", "kernels", "peft", "torch", "transformers")


def digest(*values: object) -> str:
    """Of tensors and plain data, however nested. Any other object counts only as its type."""
    state = xxhash.xxh3_128()
    for part in _encoded(values):
        state.update(part)
    return state.hexdigest()


def of_network(network: Any) -> str:
    """Every byte of its tensors, its layers' own settings (such as LoRA's scale) and its config."""
    hashed: dict[int, str] = {}  # a tied weight is read once

    def of_parameter(module: Any, name: str) -> str:
        parameter = module._parameters[name]
        if parameter.is_meta and has_offloaded_params(module):
            return digest(module._hf_hook.weights_map[name])
        if id(parameter) not in hashed:
            hashed[id(parameter)] = digest(parameter)
        return hashed[id(parameter)]

    layers = []
    for path, module in network.named_modules(remove_duplicate=False):
        if "_orig_mod" not in module._modules:  # torch.compile's wrapper
            state: dict[str, Any] = {}
            module._save_to_state_dict(state, "", keep_vars=True)  # with any quantiser's scales
            state |= module._buffers
            for name, value in state.items():
                if module._parameters.get(name) is not None:
                    state[name] = of_parameter(module, name)
                elif isinstance(value, Tensor) and value.is_meta and has_offloaded_params(module):
                    state[name] = module._hf_hook.weights_map[name]
            place = path.replace("._orig_mod", "")
            layers.append((place, type(module).__name__, state, _settings(module)))
    return digest(layers, _without_idle(network.config.to_dict()))


def of_tokenizer(tokenizer: Any) -> str:
    if tokenizer.is_fast:
        # Before this key come padding and truncation, which every call of a tokenizer sets anew.
        rules = tokenizer.backend_tokenizer.to_str().partition('"added_tokens"')[2]
    else:
        rules = json.dumps(sorted(tokenizer.get_vocab().items()))
        rules += repr((tokenizer.added_tokens_decoder, tokenizer("A b, 12.\n")["input_ids"]))
    roles = tokenizer.special_tokens_map, sorted(tokenizer.all_special_ids)
    return digest(rules, roles, tokenizer.chat_template)


def attached_code(network: nn.Module) -> list[tuple[str, str]]:
    """(Module, function) for each forward hook and `forward` method that is not a library's."""
    shared = nn.modules.module
    everywhere = shared._global_forward_pre_hooks | shared._global_forward_hooks
    functions = [("", hook) for hook in everywhere.values()]
    for path, module in network.named_modules():
        hooks = module._forward_pre_hooks | module._forward_hooks
        functions += [(path, hook) for hook in hooks.values()]
        forwards = type(module).forward, *filter(None, map(vars(module).get, _FORWARDS))
        functions += [(path, forward) for forward in forwards]
    named = {
        (path.replace("._orig_mod", ""), name) for path, f in functions for name in _origins(f)
    }
    return sorted(pair for pair in named if pair[1].partition(".")[0] not in _LIBRARIES)


def _origins(function: Any) -> Iterator[str]:
    """Where it and all that it wraps were written, whatever names `functools.wraps` gave them."""
    while function is not None:
        while isinstance(function, partial):
            function = function.func
        if hasattr(function, "__globals__"):
            yield f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"
        else:
            yield f"{type(function).__module__}.{type(function).__qualname__}"
        function = getattr(function, "__wrapped__", None)


def _settings(module: nn.Module) -> dict[str, object]:
    if isinstance(module, transformers.PreTrainedModel):  # its own are in its config
        return {}
    return {
        name: value
        for name, value in vars(module).items()
        if (name[0] != "_" or name in _ADAPTER_SWITCHES)
        and name not in _IDLE_SETTINGS
        and isinstance(value, Tensor | str | int | float | list | tuple | set | dict)
    }


def _without_idle(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _without_idle(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in _IDLE_SETTINGS
    }


def _encoded(value: Any) -> Iterator[Any]:
    """Buffers of bytes, from which the value could be told from any other."""
    if value is None or isinstance(value, int | float | torch.dtype):
        yield f"{value!r};".encode()
    elif isinstance(value, str):
        yield f"{len(value)}'{value}".encode(errors="surrogatepass")
    elif isinstance(value, Tensor):
        yield from _encoded_tensor(value)
    elif isinstance(value, list | tuple):
        yield b"["
        for item in value:
            yield from _encoded(item)
        yield b"]"
    elif isinstance(value, dict):
        yield from _encoded(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, set):
        yield from _encoded(sorted(value, key=str))
    else:
        yield f"<{type(value).__name__}>".encode()


def _encoded_tensor(tensor: Any) -> Iterator[Any]:
    if tensor.is_meta:
        raise ModelError("this model has weights on the meta device, which hold no values")
    if hasattr(tensor, "__tensor_flatten__"):  # made of other tensors, as torchao's are
        yield from _encoded([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]])
        return
    tensor = tensor.detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    yield f"{tensor.dtype}{tuple(tensor.shape)}".encode()
    if tensor.numel():
        values = tensor.as_subclass(Tensor).contiguous().view(-1)
        for chunk in values.view(torch.uint8).split(_CHUNK):
            yield chunk.cpu().numpy()
