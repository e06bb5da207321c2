"""Tiny checkpoints in the shapes of reasoning models, whose next token follows from the last."""

from itertools import pairwise

import tiny
import torch

HARMONY = (
    "<|start|>system<|message|>Reasoning: {{ reasoning_effort | default('medium') }}<|end|>"
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.role == 'assistant' %}<|channel|>final{% endif %}<|message|>{{ m.content }}"
    "{% if m.role == 'assistant' and loop.last %}<|return|>{% else %}<|end|>{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
FINAL = "<|start|>assistant<|channel|>final<|message|>"
# As in DeepSeek V3.1: the switch is `thinking`, and when it is off only a closing tag is written.
SWITCHED = tiny.CHAT + (
    "{% if add_generation_prompt %}"
    "{% if thinking is defined and thinking %}<think>{% else %}</think>{% endif %}{% endif %}"
)
ALWAYS = tiny.CHAT + "{% if add_generation_prompt %}<think>{% endif %}"


def harmony(folder):
    """After a bare header it thinks "3", and then says "7" in the final channel."""
    markers = ["<|end|>", "<|start|>", "<|channel|>", "<|message|>", "<|return|>"]
    tokenizer = _tokenizer(HARMONY, [*markers, "<|call|>"])  # by which llama.cpp knows the format
    tokenizer.eos_token = "<|return|>"
    last = tokenizer.tokenize("assistant")[-1]
    return _save(
        folder, tokenizer, [last, "3", *markers[:3], *"final", markers[3], "7", markers[4]]
    )


def tagged(folder, template=tiny.CHAT):
    """It opens a block unless one is open, thinks "3", closes the block, and says "7"."""
    tokenizer = _tokenizer(template, ["<think>", "</think>"])
    tokenizer.add_tokens(["\n\n"], special_tokens=True)
    tokenizer.eos_token = "<|done|>"
    chain = [*tokenizer.tokenize("\n"), "<think>", "3", "</think>", "7", "<|done|>"]
    return _save(folder, tokenizer, chain, ["\n\n", "7"])


def _tokenizer(template, markers):
    tokenizer = tiny.byte_tokenizer(template)
    tokenizer.add_tokens(markers, special_tokens=True)
    return tokenizer


def _save(folder, tokenizer, *chains):
    steps = [step for chain in chains for step in pairwise(tokenizer.convert_tokens_to_ids(chain))]

    def edit(network):
        for layer in network.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        embeddings, head = network.model.embed_tokens.weight, network.lm_head.weight
        embeddings[:] = torch.eye(32)[-1]
        head.zero_()
        for axis, (token, following) in enumerate(steps):
            embeddings[token] = torch.eye(32)[axis]
            head[following, axis] = 5

    return tiny.save(folder, tokenizer=tokenizer, edit=edit, vocab_size=len(tokenizer))
