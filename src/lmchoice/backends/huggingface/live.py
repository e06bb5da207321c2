"""A model that the caller holds, and may be training between one question and the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import transformers

from lmchoice.answers.contract import Source
from lmchoice.backends.huggingface import block_attention, borrowing, fingerprint, quantisation
from lmchoice.backends.huggingface.checkpoint import end_tokens_in
from lmchoice.backends.huggingface.local import LocalModel
from lmchoice.backends.huggingface.passes import forward
from lmchoice.backends.huggingface.repository import first_line
from lmchoice.errors import InputError, ModelError

_TRIED = ("tree_logits", "_trial", "_slot", "attends_in_blocks")  # hold for one set of weights


class LiveModel(LocalModel):
    """It describes the network as it was at the last `refresh`, which begins every job."""

    is_live = True

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
            given = "" if tokenizer is None else f", not a {type(tokenizer).__name__}"
            raise InputError(
                f"a live model needs its transformers tokenizer{given}: "
                "lmchoice.load(network, tokenizer=tokenizer)"
            )
        self._model, self._their_tokenizer = model, tokenizer
        self._planned_for: object = None
        self._tried_for: object = None
        self.refresh()

    def __reduce__(self) -> Any:
        raise InputError(
            f"{self.name} is a live model, which cannot go to Ray or another process: save it, "
            "and name its folder"
        )

    @property
    def source(self) -> Source:
        return self._source

    @property
    def network(self) -> Any:
        return self._network

    @property
    def precision(self) -> str:
        return str(self.network.dtype).removeprefix("torch.")

    @property
    def parameters(self) -> int:
        return self._parameters

    def refresh(self) -> None:
        """Look at the network and the tokenizer as they are now. This reads every weight."""
        self._network = network = borrowing.unwrap(self._model)
        self.name = network.name_or_path or type(network).__name__
        self.device = borrowing.execution_device(network)
        self._parameters = sum(weight.numel() for weight in network.parameters())
        weights = fingerprint.of_network(network)
        text = self._refresh_text()
        attention = borrowing.attention_to_use(network)
        # What attached code does cannot be read from it, so its effect on a trial text stands in.
        code = fingerprint.attached_code(network)
        effect = self._trial_logits() if code else None
        revision = f"xxh3:{fingerprint.digest(weights, text, attention, code, effect)}"
        precision = quantisation.recorded(self.precision, network.config)
        self._source = Source(self.name, "transformers", revision, precision, self.device.type)
        tried_for = revision, [weight.device for weight in network.parameters()]
        if tried_for != self._tried_for:
            for name in _TRIED:
                vars(self).pop(name, None)
            self.load()
            self._tried_for = tried_for

    def _refresh_text(self) -> object:
        """Copy the tokenizer if it has changed: using theirs would reset its truncation."""
        config = self.network.config
        text_config = config.get_text_config()
        ends = end_tokens_in([config, text_config, self.network.generation_config])
        text = fingerprint.of_tokenizer(self._their_tokenizer), ends
        planned_for = text, fingerprint.digest(text_config.to_dict()), self.device
        if planned_for != self._planned_for:
            self._adopt(config, text_config.vocab_size, deepcopy(self._their_tokenizer), ends)
            self._planned_for = planned_for
        return text

    def _trial_logits(self) -> Any:
        tokens = self._trial_tokens()
        with self.running():
            return forward(self.network, [tokens], keep=len(tokens), use_cache=False).logits

    def load(self, download_to: Path | None = None) -> None:
        try:
            _ = self.tree_logits
        except RuntimeError as error:
            raise ModelError(f"{self.name} cannot be run as it is: {first_line(error)}") from error

    def unload(self) -> None:
        """Nothing is freed, as the weights are the caller's."""

    @contextmanager
    def _forward_only(self) -> Iterator[None]:
        with borrowing.borrowed(self.network, self.device):
            if vars(self).get("attends_in_blocks"):
                block_attention.install(self.network)
            yield
