"""A model with a real vocabulary, whose next token follows a rule that a test gives."""

from collections import Counter

import numpy as np
import torch

from lmchoice.answers.contract import Capabilities, Rendered, Session, Source


class Scripted:
    """`weights(tokens)` gives the weight of each token after a reply so far."""

    meter, parameters, context = None, 1, 10**6
    capabilities = Capabilities()
    source = Source("scripted", "planted", "0", "float32", "cpu")

    def __init__(self, vocabulary, weights):
        self.vocabulary, self.weights, self.read = vocabulary, weights, 0

    @classmethod
    def saying(cls, vocabulary, replies):
        """One that gives each of `replies` with the probability that it maps to."""
        following, end = {}, min(vocabulary.end_tokens)
        for tokens, p in zip(vocabulary.spell(list(replies)), replies.values(), strict=True):
            for length, token in enumerate((*tokens, end)):
                following.setdefault(tokens[:length], Counter())[token] += p

        def weights(tokens):
            row, known = np.zeros(vocabulary.size), following.get(tokens, {end: 1})
            row[list(known)] = list(known.values())
            return row

        return cls(vocabulary, weights)

    def load(self, download_to=None):
        pass

    def exact_for(self, decoding):
        return True

    def render(self, prompt):
        return Rendered(prompt.text + prompt.prefill * (not prompt.think), (0,), prompt.raw)

    def logits(self, tree, needed):
        for node in filter(tree.wanted.__getitem__, range(len(tree))):
            self.read += 1
            yield [node], torch.tensor(self.weights(tree.sequence(node)[1:])).log()[None].float()

    def remembering(self):
        return Session(self.logits)

    def preview(self, request):
        return self.render(request.prompt)

    def markup(self, text):
        return self.vocabulary.spell([text])[0]

    def sampling(self):
        return self.sample, self.remembering()

    def sample(self, jobs):
        """At temperature 1, or greedily."""
        for place, job in enumerate(jobs):
            tokens, random = job.prompt[1:], job.random()
            while len(tokens) < job.length and self.vocabulary.end_tokens.isdisjoint(tokens):
                weights = self.weights(tokens)
                running = np.cumsum(weights)
                drawn = running.searchsorted(random.random() * running[-1], side="right")
                tokens += (int(np.argmax(weights) if job.decoding.greedy else drawn),)
            yield [(place, tokens)]
