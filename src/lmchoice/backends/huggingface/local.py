"""A transformers network in this process, as the exact method and the sampler see it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import torch

from lmchoice.answers.contract import (
    Capabilities,
    Generation,
    Needed,
    Rendered,
    Sampler,
    SamplingModel,
    Session,
    Source,
    Tokens,
)
from lmchoice.answers.decoding import Decoding
from lmchoice.answers.free.writing import Draft, Script, write
from lmchoice.answers.plan import room_for_reply
from lmchoice.answers.question import Prompt
from lmchoice.answers.replies import Reply, Request
from lmchoice.answers.tree import TokenTree
from lmchoice.backends.control_tokens import render_as_text
from lmchoice.backends.huggingface import block_attention, hardware, selection
from lmchoice.backends.huggingface.codec import Codec, chat_template
from lmchoice.backends.huggingface.generation import Generator
from lmchoice.backends.huggingface.passes import Block, Budget, Pass, plain_pass
from lmchoice.backends.huggingface.repository import first_line, quiet
from lmchoice.backends.huggingface.tree_cache import Layers, one_slot
from lmchoice.backends.huggingface.tree_pass import tree_pass
from lmchoice.backends.huggingface.tree_sampler import TreeSampler
from lmchoice.backends.vocabulary import Vocabulary
from lmchoice.errors import InputError, ModelError

Step = TypeVar("Step")

_CONTEXT_FIELDS = ("max_position_embeddings", "max_seq_len", "context_length", "seq_length")
_CONTEXT_IF_UNSTATED = 131_072
_TRIAL_TEXT = "Some words that make up a short and quite plain trial, by Jove."


class LocalModel(ABC):
    """What a checkpoint and a live model have in common. They differ in whose the network is."""

    capabilities = Capabilities()
    meter = None
    is_live = False

    name: str
    device: torch.device
    _notes: tuple[str, ...] = ()  # on the model itself, for every result

    def __repr__(self) -> str:
        return f"<lmchoice model {self.name} on {self.device}>"

    @property
    @abstractmethod
    def source(self) -> Source: ...

    @property
    @abstractmethod
    def network(self) -> Any:
        """The transformers model. Call it only within `running`."""

    @property
    def precision(self) -> str:
        return self.source.precision

    def _adopt(self, config: Any, size: int, tokenizer: Any, end_tokens: set[int]) -> None:
        """Take on what planning needs: the network has `size` tokens, and names `end_tokens`."""
        self.config = config.get_text_config()
        self.tokenizer = tokenizer
        self.codec = Codec(tokenizer)
        self._chat = chat_template(tokenizer)
        limits = (getattr(self.config, field, None) for field in _CONTEXT_FIELDS)
        self.context: int = next((n for n in limits if n and n > 0), _CONTEXT_IF_UNSTATED)
        self.vocabulary = Vocabulary(self.codec, size, end_tokens | self._turn_end_tokens())
        self.budget = Budget.for_device(self.device, size)

    @cached_property
    def tree_logits(self) -> Pass:
        """The fastest pass that is right for this network."""
        network = self.network
        with self.running():
            return self._trial.choose_pass(network, self.name)

    @cached_property
    def _trial(self) -> selection.Trial:
        return selection.Trial(self.network, self._trial_tokens())

    def _trial_tokens(self) -> list[int]:
        return [*dict.fromkeys(self.codec.encode_plain([_TRIAL_TEXT])[0]), *range(7)]

    @cached_property
    def _slot(self) -> Layers:
        with self.running():
            return one_slot(self.network)

    @cached_property
    def attends_in_blocks(self) -> bool:
        """Whether `BlockAttention` suits this network, and is right for it."""
        cache = selection.CACHES[self.tree_logits](self._slot, 0, in_blocks=True)
        with self.running():
            return block_attention.install(self.network) and self._trial.is_passed_by(
                cache, self.network
            )

    def render(self, prompt: Prompt) -> Rendered:
        return render_as_text(self, prompt, self._render)

    def control_tokens_in(self, text: str) -> dict[str, int]:
        return self.codec.control_tokens_in(text)

    def _render(self, prompt: Prompt) -> Rendered:
        notes: list[str] = []
        if self._chat is not None and not prompt.raw:
            text, notes = self._chat.render(prompt)
        elif prompt.needs_template:
            raise InputError(
                f"{self.name} has no chat template, so it takes no system message "
                "and no template arguments"
            )
        else:
            text = prompt.text
            if not prompt.raw:
                notes.append(
                    "This model has no chat template, so the prompt is continued as it is."
                )
        # Added after the template, which might trim it. A template writes its own BOS.
        text += "" if prompt.think else prompt.prefill
        raw = prompt.raw or self._chat is None
        tokens = self.codec.encode_prompt(text, add_special=raw)
        if not tokens or max(tokens) >= self.vocabulary.size:
            raise InputError(
                f"the prompt does not cut into tokens that {self.name} has weights for"
            )
        if raw and tokens[:2] == (self.tokenizer.bos_token_id,) * 2:
            notes.append("The prompt has two BOS tokens: the tokenizer adds one itself.")
        return Rendered(text, tokens, raw, (*self._notes, *notes))

    def logits(self, tree: TokenTree, needed: Needed) -> Iterator[Block]:
        if self.tree_logits in selection.CACHES and self.attends_in_blocks:
            return self._session(0)[1].logits(tree, needed)
        return self._logits(self.tree_logits, tree)

    def remembering(self) -> Session:
        if self.tree_logits not in selection.CACHES:
            return Session(self.logits)
        return self._session(self._fitted_budget().cache_bytes)[1]

    def _session(self, cache_bytes: int) -> tuple[Any, Session]:
        cache = selection.CACHES[self.tree_logits](self._slot, cache_bytes, self.attends_in_blocks)
        return cache, Session(lambda tree, _: self._logits(cache, tree), cache.capacity)

    def sampling(self) -> tuple[Sampler, Session]:
        if self.tree_logits is not tree_pass:
            return self._generating, self.remembering()
        budget = self._fitted_budget()
        cache, session = self._session(max(budget.cache_bytes, hardware.for_replies(self.device)))
        sampler = TreeSampler(self.network, self.vocabulary.end_tokens, budget, cache)

        def sample(jobs: Sequence[Generation]) -> Iterator[list[tuple[int, Tokens]]]:
            longest = max((len(job.prompt) - job.written + job.length for job in jobs), default=0)
            if longest > selection.longest_cacheable(self.network):
                return self._generating(jobs)
            return self._stepwise(sampler.run(jobs))

        return sample, session

    def markup(self, text: str) -> Tokens:
        tokens: list[int] = []
        names = self.control_tokens_in(text)
        for part in filter(None, re.split(f"({'|'.join(map(re.escape, names)) or '$^'})", text)):
            tokens += [names[part]] if part in names else self.vocabulary.spell([part])[0]
        return tuple(tokens)

    def _logits(self, run: Pass, tree: TokenTree) -> Iterator[Block]:
        """If a GPU's memory runs out, what remains is run again in batches of half the size."""
        if max(tree.depths) >= selection.longest_cacheable(self.network):
            run = plain_pass
        budget, wanted = self._fitted_budget(), list(tree.wanted)

        def blocks(budget: Budget) -> Iterator[Block]:
            while any(wanted):
                try:
                    for block in run(self.network, replace(tree, wanted=list(wanted)), budget):
                        for node in block[0]:
                            wanted[node] = False
                        yield block
                        del block
                except torch.OutOfMemoryError:
                    if budget.tokens == 1:
                        raise
                    budget = budget.halved()

        yield from self._stepwise(blocks(budget))

    def _fitted_budget(self) -> Budget:
        if self.device.type != "cuda":
            return self.budget
        return self.budget.within(hardware.working_bytes(self.device), self.vocabulary.size)

    def exact_for(self, decoding: Decoding) -> bool:
        return True

    def generate(
        self, prompt: Tokens, decoding: Decoding, length: int, *, count: int = 1, seed: int = 0
    ) -> list[Tokens]:
        length = min(length, self.context + 1 - len(prompt))  # the last token is never read
        if length < 1:
            return [()] * count
        seeds = np.random.default_rng(seed).integers(2**63, size=count).tolist()
        batches = self._generating([Generation(prompt, decoding, length, each) for each in seeds])
        return [tokens for _, tokens in sorted(pair for batch in batches for pair in batch)]

    def preview(self, request: Request) -> Rendered:
        rendered = self.render(request.prompt)
        room_for_reply(request, self.context + 1, rendered.tokens)
        return rendered

    def replies(self, requests: Sequence[Request]) -> Iterator[list[tuple[int, Reply]]]:
        scripts: dict[tuple[str, Decoding], Script] = {}
        drafts = []
        for request in requests:
            prompt, decoding = request.prompt, request.decoding
            if (script := scripts.get(key := (repr(prompt), decoding))) is None:
                script = scripts[key] = Script(
                    cast(SamplingModel, self), prompt, self.preview(request), decoding
                )
            budget = script.budget(request.think_budget)
            drafts.append(
                Draft(script, request.own_seed, budget, request.max_tokens, request.answer_tokens)
            )
        for places in filter(None, write(self.sampling()[0], drafts)):
            yield [(place, drafts[place].reply()) for place in places]

    def _generating(self, jobs: Sequence[Generation]) -> Iterator[list[tuple[int, Tokens]]]:
        run, ends = self.tree_logits, self.vocabulary.end_tokens
        generator = Generator(
            self.network, ends, self._fitted_budget(), run is not plain_pass, run is tree_pass
        )
        yield from self._stepwise(generator.run(jobs))

    @contextmanager
    def running(self) -> Iterator[None]:
        """The setting for any call of the network."""
        try:
            with self._forward_only(), torch.autocast(self.device.type, enabled=False), quiet():
                yield
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MemoryError) or "memory" in str(error):
                raise ModelError(
                    f"{self.name} ran out of memory in {self.precision} on "
                    f"{self.device}: {first_line(error)}"
                ) from error
            raise

    def _forward_only(self) -> AbstractContextManager[object]:
        return torch.inference_mode()

    def _stepwise(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Take each step within `running`, which must not last while the caller holds a step."""
        while True:
            with self.running():
                step = next(steps, None)
            if step is None:
                return
            yield step
            del step

    def _turn_end_tokens(self) -> set[int]:
        tokens = set() if self.tokenizer.eos_token_id is None else {self.tokenizer.eos_token_id}
        for ending in self._chat.turn_endings() if self._chat else ():
            tokens.update(
                token
                for token, added in self.tokenizer.added_tokens_decoder.items()
                if added.content.strip() and ending.startswith(added.content)
            )
        return tokens
