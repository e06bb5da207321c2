"""The same joint probabilities from other libraries, each used in its fastest way.

They get their tokens ready-made and a single end token as the stop; lmchoice starts from text.
"""

import asyncio
import math

import numpy as np
import torch


def spellings(tokenizer, options):
    return [
        (index, tokenizer.encode(text, add_special_tokens=False))
        for index, option in enumerate(options)
        for text in (f"{option}", f" {option}")
    ]


def genlm(network, tokenizer, prompt, options, batch_size):
    from genlm.backend.llm import AsyncTransformer

    llm = AsyncTransformer(network, tokenizer, batch_size=batch_size, timeout=0.001)
    answers = spellings(tokenizer, options)

    async def score():
        llm.clear_cache()
        llm.cache_kv(prompt)
        prefixes = list({tuple(t[:n]) for _, t in answers for n in range(len(t) + 1)})
        prefixes.sort(key=len)  # so that a batch needs little padding
        asked = (llm.next_token_logprobs([*prompt, *prefix]) for prefix in prefixes)
        logprobs = dict(zip(prefixes, await asyncio.gather(*asked), strict=True))
        joint = np.zeros(len(options))
        for index, tokens in answers:
            steps = enumerate([*tokens, tokenizer.eos_token_id])
            joint[index] += math.exp(sum(logprobs[tuple(tokens[:n])][t].item() for n, t in steps))
        return joint

    return lambda: asyncio.run(score())


def harness(network, tokenizer, prompt, options, batch_size=32):
    from lm_eval.models.huggingface import HFLM

    llm = HFLM(network, tokenizer=tokenizer, batch_size=batch_size)
    answers = spellings(tokenizer, options)
    requests = [(None, prompt, [*tokens, tokenizer.eos_token_id]) for _, tokens in answers]

    @torch.no_grad()
    def score():
        joint = np.zeros(len(options))
        results = llm._loglikelihood_tokens(requests, disable_tqdm=True)
        for (index, _), (total, _) in zip(answers, results, strict=True):
            joint[index] += math.exp(total)
        return joint

    return score
