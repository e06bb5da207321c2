"""What a model's name stands for: a base model's files, and perhaps an adapter's on top."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING

from lmchoice.backends.huggingface import quantisation
from lmchoice.backends.huggingface.adapters import SavedAdapter
from lmchoice.backends.huggingface.repository import ADAPTER_CONFIG, Repository
from lmchoice.errors import ModelError


class Checkpoint:
    """Only `read_network` and `read_encoder` fetch the base model's weights."""

    def __init__(
        self, name: str, revision: str | None, trust_remote_code: bool, *, causal: bool = True
    ) -> None:
        self.name = name
        self._named = named = Repository(name, revision, trust_remote_code)
        self.location, self.commit = named.location, named.commit
        self.adapter = SavedAdapter.find(named)
        if self.adapter and not causal:
            raise ModelError(f"{name} has an {ADAPTER_CONFIG}: to embed, merge the adapter first")
        self.base = self.adapter.base if self.adapter else named
        self.config = self.base.read(transformers.AutoConfig, "configuration")
        if causal:
            _check_causal(name, self.config)

    @property
    def revision(self) -> str:
        """That of the files that were named. An adapter's is followed by its base model's."""
        own = self._named.revision
        return f"{own}+{self.base.revision}" if self.adapter else own

    @cached_property
    def vocabulary_size(self) -> int:
        """An adapter that was trained with added tokens brings embeddings of another size."""
        saved = self.adapter.embedding_rows(self.skeleton) if self.adapter else None
        return saved or int(self.config.get_text_config().vocab_size)

    def read_tokenizer(self) -> Any:
        own = self.adapter and self._named.fetch("tokenizer_config.json")
        tokenizer = (self._named if own else self.base).read(
            transformers.AutoTokenizer, "tokenizer"
        )
        # Without its files, transformers builds a tokenizer that has only special tokens.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise ModelError(f"{self.name} has no tokenizer files")
        return tokenizer

    def read_end_tokens(self) -> set[int]:
        """The end tokens that the generation config and the model's config name."""
        configs = [self.config, self.config.get_text_config()]
        for files in {self.base, self._named}:
            if files.read_json("generation_config.json") is not None:
                configs.append(files.read(transformers.GenerationConfig, "generation config"))
        return end_tokens_in(configs)

    @cached_property
    def skeleton(self) -> Any:
        """The network without storage, to learn its size before anything is downloaded."""
        with self.base.explaining("architecture"), torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(
                type(self.config).from_dict(self.config.to_dict()),
                trust_remote_code=self.base.trust_remote_code,
                attn_implementation="eager",
            )

    def read_network(self, precision: str, device: torch.device, download_to: Path | None) -> Any:
        base = self.base
        self._check_declared_quantisation()
        with base.explaining("weights"):
            cache = None if download_to is None or base.weight_files(None) else download_to
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                base.location,
                revision=base.commit,
                trust_remote_code=base.trust_remote_code,
                dtype=getattr(torch, precision),
                device_map=None if device.type == "cpu" else device,
                # Named outright, because a config can ask for an attention kernel from the hub.
                attn_implementation=plain_attention(self.skeleton),
                use_kernels=False,  # or, on a GPU, code is fetched from the hub and run
                output_loading_info=True,
                cache_dir=cache,
                # transformers would apply a folder's adapter itself, and not say what it lacks.
                adapter_kwargs={"subfolder": ADAPTER_CONFIG}
                if base is self._named and self.adapter
                else None,
            )
            network, report = loaded
            self._check_loaded_quantisation(network, report, cache)
        if missing := sorted(report["missing_keys"]):
            raise ModelError(
                f"{base.name} lacks {len(missing)} of a causal language model's weights "
                f"({missing[0]}, for one), which would be left random"
            )
        if self.adapter:
            self.adapter.apply(network, self.vocabulary_size)
        # Sampling must follow only what is asked: no hidden top-k or repetition penalty.
        network.generation_config = transformers.GenerationConfig()
        return network.eval().requires_grad_(False)

    def read_encoder(self) -> Any:
        """The network without a head, for embeddings."""
        self._check_declared_quantisation()
        with self.base.explaining("weights"):
            loaded: Any = transformers.AutoModel.from_pretrained(
                self.location,
                revision=self.commit,
                trust_remote_code=self.base.trust_remote_code,
                use_kernels=False,
                output_loading_info=True,
            )
            network, report = loaded
            self._check_loaded_quantisation(network, report, None)
        return network

    def _check_declared_quantisation(self) -> None:
        with self.base.explaining("quantisation settings"):
            modelopt = self.base.read_json("hf_quant_config.json")
            quantisation.check_declared(self.base.name, self.config, modelopt)

    def _check_loaded_quantisation(self, network: Any, report: Any, cache: Path | None) -> None:
        files = self.base.weight_files(cache)
        quantisation.check_loaded(self.base.name, network, report["unexpected_keys"], files)


def plain_attention(network: Any) -> str:
    """The fastest implementation that takes any mask and leaves out nothing of the model."""
    capped = getattr(network.config.get_text_config(), "attn_logit_softcapping", None)
    return "sdpa" if network._supports_sdpa and not capped else "eager"


def end_tokens_in(configs: list[Any]) -> set[int]:
    named = (getattr(config, "eos_token_id", None) for config in configs)
    return {i for ids in named for i in ([ids] if isinstance(ids, int) else ids or ())}


def _check_causal(name: str, config: Any) -> None:
    kind = config.model_type
    if getattr(config, "is_encoder_decoder", False):
        raise ModelError(
            f"{name} is an encoder-decoder model ({kind}); only causal models can be scored"
        )
    own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    masked = any(each.endswith("ForMaskedLM") for each in config.architectures or ())
    if masked or not (own_code or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING):
        raise ModelError(f"{name} ({kind}) is not a causal language model")
