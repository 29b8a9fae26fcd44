"""Writes a tiny Qwen3 mixture of experts as a GGUF file, with llama.cpp's `gguf` package."""

import string
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers

Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]

Q8_0 = gguf.GGMLQuantizationType.Q8_0
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def is_quantized(name: str, tensor: torch.Tensor) -> bool:
    """llama.cpp leaves norms and routers in f32."""
    return tensor.dim() > 1 and not name.endswith("mlp.gate.weight")


def rounded_to_q8_0(weights: Tensors) -> Tensors:
    """Weights that the file holds exactly, so that one reference serves both formats."""
    return {
        name: torch.from_numpy(gguf.dequantize(gguf.quantize(it.numpy(), Q8_0), Q8_0))
        if is_quantized(name, it)
        else it
        for name, it in weights.items()
    }


def vocabulary(config: Config) -> list[str]:
    """Single characters, but for one merge. `Ġ` is a space and `Ċ` a line break."""
    tokens = [*SPECIAL, "Ġ", "Ċ", "th", *string.printable]
    return tokens[: config["vocab_size"]]


def write_tokenizer(path: Path, config: Config) -> None:
    ids = {token: i for i, token in enumerate(vocabulary(config))}
    tokenizer = transformers.Qwen2Tokenizer(
        vocab=ids, merges=[("t", "h")], extra_special_tokens=SPECIAL
    )
    tokenizer.backend_tokenizer.save(str(path), pretty=False)


def write_gguf(path: Path, config: Config, weights: Tensors) -> None:
    architecture, layers = gguf.MODEL_ARCH.QWEN3MOE, config["num_hidden_layers"]
    file = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    file.add_block_count(layers)
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_head_count(config["num_attention_heads"])
    file.add_head_count_kv(config["num_key_value_heads"])
    file.add_key_length(config["head_dim"])
    file.add_value_length(config["head_dim"])
    file.add_rope_freq_base(config["rope_theta"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_expert_count(config["num_experts"])
    file.add_expert_used_count(config["num_experts_per_tok"])
    file.add_expert_feed_forward_length(config["moe_intermediate_size"])

    tokens, kinds = vocabulary(config), gguf.TokenType
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("qwen2")
    file.add_token_list(tokens)
    file.add_token_types(
        [kinds.CONTROL if it in SPECIAL else kinds.NORMAL for it in tokens]
    )
    file.add_token_merges(["t h"])
    file.add_bos_token_id(config["bos_token_id"])
    file.add_eos_token_id(config["eos_token_id"])
    file.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(architecture, layers)
    for name, tensor in weights.items():
        if ".experts.0." in name:
            each = range(config["num_experts"])
            parts = [name.replace(".experts.0.", f".experts.{i}.") for i in each]
            tensor = torch.stack([weights[part] for part in parts])
        elif ".experts." in name:
            continue
        own = names.get_name(name.replace("experts.0", "experts"), (".weight",))
        if is_quantized(name, tensor):
            file.add_tensor(own, gguf.quantize(tensor.numpy(), Q8_0), raw_dtype=Q8_0)
        else:
            file.add_tensor(own, tensor.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
