"""Tiny models, and what the tests of planning ask of them."""

import torch
import transformers
from shard_lint._describe import describe

WIDTHS = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
TOKENS = {"input_ids": torch.tensor([[3, 5, 7, 9]])}
PIXELS = {"pixel_values": torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32)}


def config(kind, **settings):
    """A config of six narrow layers."""
    usual = {"num_hidden_layers": 6, "vocab_size": 128, **WIDTHS}
    return transformers.AutoConfig.for_model(kind, **usual | settings)


def llama(**settings):
    return transformers.LlamaForCausalLM(config("llama", **settings))


def on_meta(build, *arguments, **settings):
    with torch.device("meta"):
        return build(*arguments, **settings)


def saved(model, folder, **options):
    model.save_pretrained(folder, **options)
    return folder


def units(model, **options):
    return {unit["name"]: unit for unit in describe(model, **options)["units"]}


def tensors(model, **options):
    return {
        tensor["key"]: tensor
        for unit in units(model, **options).values()
        for tensor in unit["tensors"]
    }


def size(model, **options):
    return sum(tensor["bytes"] for tensor in tensors(model, **options).values())


def true_size(model):
    return sum(it.nbytes for it in (*model.parameters(), *model.buffers()))
