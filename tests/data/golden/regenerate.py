"""Rewrites each folder's weights and reference values from its config.json, with transformers.

Usage: python tests/data/golden/regenerate.py [FOLDER_NAME ...]
"""

import copy
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from gguf_copy import rounded_to_q8_0, write_gguf, write_tokenizer
from safetensors.torch import save_file
from transformers.core_model_loading import revert_weight_conversion

Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]

# The position in this list decides the seed: add at the end.
CASES = [
    "videomae",
    "pegasus-x",
    "dpt",
    "t5-relu-tied",
    "t5-gated-gelu-untied",
    "llama-tied",
    "llama-untied",
    "mistral",
    "mistral-sliding",
    "qwen2",
    "phi3",
    "llama-linear-biased",
    "qwen2-yarn-sliding",
    "phi3-longrope",
    "videomae-first-token",
    "dpt-resized",
    "llama-yarn-untruncated",
    "qwen3",
    "qwen3-moe",
    "qwen3-moe-fused",
]
# Stored as `save_pretrained(save_original_format=False)` stores it, and not trained.
FUSED = "qwen3-moe-fused"
# Also written as a GGUF file.
IN_GGUF = "qwen3-moe"
# A grid of 5 x 5 patches, which is odd and not the one that the positions were made for.
PICTURE_SIDE = {"dpt-resized": 80}
LENGTH, SHORT_LENGTH, DECODER_LENGTH, NEW_TOKENS = 14, 9, 7, 8
MIN_MARGIN = 0.02
MIN_ROUTER_MARGIN = 0.005
IGNORE = -100
DPT_UNUSED = "neck.fusion_stage.layers.0.residual_layer1."
T5_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def model_class(config: Config) -> Any:
    return getattr(transformers, config["architectures"][0])


def stored_shapes(config: Config, fused: bool) -> dict[str, torch.Size]:
    """The tensors of a published checkpoint of this kind, with its quirks."""
    kind = model_class(config)
    with torch.device("meta"):
        model = kind._from_config(kind.config_class.from_dict(copy.deepcopy(config)))
    tensors = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name not in model.all_tied_weights_keys and not name.startswith(DPT_UNUSED)
    }
    if config["model_type"] == "t5" and config["tie_word_embeddings"]:
        tensors[T5_UNUSED] = tensors[T5_UNUSED.replace("1.EncDec", "0.Self")]
    elif config["model_type"] == "t5":
        tensors["lm_head.weight"] = model.lm_head.weight
    stored = tensors if fused else revert_weight_conversion(model, tensors)
    return {name: stored[name].shape for name in sorted(stored)}


def random_tensor(name: str, shape: torch.Size, config: Config) -> torch.Tensor:
    noise = torch.randn(shape)
    if len(shape) == 1 and name.endswith("weight"):
        # Mixed signs in the norms keep tied models from echoing their input token.
        return (1 + 0.3 * noise) * torch.randn(shape).sign()
    if len(shape) == 1:
        return 0.2 * noise
    if "shared" in name or "embed_tokens" in name:
        return noise * (0.5 if config.get("scale_embedding") else 1.0)
    tables = ("embed_global", "relative_attention_bias", "cls_token", "position_emb")
    if any(part in name for part in tables):
        return noise
    fan_in = shape[1] if name.endswith(".resize.weight") else noise[0].numel()
    if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        fan_in = shape[2]
    scale: float = fan_in**-0.5
    if name.endswith("Attention.q.weight"):
        scale *= config["d_kv"] ** -0.5  # T5 does not scale its attention scores.
    return noise * scale


def padded_batch(vocab: int, left: bool) -> Tensors:
    mask = torch.ones(2, LENGTH, dtype=torch.long)
    mask[1, SHORT_LENGTH:] = 0
    mask = mask.flip(1) if left else mask
    ids = torch.randint(3, vocab, (2, LENGTH)) * mask
    return {"input_ids": ids, "attention_mask": mask}


def greedy(model: Any, batch: Tensors) -> torch.Tensor | None:
    """The new tokens, or None if they would make a weak or fragile test."""
    result = model.generate(
        **batch,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        forced_eos_token_id=None,
        return_dict_in_generate=True,
        output_logits=True,
    )
    top = torch.stack(result.logits, 1).topk(2)
    tokens = top.indices[..., 0]
    usable = (
        tokens.shape[1] == NEW_TOKENS
        and torch.equal(tokens, result.sequences[:, -NEW_TOKENS:])
        and tokens.min() > 2
        and (top.values[..., 0] - top.values[..., 1]).min() > MIN_MARGIN
        and min(len(row.unique()) for row in tokens) >= 4
        and not torch.equal(tokens[0], tokens[1])
    )
    return tokens if usable else None


def run_videomae(model: Any, config: Config) -> Tensors:
    side = config["image_size"]
    pixels = torch.randn(2, config["num_frames"], 3, side, side)
    return {
        "pixel_values": pixels,
        "last_hidden_state": model.videomae(pixels).last_hidden_state,
        "logits": model(pixels).logits,
    }


def run_dpt(model: Any, config: Config, side: int) -> Tensors | None:
    pixels = torch.randn(2, 3, side, side)
    result = model(pixels, output_hidden_states=True)
    if (result.predicted_depth > 0).float().mean() < 0.9:
        return None  # The last ReLU would hide too much.
    taps = enumerate(config["backbone_out_indices"])
    return {
        "pixel_values": pixels,
        "predicted_depth": result.predicted_depth,
        **{f"tap.{i}": result.hidden_states[layer + 1] for i, layer in taps},
    }


def run_seq2seq(model: Any, config: Config) -> Tensors | None:
    batch = padded_batch(config["vocab_size"], left=False)
    if (tokens := greedy(model, batch)) is None:
        return None
    ids = torch.randint(3, config["vocab_size"], (2, DECODER_LENGTH))
    ids[:, 0] = config["decoder_start_token_id"]
    result = model(**batch, decoder_input_ids=ids)
    return {
        **batch,
        "decoder_input_ids": ids,
        "encoder_last_hidden_state": result.encoder_last_hidden_state,
        "logits": result.logits,
        "greedy_tokens": tokens,
    }


def routes_firmly(model: Any, batch: Tensors, tokens: torch.Tensor) -> bool:
    """Whether no choice of experts is close, and the prompts train every expert."""
    mask = torch.cat([batch["attention_mask"], torch.ones_like(tokens)], 1)
    ids = torch.cat([batch["input_ids"], tokens], 1)
    result = model.model(ids, attention_mask=mask, output_router_logits=True)
    top = model.config.num_experts_per_tok
    for logits in result.router_logits:
        scores, experts = logits.view(*mask.shape, -1).sort(descending=True)
        margins = (scores[..., top - 1] - scores[..., top])[mask.bool()]
        trained = experts[:, : LENGTH - 1, :top][mask[:, : LENGTH - 1].bool()]
        if margins.min() < MIN_ROUTER_MARGIN or len(trained.unique()) < logits.shape[1]:
            return False
    return True


def run_causal(model: Any, config: Config) -> Tensors | None:
    batch = padded_batch(config["vocab_size"], left=True)
    if (tokens := greedy(model, batch)) is None:
        return None
    if config["model_type"] == "qwen3_moe" and not routes_firmly(model, batch, tokens):
        return None
    batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    return {
        **batch,
        "last_hidden_state": model.model(**batch).last_hidden_state,
        "logits": model(**batch).logits,
        "greedy_tokens": tokens,
    }


def run(name: str, model: Any, config: Config) -> Tensors | None:
    if config["model_type"] == "videomae":
        return run_videomae(model, config)
    if config["model_type"] == "dpt":
        return run_dpt(model, config, PICTURE_SIDE.get(name) or config["image_size"])
    if config.get("is_encoder_decoder"):
        return run_seq2seq(model, config)
    return run_causal(model, config)


def training_step(model: Any, io: Tensors) -> Tensors:
    """Labels, the loss against them, and the norm of each stored parameter's gradient."""
    names = ("pixel_values", "input_ids", "attention_mask")
    inputs = {name: io[name] for name in names if name in io}
    if "pixel_values" in io:
        labels = torch.tensor([3, 7])
    elif "decoder_input_ids" in io:
        labels = io["greedy_tokens"].clone()
        labels[1, -3:] = IGNORE
    else:
        # What follows padding is not a target either.
        labels = io["input_ids"].clone()
        labels[1, : LENGTH - SHORT_LENGTH + 1] = IGNORE
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.padding_idx = None  # candle trains the padding row like any other.
    loss = model(**inputs, labels=labels).loss
    loss.backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    stored = revert_weight_conversion(model, gradients)
    norms = {f"gradient.{name}": value.norm() for name, value in stored.items()}
    return {"labels": labels, "loss": loss.detach(), **norms}


def write_case(folder: Path, first_seed: int) -> int:
    """Keeps the first seed whose outputs are usable."""
    config = json.loads((folder / "config.json").read_text())
    shapes = stored_shapes(config, folder.name == FUSED)
    for seed in range(first_seed, first_seed + 100):
        torch.manual_seed(seed)
        weights = {name: random_tensor(name, shapes[name], config) for name in shapes}
        if folder.name == IN_GGUF:
            weights = rounded_to_q8_0(weights)
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        model = model_class(config).from_pretrained(folder, attn_implementation="eager")
        torch.manual_seed(seed + 10**6)
        with torch.no_grad():
            io = run(folder.name, model.eval(), config)
        if io:
            io = {name: tensor.contiguous().clone() for name, tensor in io.items()}
            save_file(io, folder / "io.safetensors", {"seed": str(seed)})
            if config["model_type"] != "dpt" and folder.name != FUSED:
                save_file(training_step(model, io), folder / "training.safetensors")
            if folder.name == IN_GGUF:
                write_tokenizer(folder / "tokenizer.json", config)
                write_gguf(folder.with_suffix(".gguf"), config, weights)
            return seed
    raise RuntimeError(f"no usable seed for {folder.name}")


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    for name in names or CASES:
        seed = write_case(Path(__file__).parent / name, 100 * CASES.index(name))
        print(f"{name}: seed {seed}")


if __name__ == "__main__":
    main(sys.argv[1:])
