"""A backend that reads a list of lettered options, and has known likings among them."""

import re
import zlib
from dataclasses import dataclass, field

import numpy as np
import torch

from lmchoice.answers.contract import Capabilities, Rendered, Session, Source
from lmchoice.answers.endings import Endings
from lmchoice.answers.replies import Reply

LETTERS = "ABCDEFGH"
END, SPACE, OTHER = 8, 9, 10


class Letters:
    end_tokens = frozenset({END})
    endings = Endings([*(letter.encode() for letter in LETTERS), None, b" ", b"x"], end_tokens)

    def tokens_beginning(self, texts):
        return frozenset()

    def spell(self, texts):
        return [tuple(SPACE if c == " " else LETTERS.index(c) for c in text) for text in texts]

    def spell_some(self, texts):
        writable = [text for text in texts if set(text) <= {*LETTERS, " "}]
        return dict(zip(writable, self.spell(writable), strict=True))

    def decode(self, tokens):
        return "".join(f"{LETTERS}$ x"[token] for token in tokens)


@dataclass
class Liker:
    """Likings are logits. A prompt adds its own, written as `fig=1.5` or `babble=9`."""

    content: dict = field(default_factory=dict)
    position: dict = field(default_factory=dict)
    label: dict = field(default_factory=dict)
    babble: float = -np.inf  # the logit of a reply that is no label
    exact: bool = True

    meter, parameters, context, vocabulary = None, 1, 10**6, Letters()
    capabilities = Capabilities()

    def __post_init__(self):
        self.prompts, self.source = {}, Source("liker", "planted", repr(self), "float32", "cpu")
        self.read = 0

    def load(self, download_to=None):
        pass

    unload = load

    def exact_for(self, decoding):
        return self.exact

    def render(self, prompt):
        text = "\n".join(filter(None, [prompt.system, prompt.text]))
        token = 100 + zlib.crc32(text.encode())
        self.prompts[token] = text
        return Rendered(text, (token,), False)

    def preview(self, request):
        return self.render(request.prompt)

    def first_logits(self, text):
        self.read += 1
        liked = self.content | {k: float(v) for k, v in re.findall(r"(\w+)=(-?[\d.]+)", text)}
        logits = np.full(OTHER + 1, -np.inf)
        logits[OTHER] = liked.get("babble", self.babble)
        for place, (label, option) in enumerate(re.findall(r"^([A-H])\. (.*)", text, re.M)):
            parts = liked.get(option, 0), self.position.get(place, 0), self.label.get(label, 0)
            logits[LETTERS.index(label)] = sum(parts)
        return logits

    def logits(self, tree, stops):
        nodes = [node for node in range(len(tree)) if tree.wanted[node]]
        ended = np.where(np.arange(OTHER + 1) == END, 0, -np.inf)
        rows = [
            ended if tree.depths[node] else self.first_logits(self.prompts[tree.tokens[node]])
            for node in nodes
        ]
        yield nodes, torch.tensor(np.array(rows), dtype=torch.float32)

    def remembering(self):
        return Session(self.logits)

    def replies(self, requests):
        yield list(enumerate(map(self.reply, requests)))

    def reply(self, request):
        logits = self.first_logits(self.render(request.prompt).text)
        noise = np.random.default_rng(request.own_seed).gumbel(size=len(logits))
        token = int(np.argmax(logits + request.decoding.temperature * noise))
        return Reply("Hard to say." if token == OTHER else f"**{LETTERS[token]}**")


@dataclass
class Talker(Liker):
    """Gives in turn the replies on its prompt's first line, which has / between them."""

    exact: bool = False

    def reply(self, request):
        self.read += 1
        texts = self.render(request.prompt).text.split("\n")[0].split("/")
        text = texts[request.replicate % len(texts)]
        if text == "<refusal>":
            return Reply("", "refusal")
        return Reply(text.removesuffix("<cut>"), "length" if text.endswith("<cut>") else "stop")
