"""The strict event, done the slow way, with nothing from lmchoice but a setting's numbers.

One uncached pass for each spelling, on a separately loaded model, through transformers' warpers.
"""

from functools import cache

import numpy as np
import sentencepiece
import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

LINE = ("end", "newline")  # the paper's stop rules
ORDERS = {
    "transformers": ("temperature", "top_k", "top_p", "min_p"),
    "vllm": ("temperature", "min_p", "top_k", "top_p"),
    "llama.cpp": ("top_k", "top_p", "min_p", "temperature"),
}
WARPERS = {
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}


def warp(logits, decoding, sequences=None):
    """Probabilities, [rows, vocabulary]. A penalty needs the tokens that each row follows."""
    if decoding.repetition_penalty:
        penalty = RepetitionPenaltyLogitsProcessor(decoding.repetition_penalty)
        rows = zip(sequences, logits, strict=True)
        logits = torch.cat([penalty(torch.tensor([ids]), row[None]) for ids, row in rows])
    logits = logits.double()
    if decoding.temperature == 0:
        return torch.nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).double()
    for name in ORDERS[decoding.stack]:
        if (value := getattr(decoding, name)) is not None:
            logits = WARPERS[name](value)(None, logits)
    return logits.softmax(-1)


class Oracle:
    def __init__(self, name, ends, pieces=None, trust_remote_code=False):
        """`ends` names the end tokens. `pieces` is the tokenizer's SentencePiece file, if any."""
        self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code)
        self.network = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=torch.float32,
            attn_implementation="eager",
            trust_remote_code=trust_remote_code,
        ).eval()
        self.ends = self.tokenizer.convert_tokens_to_ids(ends)
        self.pieces = None
        if pieces:
            spec = ModelProto.FromString(pieces.read_bytes())
            spec.normalizer_spec.add_dummy_prefix = False
            self.pieces = sentencepiece.SentencePieceProcessor(model_proto=spec.SerializeToString())
        self.logits = cache(self._logits)

    def prompt(self, text, raw=False, system=None, prefill=""):
        if raw:
            return tuple(self.tokenizer.encode(text + prefill))
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": "user", "content": text}] if isinstance(text, str) else text
        chat = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        return tuple(self.tokenizer.encode(chat + prefill, add_special_tokens=False))

    def cut(self, text):
        if self.pieces:
            return tuple(self.pieces.encode(text))
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def stop_ids(self, stop):
        # How the two kinds of vocabulary file write a line feed and a carriage return.
        starts = {"newline": ("Ċ", "č", "\n", "<0x0A>", "<0x0D>"), "end": ()}
        beginnings = tuple(text for rule in stop for text in starts.get(rule, (rule,)))
        ids = {i for token, i in self.tokenizer.get_vocab().items() if token.startswith(beginnings)}
        return sorted(ids | set(self.ends if "end" in stop else ()))

    @torch.no_grad()
    def _logits(self, prompt, spelling):
        output = self.network(torch.tensor([prompt + spelling]), use_cache=False)
        return output.logits[0, len(prompt) - 1 :].clone()

    def joint(self, prompt, options, decoding, stop=LINE):
        stops = self.stop_ids(stop)
        joint = np.zeros(len(options))
        for index, option in enumerate(options):
            for spelling in {self.cut(f"{option}"), self.cut(f" {option}")}:
                sequences = [prompt + spelling[:n] for n in range(len(spelling) + 1)]
                p = warp(self.logits(prompt, spelling), decoding, sequences)
                joint[index] += (
                    p[range(len(spelling)), spelling].prod() * p[-1, stops].sum()
                ).item()
        return joint


def assert_agrees(distributions, oracle, prompt, stop=LINE):
    assert any(d.valid_mass > 0 for d in distributions)
    for d in distributions:
        expected = oracle.joint(prompt, d.options, d.decoding, stop)
        np.testing.assert_allclose(d.joint, expected, rtol=1e-3, atol=0, err_msg=str(d.decoding))
