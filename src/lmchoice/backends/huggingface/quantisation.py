"""Refusing quantised weights that would be loaded as if they were plain.

Where transformers has no quantiser for a checkpoint, it casts the stored codes to floats and drops
their scales. The network then runs, and is another model.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.quantizers.auto import AutoHfQuantizer

from lmchoice.errors import ModelError

_WEIGHT_SCALE = re.compile(
    r"(?:weight_)?(?:scales?(?:_inv|_2)?|global_scale|zero_point)|scale_weight|pre_quant_scale"
    r"|q?zeros|biases|absmax|SCB"
)
_PLAIN_TYPES = {"F64", "F32", "F16", "BF16", "float64", "float32", "float16", "bfloat16"}


def check_declared(name: str, config: Any, modelopt: Any) -> None:
    """Before any weights are fetched. `modelopt` is what hf_quant_config.json holds, or None."""
    declared = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
    if isinstance(declared, dict):
        if not AutoHfQuantizer.supports_quant_method(declared):
            raise _refusal(name, f"its config names the method {declared['quant_method']!r}")
    elif declared is None and modelopt is not None:
        algorithm = modelopt.get("quantization", modelopt).get("quant_algo", "unnamed")
        if algorithm is not None:  # None: only the cache of keys and values is quantised
            raise _refusal(name, f"hf_quant_config.json gives ModelOpt's method {algorithm!r}")


def check_loaded(name: str, network: Any, unused: Iterable[str], files: Iterable[Path]) -> None:
    """`unused` are the tensors in the weights' `files` that `network` had no place for."""
    modules = dict(network.named_modules())
    for key in sorted(unused):
        module, _, tensor = key.rpartition(".")
        module = module.removesuffix(".weight")
        # A checkpoint may also hold parts that are never run, such as a vision tower.
        is_run = module in modules or module.partition(".")[2] in modules
        if is_run and _WEIGHT_SCALE.fullmatch(tensor):
            raise _refusal(name, f"the scale {key} would be dropped")
    if getattr(network, "hf_quantizer", None) is not None:
        return
    parameters = dict(network.named_parameters())
    for file in files:
        for key, stored in _stored_types(file):
            if stored not in _PLAIN_TYPES and (key.endswith(".weight") or key in parameters):
                raise _refusal(name, f"{key} is stored as {stored}")


def _stored_types(file: Path) -> Iterator[tuple[str, str]]:
    """Each tensor's name and type, without reading its values."""
    if file.suffix == ".safetensors":
        with safe_open(file, "pt") as tensors:
            yield from ((key, tensors.get_slice(key).get_dtype()) for key in tensors.keys())  # noqa: SIM118
    else:
        for key, tensor in torch.load(file, map_location="meta", weights_only=True).items():
            yield key, str(tensor.dtype).removeprefix("torch.")


def _refusal(name: str, cause: str) -> ModelError:
    return ModelError(
        f"{name} is quantised in a way that transformers cannot undo ({cause}), so its "
        "probabilities would be wrong. Use the unquantised checkpoint, or serve this one with "
        "vLLM and ask it as vllm:NAME"
    )
