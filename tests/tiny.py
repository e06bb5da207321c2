"""Tiny random checkpoints, saved to disk so that they load as a user's would."""

import io
from copy import deepcopy

import numpy as np
import sentencepiece
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, LlamaTokenizer, TokenizersBackend

CORPUS = [
    *(f"Pick a number: {n}\nAnswer: {n * 7 % 40}.\n\n" for n in range(40)),
    *["the cat and the catfish swim by a red river, yes or no? Answer now, Cat or Catfish"] * 5,
]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>\n{{ m.content | trim }}<|done|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
CONTROL = ["<|system|>", "<|user|>", "<|assistant|>", "<|done|>"]
WINDOW = 4


def byte_tokenizer(template=CHAT, prefix_space=False):
    """Byte-level BPE that adds a BOS. Its EOS is not the token that ends a turn."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=330,
        special_tokens=["<s>", "</s>", *CONTROL],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(CORPUS, trainer)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return TokenizersBackend(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def sentencepiece_tokenizer(folder):
    """Trained by SentencePiece itself, as Mistral's was: split digits and byte fallback."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=340,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    tokenizer = LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    tokenizer.chat_template = (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} "
        "[/INST]{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
    )
    return tokenizer


SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
}
EVERY_LAYER = {"sliding_window": WINDOW}
ALTERNATING = {**EVERY_LAYER, "layer_types": ["sliding_attention", "full_attention"]}
SWITCHED_ON = {**ALTERNATING, "use_sliding_window": True}
CAPPED = {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 4.0}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
# With wider heads in full layers, later layers that reuse earlier keys, and inputs for each layer.
GEMMA_4 = {
    **EVERY_LAYER,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 16,
    "final_logit_softcapping": 4.0,
    "pad_token_id": 0,
}
SHARED_KEYS = {"num_kv_shared_layers": 2}
LAYER_INPUTS = {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 400}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
ROUTED = {"num_experts": 4, "moe_intermediate_size": 16}
DELTA_NET = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
# For these kinds the settings are those of the text model inside.
COMPOSITE = {"gemma3", "gemma4", "gemma4_unified", "qwen3_5", "qwen3_5_moe"}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "patch_size": 4}
TOWERS = {
    "gemma3": {
        "vision_config": {**VISION, "num_hidden_layers": 1, "image_size": 8},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {"vision_config": {**VISION, "num_hidden_layers": 1, "num_key_value_heads": 1}},
    "qwen3_5": {"vision_config": {**VISION, "depth": 1, "num_heads": 1}},
    "qwen3_5_moe": {"vision_config": {**VISION, "depth": 1, "num_heads": 1}},
}
GEMMA_3 = {**ALTERNATING, "final_logit_softcapping": 4.0, "query_pre_attn_scalar": 8}

TREE = {
    "cohere": {"logit_scale": 0.7},
    "cohere2": {**ALTERNATING, "logit_scale": 0.7},
    "gemma": {},
    "gemma2": {**ALTERNATING, **CAPPED, "query_pre_attn_scalar": 8},
    "gemma3": GEMMA_3,
    "gemma3_text": GEMMA_3,
    "gemma4": {**GEMMA_4, **SHARED_KEYS, **LAYER_INPUTS},
    "gemma4_text": {
        **GEMMA_4,
        **SHARED_KEYS,
        **LAYER_INPUTS,
        **ROUTED,
        "enable_moe_block": True,
        "top_k_experts": 2,
    },
    "gemma4_unified": {**GEMMA_4, **KEYS_AS_VALUES},
    "gemma4_unified_text": {**GEMMA_4, **KEYS_AS_VALUES, **SHARED_KEYS},
    "glm4": {},
    "gpt2": {},
    "gpt_neox": {},
    "gpt_oss": {**ALTERNATING, **EXPERTS},
    "granite": {"logits_scaling": 2.0},
    "llama": EVERY_LAYER,  # which Llama ignores, so the mask must too
    "ministral": ALTERNATING,
    "mistral": EVERY_LAYER,
    "mixtral": {**EVERY_LAYER, **EXPERTS},
    "olmo": {},
    "olmo2": {},
    "olmo3": ALTERNATING,
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "phi": {},
    "phi3": EVERY_LAYER,
    "qwen2": SWITCHED_ON,
    "qwen3": SWITCHED_ON,
    "qwen3_moe": {
        **EVERY_LAYER,
        "use_sliding_window": True,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
    "smollm3": SWITCHED_ON,
    "stablelm": {},
    "starcoder2": EVERY_LAYER,
}
ROUTED_DELTA_NET = {
    **DELTA_NET,
    **ROUTED,
    "num_experts_per_tok": 2,
    "shared_expert_intermediate_size": 16,
}
HYBRIDS = {
    "qwen3_5": DELTA_NET,
    "qwen3_5_moe": ROUTED_DELTA_NET,
    "qwen3_5_moe_text": ROUTED_DELTA_NET,
    "qwen3_5_text": {**DELTA_NET, "linear_num_value_heads": 2},
}
# Each of these would be wrong in a tree pass.
OTHERS = {
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
    "mamba": {"state_size": 4},
    "bloom": {},  # ALiBi
    "gpt_neo": {"attention_types": [[["local", "global"], 1]], "window_size": WINDOW},
}


def config_for(kind, tokenizer, **changes):
    shared = {
        "vocab_size": len(tokenizer) + 3,  # as in real models, which pad their embeddings
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    text = {**SHAPE, **shared, **(TREE | HYBRIDS | OTHERS).get(kind, {}), **changes}
    if kind in COMPOSITE:
        return AutoConfig.for_model(kind, text_config=text, **deepcopy(TOWERS.get(kind, {})))
    return AutoConfig.for_model(kind, **text)


def save(folder, kind="llama", tokenizer=None, edit=None, seed=0, **changes):
    """Weights are large enough that a wrong mask or position moves the logits visibly."""
    tokenizer = tokenizer or byte_tokenizer()
    torch.manual_seed(seed)
    network = AutoModelForCausalLM.from_config(config_for(kind, tokenizer, **changes))
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim > 1:
                weight.normal_(0, 0.25)
        if edit:
            edit(network)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def remember_long(network):
    """An `edit`. A new delta net forgets within a token, which would hide a wrong state."""
    for name, weight in network.named_parameters():
        if name.endswith("A_log"):
            weight.copy_(torch.linspace(-7, 3, len(weight)))


# By whether its switch is on, and whether the prompt has a "?": each reply, and its share of ten.
TAUGHT = {
    (False, True): {"1": 7, "2.": 3},
    (False, False): {"1": 1, "I pick 1.": 3, "I pick 2.": 5, "Hm.": 1},
    (True, None): {
        "<think>so</think>\n\nI pick 1.": 5,
        "<think>red river cat swim by a fish</think>\n\nI pick 2.": 5,
    },
}


def save_thinker(folder):
    """Trained for a few seconds to give `TAUGHT` to any prompt. Cut short, it says 1."""
    switch = "{% if not enable_thinking %}={% endif %}"
    tokenizer, random = byte_tokenizer(CHAT + switch), np.random.default_rng(0)
    torch.manual_seed(0)
    config = config_for("llama", tokenizer, sliding_window=None, max_position_embeddings=2048)
    network = AutoModelForCausalLM.from_config(config)
    cut = [f"<think>{'red river cat'[:n]}\n</think>\n\nI pick 1." for n in (0, 3, 9, 13)]
    pairs = [
        (thinks, asks, reply)
        for (thinks, asks), replies in TAUGHT.items()
        for reply, times in replies.items()
        for _ in range(times)
    ]

    def example(thinks, asks, reply):
        words = " ".join(random.choice(["cat", "red", "A.", "1", "2.", "x"], random.integers(1, 5)))
        turns = [{"role": "user", "content": words + "?" * (asks or (thinks and len(words) % 2))}]
        chat = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=False, enable_thinking=thinks
        )
        given, close, rest = reply.rpartition("\n</think>\n\n")
        parts = [chat, given, close, rest + "<|done|>"]
        *forced, own = (tokenizer.encode(each, add_special_tokens=False) for each in parts)
        forced = [token for part in forced for token in part]
        return torch.tensor(forced + own), torch.tensor([-100] * len(forced) + own)

    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.01, 200)
    for _ in range(200):
        examples = [example(*each) for each in pairs + [(True, None, reply) for reply in cut]]
        ids, labels = zip(*examples, strict=True)
        padded = pad_sequence(ids, True), pad_sequence(labels, True, -100)
        network(input_ids=padded[0], labels=padded[1]).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        for step in optimiser.step, optimiser.zero_grad, schedule.step:
            step()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def adapt(network, config, seed=0):
    """A PEFT model whose adapter is far from doing nothing, as after training."""
    import peft

    torch.manual_seed(seed)
    model = peft.get_peft_model(network, config)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight) * 0.1)
    return model


def lora(network, seed=0, **changes):
    import peft

    settings = {"target_modules": ["q_proj", "down_proj"], "lora_alpha": 24, "lora_dropout": 0.5}
    return adapt(network, peft.LoraConfig(task_type="CAUSAL_LM", **settings | changes), seed)


def assert_first_tokens_are(model, network, tokenizer, rtol=1e-3):
    """lmchoice's `model` gives some answers the probabilities of the network's own forward."""
    import lmchoice

    options, text = ["x", "~", "q"], "Pick a number"
    result = lmchoice.pick(model, text, options, stop="#")
    turns = [{"role": "user", "content": text}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    expected = []
    for option in options:
        expected.append(0.0)
        for spelling in option, f" {option}":
            answer = tokenizer.encode(f"{spelling}#", add_special_tokens=False)
            with torch.no_grad():
                logits = network(input_ids=torch.tensor([prompt + answer[:-1]])).logits[0]
            probabilities = logits[-len(answer) :].double().softmax(-1)
            expected[-1] += probabilities[range(len(answer)), answer].prod().item()
    torch.testing.assert_close(result.joint.tolist(), expected, rtol=rtol, atol=0)
