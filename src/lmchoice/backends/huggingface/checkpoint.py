"""What a model's name stands for: a base model's files, and perhaps an adapter's on top."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from lmchoice.backends.huggingface import hardware, quantisation
from lmchoice.backends.huggingface.adapters import SavedAdapter
from lmchoice.backends.huggingface.repository import ADAPTER_CONFIG, Repository, first_line, quiet
from lmchoice.errors import ModelError, keyword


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
        self._auto_class = _auto_class(name, self.config) if causal else transformers.AutoModel
        with self.base.explaining("quantisation settings"):
            self.quantisation = quantisation.Quantisation.of(self.config)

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
        files = self._named if own else self.base
        # If mistral-common is installed, transformers prefers its tokenizer, which has no template.
        how = {"mistral_format": False}
        tokenizer = files.read(transformers.AutoTokenizer, "tokenizer", how)
        if _has_wrong_mistral_regex(tokenizer):
            how["fix_mistral_regex"] = True
            tokenizer = files.read(transformers.AutoTokenizer, "tokenizer", how)
        # Without its files, transformers builds a tokenizer that has only special tokens.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise ModelError(f"{self.name} has no tokenizer files")
        if not tokenizer.chat_template and self.config.get_text_config() is not self.config:
            with files.explaining("chat template"):  # a multimodal model's may be its processor's
                saved = files.read_json("chat_template.json") or {}
                tokenizer.chat_template = saved.get("chat_template")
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
            return self._auto_class.from_config(
                type(self.config).from_dict(self.config.to_dict()),
                trust_remote_code=self.base.trust_remote_code,
                attn_implementation="eager",
            )

    def precision_that_fits(
        self, device: torch.device, free: float | None = None, settled: str | None = None
    ) -> str:
        """The best precision with room on `device`; or else the smallest, over several GPUs.

        Args:
            device: Where the weights go.
            free: The bytes that it has, if it is on another machine.
            settled: The only precision to consider.
        """
        own = self.quantisation.precisions(device) if self.quantisation else ()
        precisions = (settled,) if settled else own or ("float32", "bfloat16")
        plain, packed = self._size
        room = free or hardware.free_bytes(device)
        if not free and hardware.needed_bytes(plain, precisions[-1], packed) > room:
            room, precisions = max(room, hardware.free_in_all(device)), precisions[-1:]
        return hardware.choose_precision(self.name, plain, room, precisions, packed)

    @cached_property
    def _size(self) -> tuple[int, float]:
        """How many parameters take a precision's width; and the bytes of the others."""
        count, packed = self.quantisation.packed(self.skeleton) if self.quantisation else (0, 0.0)
        return self.skeleton.num_parameters() - count, packed

    def read_network(self, precision: str, device: torch.device, download_to: Path | None) -> Any:
        base, dtype, (plain, packed) = self.base, hardware.dtype_of(precision), self._size
        self._check_declared_quantisation()
        with base.explaining("weights"):
            cache = None if download_to is None or base.weight_files(None) else download_to
            loaded: Any = self._auto_class.from_pretrained(
                base.location,
                revision=base.commit,
                trust_remote_code=base.trust_remote_code,
                config=self._config_to_load(dtype),
                dtype=dtype,
                **hardware.placement(device, hardware.needed_bytes(plain, precision, packed)),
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
        self._check_placed(network, dtype)
        if self._auto_class is transformers.AutoModelForImageTextToText:
            self._check_takes_text_alone(network)
        if self.adapter:
            self.adapter.apply(network, self.vocabulary_size)
        # Sampling must follow only what is asked: no hidden top-k or repetition penalty.
        network.generation_config = transformers.GenerationConfig()
        return network.eval().requires_grad_(False)

    def _config_to_load(self, dtype: torch.dtype) -> Any:
        """None for the checkpoint's own."""
        return self.quantisation and self.quantisation.to_load(self.config, dtype)

    def _check_takes_text_alone(self, network: Any) -> None:
        tokens = torch.zeros(1, 2, dtype=torch.long, device=network.device)
        try:
            with torch.no_grad(), quiet():
                _ = network(input_ids=tokens).logits
        except Exception as error:  # such a model fails on its missing image in any way
            raise ModelError(
                f"{self.name} cannot answer a prompt with no image: {first_line(error)}"
            ) from error

    def _check_placed(self, network: Any, dtype: torch.dtype) -> None:
        """A result must not record a precision or a device that transformers has changed."""
        if any(weight.is_meta for weight in network.parameters()):
            raise ModelError(f"not enough memory for {self.name} on all of the GPUs together")
        if self.quantisation and network.get_input_embeddings().weight.dtype != dtype:
            used = str(network.get_input_embeddings().weight.dtype).removeprefix("torch.")
            raise ModelError(
                f"{self.name} is quantised with {self.quantisation}, which runs only in {used} "
                f"here: give that as {keyword('precision')}"
            )

    def read_encoder(self) -> Any:
        """The network without a head, for embeddings."""
        self._check_declared_quantisation()
        with self.base.explaining("weights"):
            loaded: Any = transformers.AutoModel.from_pretrained(
                self.location,
                revision=self.commit,
                trust_remote_code=self.base.trust_remote_code,
                config=self._config_to_load(torch.float32),
                use_kernels=False,
                output_loading_info=True,
            )
            network, report = loaded
            self._check_loaded_quantisation(network, report, None)
        return network

    def _check_declared_quantisation(self) -> None:
        with self.base.explaining("quantisation settings"):
            modelopt = self.base.read_json("hf_quant_config.json")
            trusted = self.base.trust_remote_code
            quantisation.check_declared(self.base.name, self.config, modelopt, trusted)

    def _check_loaded_quantisation(self, network: Any, report: Any, cache: Path | None) -> None:
        files, unused = self.base.weight_files(cache), report["unexpected_keys"]
        is_declared = self.quantisation is not None
        quantisation.check_loaded(self.base.name, network, unused, files, is_declared=is_declared)


def plain_attention(network: Any) -> str:
    """The fastest implementation that takes any mask and leaves out nothing of the model."""
    capped = getattr(network.config.get_text_config(), "attn_logit_softcapping", None)
    return "sdpa" if network._supports_sdpa and not capped else "eager"


def end_tokens_in(configs: list[Any]) -> set[int]:
    named = (getattr(config, "eos_token_id", None) for config in configs)
    return {i for ids in named for i in ([ids] if isinstance(ids, int) else ids or ())}


def _has_wrong_mistral_regex(tokenizer: Any) -> bool:
    """transformers marks one that it suspects. Its cure would harm any but Mistral's own."""
    core = getattr(tokenizer, "backend_tokenizer", None)
    is_suspect = getattr(core, "fix_mistral_regex", None) is False
    return is_suspect and "[INST]" in tokenizer.get_added_vocab()


def _auto_class(name: str, config: Any) -> Any:
    """The one that gives a causal language model. A multimodal model is then given text alone."""
    kind = config.model_type
    if getattr(config, "is_encoder_decoder", False):
        raise ModelError(
            f"{name} is an encoder-decoder model ({kind}); only causal models can be scored"
        )
    own_code = getattr(config, "auto_map", {})
    if not any(each.endswith("ForMaskedLM") for each in config.architectures or ()):
        for auto in transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText:
            if auto.__name__ in own_code or type(config) in auto._model_mapping:
                return auto
    raise ModelError(f"{name} ({kind}) is not a causal language model")
