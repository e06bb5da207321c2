"""Finding a checkpoint, and reading its files with errors that name the cause."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
import xxhash
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.utils.hub import cached_file

from lmchoice.backends.huggingface import quantisation
from lmchoice.errors import LmchoiceError, ModelError

_FINGERPRINTED = {".safetensors", ".bin", ".json", ".model", ".txt", ".jinja", ".py"}


class Checkpoint:
    """A folder, or one commit of a hub repository. Only `read_network` fetches weights."""

    def __init__(
        self, name: str, revision: str | None, trust_remote_code: bool, *, causal: bool = True
    ) -> None:
        self.name = name
        self._trust = trust_remote_code
        folder = Path(name).expanduser()
        if folder.is_dir() and name:
            if revision is not None:
                raise ModelError(f"{name} is a folder, so it has no revision {revision!r}")
            if not (folder / "config.json").is_file():
                raise ModelError(f"{name} is not a model folder: it has no config.json")
            self.location, self.commit = str(folder.resolve()), None
        else:
            self.location, self.commit = name, _resolve_commit(name, revision)
        self.config = self.read(transformers.AutoConfig, "configuration")
        if causal:
            _check_causal(name, self.config)

    @cached_property
    def revision(self) -> str:
        """The hub commit, or a hash of every byte of the folder's model files."""
        if self.commit is not None:
            return self.commit
        digest = xxhash.xxh3_128()
        with self._explaining("files"):
            for path in sorted(Path(self.location).iterdir()):
                if path.suffix in _FINGERPRINTED and path.is_file():
                    digest.update(os.fsencode(f"{path.name}\0{path.stat().st_size}\0"))
                    with path.open("rb") as file:
                        while block := file.read(1 << 20):
                            digest.update(block)
        return f"xxh3:{digest.hexdigest()}"

    def read_tokenizer(self) -> Any:
        tokenizer = self.read(transformers.AutoTokenizer, "tokenizer")
        # Without its files, transformers builds a tokenizer that has only special tokens.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise ModelError(f"{self.name} has no tokenizer files")
        return tokenizer

    def read_json(self, file: str) -> Any:
        """None if the checkpoint has no such file."""
        with self._explaining(file):
            found = cached_file(
                self.location,
                file,
                revision=self.commit,
                _raise_exceptions_for_missing_entries=False,
            )
            return json.loads(Path(found).read_bytes()) if found else None

    def read_end_tokens(self) -> set[int]:
        """The end tokens that the generation config and the model's config name."""
        configs = [self.config, self.config.get_text_config()]
        if self.read_json("generation_config.json") is not None:
            configs.append(self.read(transformers.GenerationConfig, "generation config"))
        named = (getattr(config, "eos_token_id", None) for config in configs)
        return {i for ids in named for i in ([ids] if isinstance(ids, int) else ids or ())}

    @cached_property
    def skeleton(self) -> Any:
        """The network without storage, to learn its size before anything is downloaded."""
        with self._explaining("architecture"), torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(
                type(self.config).from_dict(self.config.to_dict()),
                trust_remote_code=self._trust,
                attn_implementation="eager",
            )

    def read_network(self, precision: str, device: torch.device, download_to: Path | None) -> Any:
        # Named outright, because a config can ask for an attention kernel from the hub.
        capped = getattr(self.config.get_text_config(), "attn_logit_softcapping", None)
        fused = self.skeleton._supports_sdpa and not capped
        self._check_declared_quantisation()
        with self._explaining("weights"):
            cache = None if download_to is None or self._weight_files(None) else download_to
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                self.location,
                revision=self.commit,
                trust_remote_code=self._trust,
                dtype=getattr(torch, precision),
                device_map=None if device.type == "cpu" else device,
                attn_implementation="sdpa" if fused else "eager",
                use_kernels=False,  # or, on a GPU, code is fetched from the hub and run
                output_loading_info=True,
                cache_dir=cache,
            )
            network, report = loaded
            self._check_loaded_quantisation(network, report, cache)
        if missing := sorted(report["missing_keys"]):
            raise ModelError(
                f"{self.name} lacks {len(missing)} of a causal language model's weights "
                f"({missing[0]}, for one), which would be left random"
            )
        # Sampling must follow only what is asked: no hidden top-k or repetition penalty.
        network.generation_config = transformers.GenerationConfig()
        return network.eval().requires_grad_(False)

    def read_encoder(self) -> Any:
        """The network without a head, for embeddings."""
        self._check_declared_quantisation()
        with self._explaining("weights"):
            loaded: Any = transformers.AutoModel.from_pretrained(
                self.location,
                revision=self.commit,
                trust_remote_code=self._trust,
                use_kernels=False,
                output_loading_info=True,
            )
            network, report = loaded
            self._check_loaded_quantisation(network, report, None)
        return network

    def _check_declared_quantisation(self) -> None:
        with self._explaining("quantisation settings"):
            modelopt = self.read_json("hf_quant_config.json")
            quantisation.check_declared(self.name, self.config, modelopt)

    def _check_loaded_quantisation(self, network: Any, report: Any, cache: Path | None) -> None:
        files = self._weight_files(cache)
        quantisation.check_loaded(self.name, network, report["unexpected_keys"], files)

    def _weight_files(self, cache: Path | None) -> list[Path]:
        """Those that transformers would read, or none unless all are in the folder or `cache`."""

        def present(file: str) -> Path | None:
            if self.commit is None:
                return path if (path := Path(self.location, file)).is_file() else None
            cached = try_to_load_from_cache(self.location, file, cache, revision=self.commit)
            return Path(cached) if isinstance(cached, str) else None

        for file in "model.safetensors", "pytorch_model.bin":
            if whole := present(file):
                return [whole]
            if index := present(f"{file}.index.json"):
                names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                shards = list(filter(None, map(present, names)))
                return shards if len(shards) == len(names) else []
        return []

    def read(self, reader: Any, what: str) -> Any:
        with self._explaining(what):
            return reader.from_pretrained(
                self.location, revision=self.commit, trust_remote_code=self._trust
            )

    @contextmanager
    def _explaining(self, what: str) -> Iterator[None]:
        """transformers raises many types for a bad checkpoint; all are the user's to fix."""
        try:
            with quiet():
                yield
        except LmchoiceError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error) and not self._trust:
                raise ModelError(
                    f"{self.name} needs its own Python code to run. Read that code, then allow it "
                    "with --trust-remote-code (trust_remote_code=True in Python)"
                ) from error
            raise ModelError(
                f"cannot read the {what} of {self.name}: {first_line(error)}"
            ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back transformers' warnings. Those that bear on a result are errors or notes here."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def _resolve_commit(name: str, revision: str | None) -> str:
    """The commit that `revision` names now, so that every file comes from the same one."""
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"{name} is gated: accept its terms at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise ModelError(f"{name} has no revision {revision!r}") from error
    except hub_errors.HFValidationError as error:
        raise ModelError(f"model {name!r} not found: it is not a folder or a hub id") from error
    except hub_errors.RepositoryNotFoundError as error:
        raise ModelError(
            f"model {name!r} not found: it is not a folder, and the hub has no such model "
            "(a private one needs HF_TOKEN)"
        ) from error
    except hub_errors.RemoteEntryNotFoundError as error:
        raise ModelError(f"{name} is not a transformers model: it has no config.json") from error
    except OSError as error:
        raise ModelError(
            f"model {name!r} not found: it is not a folder or in the cache, and the hub did not "
            f"supply it ({first_line(error.__cause__ or error)}). A gated model needs HF_TOKEN"
        ) from error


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
