"""Traces the memory that transformers and PyTorch need for a workload, as the truth for the planner's estimate.

Usage: python scripts/trace_transformers.py [--output FILE] [MODEL ...]  (needs torch, transformers and peft)

With no arguments it rewrites planner/tests/fixtures/traced-peaks.jsonl. It needs no GPU and no weights.

The models are those of transformers at their real widths, most with fewer layers. They run on the CPU, where an
operation on large tensors allocates its result and computes nothing. Each storage is charged to the GPU that would hold
it, for as long as it lives. Attention and dropout take the operators that PyTorch chooses on CUDA. What a kernel
allocates inside itself is not seen, and neither is what the caching allocator holds back.
"""

import argparse
import json
import mmap
import sys
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "python"))

from shard_lint._describe import describe

FIXTURE = ROOT / "planner/tests/fixtures/traced-peaks.jsonl"
# A tensor with this many elements is never computed, so its pages are never touched.
LARGE = 1 << 14
# The results on the meta device of each call that was seen.
SHAPES: dict[str, Any] = {}


def tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def is_large(tensor: Any) -> bool:
    # Token ids, positions and padding steer the code, so they keep their values. Square masks need none.
    steers = tensor.dtype in (torch.int64, torch.bool)
    return bool(tensor.numel() >= (64 * LARGE if steers else LARGE))


def without_data(tensor: Any) -> Any:
    return torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
    )


def like(tensor: Any) -> Any:
    """Zeros in the same layout. The pages of a new mapping cost nothing until they are touched."""
    size = without_data(tensor).untyped_storage().nbytes()
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size else bytearray(1)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    new = torch.empty(0, dtype=tensor.dtype)
    return new.set_(storage, 0, tensor.shape, tensor.stride())


def on_meta(func: Any, args: Any, kwargs: Any) -> Any:
    """The results of an operation on the meta device, or None if their shapes depend on values."""
    args, kwargs = tree_map_only(torch.Tensor, without_data, (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = "meta"
    try:
        return func(*args, **kwargs)
    except (RuntimeError, NotImplementedError):
        return None


def allocate(func: Any, args: Any, kwargs: Any) -> Any:
    """Runs an operation, or only allocates its results if it touches a large tensor."""
    if func.is_view or func is torch.ops.aten._unsafe_view.default:
        return func(*args, **kwargs)
    has_large = any(map(is_large, tensors((args, kwargs))))
    if has_large and func._schema.is_mutable:
        return args[0] if func._schema.returns else None
    layouts = tree_map_only(
        torch.Tensor, lambda it: (it.shape, it.stride(), it.dtype), (args, kwargs)
    )
    if (call := f"{func}{layouts}") not in SHAPES:
        SHAPES[call] = on_meta(func, args, kwargs)
    results = tensors(SHAPES[call])
    is_for_cuda = "_scaled_dot_product" in func.name()
    if results and (has_large or is_for_cuda or any(map(is_large, results))):
        return tree_map_only(torch.Tensor, like, SHAPES[call])
    return func(*args, **kwargs)


class Memory(TorchDispatchMode):  # type: ignore[misc]
    """The live bytes of each GPU. A result is on the GPU of its largest operand."""

    def __init__(self, gpus: int) -> None:
        super().__init__()
        self.live, self.peaks = [0] * gpus, [0] * gpus
        self.homes: dict[int, int] = {}
        self.latest = 0
        self.target: int | None = None

    def home(self, tensor: Any) -> int | None:
        return self.homes.get(id(tensor.untyped_storage()))

    def charge(self, tensor: Any, gpu: int) -> None:
        if self.home(tensor) is None:
            storage = tensor.untyped_storage()
            self.homes[id(storage)] = gpu
            self.live[gpu] += storage.nbytes()
            self.peaks[gpu] = max(self.peaks[gpu], self.live[gpu])
            weakref.finalize(storage, self.free, id(storage), storage.nbytes())

    def free(self, storage: int, size: int) -> None:
        self.live[self.homes.pop(storage)] -= size

    def copy(self, tensor: Any, gpu: int | None) -> Any:
        self.target = gpu
        copied = tensor.clone()
        self.target = None
        return copied

    def send(self, tree: Any, gpu: int) -> Any:
        """What accelerate's hooks do to arguments and results. A cache stays where it is."""
        if isinstance(tree, torch.Tensor):
            return tree if self.home(tree) == gpu else Send.apply(tree, self, gpu)
        if isinstance(tree, dict):
            return type(tree)(**{key: self.send(it, gpu) for key, it in tree.items()})
        if type(tree) in (list, tuple):
            return type(tree)(self.send(it, gpu) for it in tree)
        return tree

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = allocate(func, args, kwargs or {})
        operands = sorted(tensors((args, kwargs)), key=torch.Tensor.numel, reverse=True)
        homes = [self.target, *map(self.home, operands), self.latest]
        self.latest = next(home for home in homes if home is not None)
        for tensor in tensors(result):
            self.charge(tensor, self.latest)
        return result


class Send(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any, memory: Memory, gpu: int) -> Any:
        context.memory, context.source = memory, memory.home(tensor)
        context.set_materialize_grads(False)
        return memory.copy(tensor, gpu)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        if gradient is not None:
            gradient = context.memory.copy(gradient, context.source)
        return gradient, None, None


def cuda_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`scaled_dot_product_attention` by the operator that serves these arguments on a card of capability 8."""
    aten = torch.ops.aten
    if torch.is_autocast_enabled("cpu"):
        query, key, value = (it.bfloat16() for it in (query, key, value))
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, query.new_full((), -torch.inf))
    same_widths = query.shape[-1] == value.shape[-1] <= 256
    if attn_mask is None and query.element_size() == 2 and same_widths:
        return aten._scaled_dot_product_flash_attention(
            query, key, value, dropout_p, is_causal, scale=scale
        )[0]
    if query.shape[1] != key.shape[1]:
        return aten._scaled_dot_product_attention_math(
            query, key, value, attn_mask, dropout_p, is_causal, enable_gqa=enable_gqa
        )[0]
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype).expand(*query.shape[:3], key.shape[2])
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, attn_mask, torch.is_grad_enabled(), dropout_p, is_causal
    )[0]


def cuda_dropout(
    tensor: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    return torch.native_dropout(tensor, p, True)[0] if training and p > 0 else tensor


class PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """Stands for a layer of GPTQ. It unpacks its weight for each product, forward and backward, and keeps no copy."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.in_features, self.out_features = inputs, outputs
        for name, shape, dtype in [
            ("qweight", (inputs // 8, outputs), torch.int32),
            ("qzeros", (inputs // 128, outputs // 8), torch.int32),
            ("scales", (inputs // 128, outputs), torch.float16),
            ("g_idx", (inputs,), torch.int32),
        ]:
            self.register_buffer(name, torch.empty(shape, dtype=dtype, device="meta"))

    def unpacked(self) -> Any:
        return self.scales.repeat_interleave(128, 0) * self.scales[0]

    def forward(self, inputs: Any) -> Any:
        return PackedProduct.apply(inputs, self)


class PackedProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, inputs: Any, layer: PackedLinear) -> Any:
        context.layer = layer
        return inputs @ layer.unpacked()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient @ context.layer.unpacked().T.to(gradient.dtype), None


@dataclass
class Model:
    """A class of transformers, how it differs from its default config, and the workloads to trace.

    A workload is `KIND BATCHxLENGTH`, and then any of: `recompute`; `autocast`, as under Trainer's `bf16=True`;
    `unpadded`; and `fused`, which is traced as `unpadded`, since SDPA is then flash attention.
    """

    name: str
    config: dict[str, Any]
    runs: list[str]
    dtype: str = "bfloat16"
    lora: dict[str, Any] = field(default_factory=dict)

    def build(self) -> Any:
        kind = getattr(transformers, self.name)
        config = kind.config_class(**self.config)
        with torch.device("meta"):
            model = kind._from_config(config, dtype=getattr(torch, self.dtype))
            if self.lora:
                peft.get_peft_model(model, peft.LoraConfig(**self.lora))
        return model

    def load(self) -> Any:
        model = self.build()
        for name, old in list(model.named_modules()):
            if "quantization_config" in self.config and name.endswith("base_layer"):
                new = PackedLinear(old.in_features, old.out_features)
                model.set_submodule(name, new)
        return model


def llama(layers: int = 4, **more: Any) -> dict[str, Any]:
    """Llama 3.1 8B."""
    return {
        "num_hidden_layers": layers,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
        "max_position_embeddings": 131072,
    } | more


def layers(**more: Any) -> dict[str, Any]:
    return {"num_hidden_layers": 4} | more


ALL_LINEAR = {"r": 64, "target_modules": "all-linear", "lora_dropout": 0.05}
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
SMALL = llama(hidden_size=2048, intermediate_size=8192, tie_word_embeddings=True)
T5 = {
    "num_layers": 4,
    "d_model": 1024,
    "d_ff": 4096,
    "num_heads": 16,
    "decoder_start_token_id": 0,
}
BOTH = {"encoder_layers": 4, "decoder_layers": 4}
TRAIN = ["adamw 4x2048", "adamw 4x2048 recompute"]
USUAL = [*TRAIN, "generate 4x2048"]
SHORT = ["adamw 16x512", "adamw 16x512 recompute"]
MODELS = {
    "llama-gptq-lora": Model(
        "LlamaForCausalLM",
        llama(32, quantization_config=GPTQ),
        ["adamw 1x8192 recompute", "adamw 2x8192 recompute", "generate 1x64"],
        "float16",
        ALL_LINEAR,
    ),
    "llama": Model(
        "LlamaForCausalLM",
        llama(),
        [
            *USUAL,
            "adamw 1x128",
            "sgd 2x1024",
            "adamw 4x2048 autocast",
            "adamw 1x16384 recompute",
            "adamw 1x16384 recompute fused",
            "generate 1x32768",
            "generate 2x16384",
            "generate 256x64",
            "forward 4x2048",
        ],
    ),
    "llama-lora": Model(
        "LlamaForCausalLM", llama(), TRAIN + ["adamw 4x2048 autocast"], lora=ALL_LINEAR
    ),
    "llama-lora-queries": Model("LlamaForCausalLM", llama(), TRAIN, lora={"r": 8}),
    "llama-eager": Model("LlamaForCausalLM", llama(attn_implementation="eager"), USUAL),
    "llama-tied": Model("LlamaForCausalLM", SMALL, USUAL),
    "llama-f32": Model(
        "LlamaForCausalLM",
        llama(),
        ["adamw 2x512 autocast", "adamw 1x4096 unpadded", "generate 1x8192"],
        "float32",
    ),
    "llama-classifier": Model(
        "LlamaForSequenceClassification",
        llama(pad_token_id=0),
        [*TRAIN, "forward 4x2048"],
    ),
    "mistral": Model(
        "MistralForCausalLM", layers(), ["adamw 1x8192", "generate 1x16384"]
    ),
    "mistral-deep": Model("MistralForCausalLM", {}, ["generate 1x16384", "sgd 1x4096"]),
    "qwen3": Model(
        "Qwen3ForCausalLM",
        llama(hidden_size=2560, intermediate_size=9728, head_dim=128),
        USUAL,
    ),
    "phi3-lora": Model("Phi3ForCausalLM", layers(), USUAL, lora=ALL_LINEAR),
    "gemma2": Model("Gemma2ForCausalLM", layers(), [*USUAL, "forward 2x2048"]),
    "gpt2": Model(
        "GPT2LMHeadModel",
        {"n_layer": 4},
        ["adamw 8x1024", "adamw 8x1024 recompute", "generate 8x1000"],
        "float32",
    ),
    "gptj": Model(
        "GPTJForCausalLM", {"n_layer": 4}, [*TRAIN, "generate 4x2000"], "float16"
    ),
    "bloom": Model("BloomForCausalLM", layers(hidden_size=2048, n_head=16), USUAL),
    "mixtral": Model("MixtralForCausalLM", layers(), [*USUAL, "adamw 16x4096"]),
    "qwen3-moe-lora": Model(
        "Qwen3MoeForCausalLM",
        layers(),
        USUAL,
        lora={"target_modules": ["q_proj", "v_proj"]},
    ),
    "qwen3-moe-lora-experts": Model(
        "Qwen3MoeForCausalLM",
        layers(),
        TRAIN,
        lora={"target_modules": [], "target_parameters": EXPERTS},
    ),
    "llama4": Model("Llama4ForCausalLM", layers(), USUAL),
    "deepseek-v3": Model(
        "DeepseekV3ForCausalLM",
        layers(first_k_dense_replace=2, n_routed_experts=32),
        [*USUAL, "adamw 8x4096"],
    ),
    "gpt-oss": Model("GptOssForCausalLM", layers(num_local_experts=32), USUAL),
    "t5": Model(
        "T5ForConditionalGeneration", T5, [*SHORT, "generate 16x512"], "float32"
    ),
    "bart": Model("BartForConditionalGeneration", BOTH, [*SHORT, "generate 16x512"]),
    "whisper": Model(
        "WhisperForConditionalGeneration",
        BOTH,
        ["adamw 16x128", "adamw 16x128 recompute"],
    ),
    "bert-classifier": Model(
        "BertForSequenceClassification", layers(), [*SHORT, "forward 16x512"], "float32"
    ),
    "bert-masked": Model("BertForMaskedLM", layers(), [*SHORT, "forward 16x512"]),
    "albert": Model("AlbertForSequenceClassification", layers(), ["adamw 16x512"]),
    "videomae": Model(
        "VideoMAEForVideoClassification",
        layers(),
        ["adamw 8x1568", "adamw 8x1568 recompute", "forward 8x1568"],
        "float32",
    ),
}


def collapsed(units: list[Any]) -> list[Any]:
    """Lists a run of equal layers once, with `@` for the layer's name and a `count`."""
    result: list[Any] = []
    for unit in units:
        short = json.loads(json.dumps(unit).replace(f'"{unit["name"]}.', '"@.'))
        last = result[-1] if result else {}
        stack, index = last.get("stack") or ("", 0)
        if unit.get("stack") == [stack, index + last.get("count", 1)] and all(
            short.get(key) == last.get(key) for key in ("tensors", "children")
        ):
            last["count"] = last.get("count", 1) + 1
        else:
            result.append(short)
    return result


def spread(units: list[Any]) -> dict[str, int]:
    """Puts the layers on GPUs 1 and 2, what precedes them on GPU 0, and what follows on GPU 3. Ties stay together."""
    stacked = [index for index, unit in enumerate(units) if unit["stack"]]
    starts = [stacked[0], stacked[len(stacked) // 2], stacked[-1] + 1]
    places: dict[str, int] = {}
    homes: dict[str, int] = {}
    gpu = 0
    for index, unit in enumerate(units):
        keys = [tensor["key"] for tensor in unit["tensors"]]
        if not unit["glued"]:
            in_turn = sum(index >= start for start in starts)
            gpu = next((homes[key] for key in keys if key in homes), in_turn)
        places[unit["name"]] = gpu
        homes |= dict.fromkeys(keys, gpu)
    return places


def dispatch(model: Any, places: dict[str, int], memory: Memory) -> None:
    """Gives the model memory that is never touched, and hooks its units as accelerate does."""

    def hooked(forward: Any, gpu: int) -> Any:
        return lambda *args, **kwargs: forward(
            *memory.send(args, gpu), **memory.send(kwargs, gpu)
        )

    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        real = like(tensor)
        if isinstance(tensor, torch.nn.Parameter):
            real = torch.nn.Parameter(real, tensor.requires_grad)
        torch.utils.swap_tensors(tensor, real)
        units = [unit for unit in places if f"{name}.".startswith(f"{unit}.")]
        memory.charge(tensor, places[max(units, key=len)] if units else 0)
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, gpu in places.items():
        if name in modules:
            modules[name].forward = hooked(modules[name].forward, gpu)
    model.register_forward_hook(lambda _, __, result: memory.send(result, 0))


def batch_for(model: Any, batch: int, length: int, is_padded: bool) -> dict[str, Any]:
    config, name = model.config, type(model).__name__
    inputs: dict[str, Any] = {}
    if model.main_input_name == "pixel_values":
        frames = [config.num_frames] if hasattr(config, "num_frames") else []
        shape = [*frames, 3, config.image_size, config.image_size]
        inputs["pixel_values"] = torch.empty(batch, *shape, dtype=model.dtype)
    elif model.main_input_name == "input_features":
        shape = [config.num_mel_bins, 2 * config.max_source_positions]
        inputs["input_features"] = torch.empty(batch, *shape, dtype=model.dtype)
    else:
        inputs["input_ids"] = torch.full((batch, length), 5)
        inputs["attention_mask"] = torch.ones(batch, length, dtype=torch.long)
        inputs["attention_mask"][0, 0] = not is_padded
    per_sequence = "Classification" in name and "Token" not in name
    shape = [batch] if per_sequence else [batch, length]
    return inputs | {"labels": torch.ones(shape, dtype=torch.long)}


def train(model: Any, inputs: Any, words: list[str], memory: Memory) -> None:
    """The usual loop, which still holds its last outputs as it makes the next. Gradients accumulate over batches."""
    model.train()
    if "recompute" in words:
        model.activation_checkpointing_enable()
    groups: dict[int | None, list[Any]] = {}
    for weight in model.parameters():
        if weight.requires_grad:
            groups.setdefault(memory.home(weight), []).append(weight)
    kind = torch.optim.AdamW if "adamw" in words else torch.optim.SGD
    # On CUDA, `foreach` is the default.
    optimizer = kind([{"params": it} for it in groups.values()], foreach=True)
    for _ in range(2):
        if "autocast" in words:
            # Trainer has accelerate widen the outputs, and keeps only the loss.
            with torch.autocast("cpu", torch.bfloat16):
                outputs = model(**inputs)
            outputs = [it.float() for it in (outputs.loss, outputs.logits)][:1]
        else:
            outputs = model(**inputs)
        outputs[0].backward()
        optimizer.step()


def trace(model: Any, run: str, places: dict[str, int]) -> list[int]:
    """The most that each GPU holds besides the model's own tensors."""
    words = run.split()
    batch, length = map(int, words[1].split("x"))
    trains = words[0] in ("adamw", "sgd")
    memory = Memory(max(places.values()) + 1)
    dispatch(model, places, memory)
    at_rest = list(memory.live)
    as_on_cuda = mock.patch.multiple(
        torch.nn.functional,
        scaled_dot_product_attention=cuda_attention,
        dropout=cuda_dropout,
    )
    with memory, as_on_cuda:
        is_padded = not {"fused", "unpadded"} & set(words) and (trains or batch > 1)
        inputs = batch_for(model, batch, length, is_padded)
        if trains:
            train(model, inputs, words, memory)
        else:
            with torch.no_grad():
                if words[0] == "generate":
                    del inputs["labels"]
                    model.eval().generate(**inputs, max_new_tokens=2, min_new_tokens=2)
                else:
                    # Whoever scores a text widens its logits.
                    model.eval()(**inputs).logits.float()
    return [peak - rest for peak, rest in zip(memory.peaks, at_rest, strict=True)]


def traced(name: str, model: Model) -> dict[str, Any]:
    description = describe(model.build())
    description["python"] = {"class": model.name}
    places = spread(description["units"])
    runs = {}
    for run in model.runs:
        runs[run] = {
            "alone": trace(model.load(), run, dict.fromkeys(places, 0)),
            "spread": trace(model.load(), run, places),
        }
        sizes = [f"{size / 2**30:.2f}" for it in runs[run].values() for size in it]
        print(f"{name}, {run}: {sizes[0]} GiB, or {' + '.join(sizes[1:])}", flush=True)
    description["units"] = collapsed(description["units"])
    gpus = "".join(map(str, places.values()))
    return {"name": name, "runs": runs, "gpus": gpus, "description": description}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--output", type=Path, default=FIXTURE)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    transformers.logging.set_verbosity_error()
    # The models that are not named keep their lines.
    old = options.output.read_text().splitlines() if options.output.exists() else []
    lines = {json.loads(line)["name"]: line for line in old}
    for name in options.models or MODELS:
        lines[name] = json.dumps(traced(name, MODELS[name]), separators=(",", ":"))
        draft = options.output.with_suffix(".draft")
        draft.write_text("".join(f"{lines[it]}\n" for it in MODELS if it in lines))
        draft.replace(options.output)


if __name__ == "__main__":
    main()
