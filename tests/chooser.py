"""A backend whose option logits are a known α·η or ω·η, with a known position bias."""

import json
import re
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import torch
from scipy.special import softmax

import lmchoice
from lmchoice.answers.contract import Capabilities, Rendered, Source
from lmchoice.answers.replies import Reply

END, SPACE, OTHER = 10, 11, 12  # tokens 0 to 9 are the digits
UTILITY = np.array([0, 0.35, 1])
DIMENSIONS = 6
CHANCES = dict(
    zip(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"],
        range(10),
        strict=True,
    )
)


class Digits:
    end_tokens = frozenset({END})

    def tokens_beginning(self, texts):
        return frozenset()

    def spell(self, texts):
        return [tuple(SPACE if c == " " else int(c) for c in text) for text in texts]

    def decode(self, tokens):
        return "".join("0123456789$ x"[token] for token in tokens)


@dataclass
class Chooser:
    """Its own embedder too. `drift` moves an item's vector in an assessment made at T > 0.5."""

    alpha: float = 20.0
    omega: float = 10.0
    first: float = 1.0
    seed: int = 0
    drift: float = 0.0
    in_words: float = 1.0  # multiplies ω
    babble: float = -30.0  # the logit of a reply that is no option
    calls: list = field(default_factory=list, repr=False)

    meter, parameters, context, vocabulary = None, 1, 10**6, Digits()
    capabilities = Capabilities()

    def __post_init__(self):
        self.prompts, self.source = {}, Source("chooser", "planted", repr(self), "float32", "cpu")
        self.beta = np.random.default_rng(self.seed).normal(size=(3, DIMENSIONS))
        self.vectors = np.random.default_rng([self.seed, 1]).normal(size=(2, 30, DIMENSIONS)) * 0.35
        self.vectors -= self.vectors.mean(axis=1, keepdims=True)  # as PCA will leave them
        self.items = {}

    def load(self, download_to=None):
        pass

    unload = load

    def exact_for(self, decoding):
        return True

    def render(self, prompt):
        token = 100 + zlib.crc32(prompt.text.encode())
        self.prompts[token] = prompt.text
        return Rendered(prompt.text, (token,), False)

    def preview(self, request):
        return self.render(request.prompt)

    def vector(self, text):
        item, hot = map(int, re.findall(r"\d+", text))
        return self.vectors[0, item] + hot * self.drift * self.vectors[1, item]

    def option_logits(self, text):
        logits = []
        for option in re.findall(r"^\d+\. (.*)", text, re.MULTILINE):
            if option.startswith("item"):
                logits.append(self.alpha * softmax(self.beta @ self.vector(option)) @ UTILITY)
            elif "%" in option:
                logits.append(
                    self.omega * np.array(re.findall(r"(\d+)%", option), float) / 100 @ UTILITY
                )
            else:
                tenths = [CHANCES[word] for word in re.findall(r"(\w+) times? in ten", option)]
                logits.append(self.omega * self.in_words * np.array(tenths) / 10 @ UTILITY)
        return np.array(logits) + self.first * (np.arange(len(logits)) == 0)

    def logits(self, tree, stops):
        self.calls.append("logits")
        nodes = [node for node in range(len(tree)) if tree.wanted[node]]
        rows = np.full((len(nodes), 13), -np.inf)
        for row, node in zip(rows, nodes, strict=True):
            if tree.depths[node]:
                row[END] = 0
            else:
                options = self.option_logits(self.prompts[tree.tokens[node]])
                row[1 : len(options) + 1], row[OTHER] = options - options.max(), self.babble
        yield nodes, torch.tensor(rows, dtype=torch.float32)

    def replies(self, requests):
        self.calls.append("replies")
        yield list(enumerate(map(self.reply, requests)))

    def reply(self, request):
        text, heat = request.prompt.text, request.decoding.temperature
        if not re.search(r"^1\. ", text, re.MULTILINE):
            return Reply(
                f"item {self.items.setdefault(text, len(self.items))} hot {int(heat > 0.5)}"
            )
        options = self.option_logits(text)
        logits = np.append(options - options.max(), self.babble)
        noise = np.random.default_rng([self.seed, request.own_seed]).gumbel(size=len(logits))
        chosen = int(np.argmax(logits + heat * noise))
        return Reply(f"**{chosen + 1}**" if chosen < len(options) else "=Either 1 or 2.")

    def embeddings(self, batches):
        self.calls.append("embeddings")
        yield [
            (place, [self.vector(text).tolist() for text in texts])
            for place, texts in enumerate(batches)
        ]


@contextmanager
def standing_in(choosers):
    """Model names open these choosers. The first is also the embedding model."""
    with patch("lmchoice.runner.runner.open_model") as opened:
        opened.side_effect = lambda name, access, embeds: (
            choosers.get(name) or next(iter(choosers.values()))
        )
        yield


def run_study(out, choosers, **changes):
    study = {
        "kind": "decisions",
        "models": list(choosers),
        "temperatures": [0.5, 1.5],
        "stop": ["end"],
        "words": False,
        "choice_models": ["m_21"],
        "hierarchical": False,
        "compare": False,
        "sampler": {"chains": 2, "tune": 300, "draws": 500, "rough": True},
    }
    out.with_suffix(".yaml").write_text(json.dumps(study | changes))
    with standing_in(choosers):
        return lmchoice.run(out.with_suffix(".yaml"), out, quiet=True)
