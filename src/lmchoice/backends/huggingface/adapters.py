"""PEFT adapters: which kinds can be scored, and applying a saved one to its base model."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from lmchoice.backends.huggingface.repository import ADAPTER_CONFIG, CONFIG, Repository
from lmchoice.errors import ModelError

# These live wholly in the layers that they replace, so the network inside the PEFT wrapper is the
# adapted model. The others add tokens, or depend on the whole sequence or on further inputs.
KINDS = frozenset({
    "ADALORA", "BOFT", "FOURIERFT", "HRA", "IA3", "LN_TUNING", "LOHA", "LOKR", "LORA", "MISS",
    "OFT", "RANDLORA", "TRAINABLE_TOKENS", "VBLORA", "VERA",
})  # fmt: skip


def check_kind(name: str, config: Mapping[str, Any]) -> None:
    """`config` holds the fields of a `PeftConfig`."""
    kind, task = (getattr(v, "value", v) for v in map(config.get, ("peft_type", "task_type")))
    if config.get("alora_invocation_tokens"):
        kind = "activated LoRA"
    if not isinstance(kind, str) or kind not in KINDS:
        raise ModelError(
            f"{name} has an adapter of the kind {kind}, which lmchoice cannot score. It takes "
            f"those that only change a layer's weights: {', '.join(sorted(KINDS))}"
        )
    if task not in (None, "CAUSAL_LM"):
        raise ModelError(f"{name} has an adapter for {task}, not for a causal language model")


class SavedAdapter:
    """An adapter's files, and those of the model that it goes on."""

    def __init__(self, files: Repository, config: Any) -> None:
        if not isinstance(config, dict):
            raise ModelError(f"the {ADAPTER_CONFIG} of {files.name} holds no settings")
        check_kind(files.name, config)
        self._files = files
        self.notes: tuple[str, ...] = ()
        with files.explaining("weights"):
            is_whole = files.commit is None and files.fetch(CONFIG) and files.weight_files(None)
        if is_whole:  # as transformers reads such a folder
            self.base = files
            self.notes = (
                "This folder holds a model and an adapter, which is applied to it. If the adapter "
                f"is already merged into that model, remove {ADAPTER_CONFIG}.",
            )
        else:
            self.base = _named_base(files, config)

    @classmethod
    def find(cls, files: Repository) -> "SavedAdapter | None":
        return cls(files, files.read_json(ADAPTER_CONFIG)) if files.has_adapter else None

    def embedding_rows(self, skeleton: Any) -> int | None:
        """How many tokens the input embeddings have, if they were saved with the adapter."""
        layer = skeleton.get_input_embeddings()
        name = next(name for name, module in skeleton.named_modules() if module is layer)
        inner = ("", ".base_layer", ".token_adapter.base_layer")
        keys = {f"base_model.model.{name}{part}.weight" for part in inner}
        with self._files.explaining("adapter's weights"):
            if self._weights.suffix == ".bin":
                saved = torch.load(self._weights, map_location="meta", weights_only=True)
                return next((len(saved[key]) for key in keys & saved.keys()), None)
            with safe_open(self._weights, "pt") as tensors:
                present = keys.intersection(tensors.keys())
                return next((tensors.get_slice(key).get_shape()[0] for key in present), None)

    def apply(self, network: Any, vocabulary_size: int) -> None:
        """In place, and unmerged: in half precision a merge rounds much of an adapter away."""
        with self._files.explaining("adapter"):
            from peft import PeftModel

            size = network.config.get_text_config().vocab_size
            if vocabulary_size != size:
                network.resize_token_embeddings(vocabulary_size, mean_resizing=False)
                # So that a row which the adapter does not fill is an error, and is not random.
                network.get_output_embeddings().weight.data[size:] = torch.nan
            folder = self._weights.parent
            how: Any = {"torch_device": str(network.device), "strict_adapter_check": "ignore"}
            model = PeftModel.from_pretrained(network, folder, **how)
            report = model.load_adapter(folder, model.active_adapter, **how)
        # PEFT's own check would refuse the second copy that it saves of retrained embeddings.
        unused = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
        for keys, problem in (report.missing_keys, "lacks"), (unused, "has no place for"):
            if keys:
                raise ModelError(f"the adapter {self._files.name} {problem} the weight {keys[0]}")
        if vocabulary_size > size and network.get_output_embeddings().weight.isnan().any():
            raise ModelError(f"{self._files.name} adds tokens, but has no output weights for them")

    @cached_property
    def _weights(self) -> Path:
        fetched = map(self._files.fetch, ("adapter_model.safetensors", "adapter_model.bin"))
        if (path := next(filter(None, fetched), None)) is None:
            raise ModelError(f"{self._files.name} has no adapter_model.safetensors")
        return path


def _named_base(files: Repository, config: Mapping[str, Any]) -> Repository:
    name = config.get("base_model_name_or_path")
    if not (name and isinstance(name, str)):
        raise ModelError(
            f"the adapter {files.name} names no base model: give its hub id or folder as "
            f"base_model_name_or_path in {ADAPTER_CONFIG}"
        )
    try:
        base = Repository(name, config.get("revision"), files.trust_remote_code)
    except ModelError as error:
        raise ModelError(f"the adapter {files.name} needs its base model, but {error}") from error
    if base.has_adapter:
        raise ModelError(
            f"the base model of the adapter {files.name}, {name}, has an adapter itself: apply "
            "both in Python, and load the live model"
        )
    return base
