"""Quantised checkpoints: how each is loaded, sized and recorded, and which are refused.

Where transformers has no quantiser for a checkpoint, it casts the stored codes to floats and drops
their scales. The network then runs, and is another model.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.quantizers.auto import AutoHfQuantizer

from lmchoice.backends.access import arithmetic
from lmchoice.errors import ModelError, keyword

_WEIGHT_SCALE = re.compile(
    r"(?:weight_)?(?:scales?(?:_inv|_2)?|global_scale|zero_point)|scale_weight|pre_quant_scale"
    r"|q?zeros|biases|absmax|SCB"
)
_PLAIN_TYPES = {"F64", "F32", "F16", "BF16", "float64", "float32", "float16", "bfloat16"}
# Left packed, these run kernels from the hub, or are expanded during the first pass.
_EXPANDED = frozenset({"compressed-tensors", "fp8", "metal", "mxfp4"})
_FETCH_KERNELS = frozenset({"eetq", "fbgemm_fp8", "nvfp4"})  # and cannot be expanded
_HALF_ON_CUDA = frozenset({"awq", "gptq"})  # their kernels work in float16
_PACKED = _HALF_ON_CUDA | {"bitsandbytes"}
_BITS_FOR_SCALES = 0.5  # for each weight: a float32 for every 64


@dataclass(frozen=True)
class Quantisation:
    """What a config declares. `bits` is a stored weight's width, where one holds for all."""

    method: str
    bits: int | None
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, config: Any) -> "Quantisation | None":
        if (declared := _declared(config)) is None:
            return None
        settings = declared if isinstance(declared, dict) else declared.to_dict()
        method, bits = settings.get("quant_method"), settings.get("bits")
        if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
            method, bits = "bitsandbytes", 4 if settings.get("load_in_4bit") else 8
        method = str(getattr(method, "value", method)).lower()
        return cls(method, bits if isinstance(bits, int) else None, settings)

    def __str__(self) -> str:
        return f"{self.method}-{self.bits}bit" if self.bits else self.method

    def precisions(self, device: torch.device) -> tuple[str, ...]:
        """Those that it must be run in; none if any will do."""
        return ("float16",) if device.type == "cuda" and self.method in _HALF_ON_CUDA else ()

    def packed(self, skeleton: Any) -> tuple[int, float]:
        """How many parameters stay packed in memory, and the bytes that they take."""
        if self.method not in _PACKED or self.bits is None:
            return 0, 0.0
        skipped = [
            *(self.settings.get("modules_to_not_convert") or ()),
            *(self.settings.get("llm_int8_skip_modules") or ()),
        ]
        count = sum(
            layer.weight.numel()
            for name, layer in skeleton.get_decoder().named_modules()
            if isinstance(layer, torch.nn.Linear) and not any(part in name for part in skipped)
        )
        return count, count * (self.bits + _BITS_FOR_SCALES) / 8

    def to_load(self, config: Any, dtype: torch.dtype) -> Any:
        """A copy of `config`, under which all arithmetic is in `dtype` and no kernel is fetched."""
        settings = dict(self.settings)
        if self.method in _EXPANDED:
            settings["dequantize"] = True
        elif (self.method, self.bits) == ("bitsandbytes", 4):
            settings["bnb_4bit_compute_dtype"] = str(dtype).removeprefix("torch.")
        config = deepcopy(config)
        config.quantization_config = settings
        return config


def recorded(precision: str, config: Any) -> str:
    """`precision` as a result gives it: with the method, if the weights were quantised."""
    quantised = Quantisation.of(config)
    return f"{arithmetic(precision)}+{quantised}" if quantised else precision


def _declared(config: Any) -> Any:
    return getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )


def check_declared(name: str, config: Any, modelopt: Any, trust_remote_code: bool) -> None:
    """Before any weights are fetched. `modelopt` is what hf_quant_config.json holds, or None."""
    declared = _declared(config)
    if isinstance(declared, dict):
        method = declared.get("quant_method")
        if not AutoHfQuantizer.supports_quant_method(declared):
            raise _refusal(name, f"its config names the method {method!r}")
        if method in _FETCH_KERNELS and not trust_remote_code:
            raise ModelError(
                f"{name} is quantised with {method}, which runs kernels that are fetched from the "
                f"hub. Allow that with {keyword('trust_remote_code')}, or serve it with vLLM"
            )
    elif declared is None and modelopt is not None:
        algorithm = modelopt.get("quantization", modelopt).get("quant_algo", "unnamed")
        if algorithm is not None:  # None: only the cache of keys and values is quantised
            raise _refusal(name, f"hf_quant_config.json gives ModelOpt's method {algorithm!r}")


def check_loaded(
    name: str, network: Any, unused: Iterable[str], files: Iterable[Path], *, is_declared: bool
) -> None:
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
    types = {key: stored for file in files for key, stored in _stored_types(file)}
    parts = (key.rpartition(".") for key in types if is_declared)  # its weights were expanded
    scaled = {module for module, _, tensor in parts if "scale" in tensor}
    parameters = dict(network.named_parameters())
    for key, stored in types.items():
        is_code = stored not in _PLAIN_TYPES and (key.endswith(".weight") or key in parameters)
        if is_code and key.rpartition(".")[0] not in scaled:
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
