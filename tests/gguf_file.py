"""A Llama-architecture checkpoint as a float32 GGUF file, for a real llama.cpp server."""

import json

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def write_gguf(name, path):
    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, config = AutoTokenizer.from_pretrained(name), network.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids = range(config.vocab_size)
    added = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in network.named_parameters():
        if "q_proj" in key or "k_proj" in key:
            # transformers rotates the two halves of a head; llama.cpp rotates neighbours.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), weight.detach().numpy())
    return _finished(writer, path)


def write_adapter(path, width, seed=0):
    """A random LoRA adapter of rank 4, for the first layer of a Llama of this hidden `width`."""
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(seed)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 4)
    for name, shape in ("a", (4, width)), ("b", (width, 4)):
        weights = random.normal(0, 0.3, shape).astype(np.float32)
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{name}", weights)
    return _finished(writer, path)


def _finished(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
