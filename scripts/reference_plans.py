"""Rewrites tests/data/headers/*/header.json and tests/data/accelerate/cases.jsonl.

Each model is built on the meta device from its config.json. Its tensors give the header.
transformers' planner and a dynamic programme over its units give the cases.
"""

import itertools
import json
import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import _get_device_map

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
# In the order in which safetensors lays the types out.
DTYPES = {
    torch.float32: "F32",
    torch.int32: "I32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
}
# The published DPT lacks a module that never runs; the published T5s have a tensor too many.
DPT_ABSENT = "neck.fusion_stage.layers.0.residual_layer1."
T5_EXTRA = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"

Unit = dict[str, int]


class Packed(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Stands in for a GPTQ linear layer."""

    def __init__(self, linear: torch.nn.Linear, bits: int, group_size: int) -> None:
        super().__init__()
        rows, self.columns = linear.in_features, linear.out_features
        per_word, groups = 32 // bits, rows // group_size
        for name, shape, dtype in [
            ("qweight", (rows // per_word, self.columns), torch.int32),
            ("qzeros", (groups, self.columns // per_word), torch.int32),
            ("scales", (groups, self.columns), torch.float16),
            ("g_idx", (rows,), torch.int32),
        ]:
            self.register_buffer(name, torch.empty(shape, dtype=dtype, device="meta"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.new_empty(*x.shape[:-1], self.columns)


def build(settings: dict[str, Any]) -> Any:
    quantization = settings.pop("quantization_config", None)
    kind = getattr(transformers, settings["architectures"][0])
    dtype = getattr(torch, settings.get("torch_dtype", "float32"))
    with torch.device("meta"):
        model = kind._from_config(kind.config_class.from_dict(settings), dtype=dtype)
    for name, module in list(model.named_modules()):
        if quantization and isinstance(module, torch.nn.Linear) and name != "lm_head":
            packed = Packed(module, quantization["bits"], quantization["group_size"])
            model.set_submodule(name, packed)
    return model.eval()


def header(model: Any) -> dict[str, Any]:
    tensors = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name not in model.all_tied_weights_keys and not name.startswith(DPT_ABSENT)
    }
    if model.config.model_type == "t5":
        tensors[T5_EXTRA] = tensors[T5_EXTRA.replace("1.EncDec", "0.Self")]
    tensors = revert_weight_conversion(model, tensors)
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in sorted(
        tensors, key=lambda name: (list(DTYPES).index(tensors[name].dtype), name)
    ):
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        entries[name] = {
            "dtype": DTYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    return entries


def ancestors(name: str) -> list[str]:
    """The name and each of its prefixes, longest first, down to the empty one."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), -1, -1)]


def call_order(model: Any) -> dict[str, int]:
    names = {module: name for name, module in model.named_modules()}
    order: dict[str, int] = {}

    def record(module: torch.nn.Module, _: Any) -> None:
        order.setdefault(names[module], len(order))

    hooks = [module.register_forward_pre_hook(record) for module in names]
    config = model.config
    with torch.device("meta"), torch.no_grad():
        if hasattr(config, "image_size"):
            frames = [config.num_frames] if hasattr(config, "num_frames") else []
            model(torch.empty(1, *frames, 3, config.image_size, config.image_size))
        else:
            ids = torch.zeros(1, 4, dtype=torch.long)
            model(
                ids, **({"decoder_input_ids": ids} if config.is_encoder_decoder else {})
            )
    for hook in hooks:
        hook.remove()
    return order


def grouped(model: Any, group: dict[str, Any]) -> dict[Any, Unit]:
    """The stored tensors in each group, where `group` assigns one to each tensor's name."""
    groups: dict[Any, Unit] = {}
    for name, tensor in model.state_dict().items():
        stored = model.all_tied_weights_keys.get(name, name)
        groups.setdefault(group[name], {})[stored] = tensor.nbytes
    return groups


def units(model: Any) -> list[Unit]:
    """What transformers does not divide, in the order of the calls."""
    modules = dict(model.named_modules())

    def whole(name: str) -> bool:
        module = modules.get(name)
        leaf = module is None or not list(module.children())
        return leaf or type(module).__name__ in model._no_split_modules

    owners = {
        name: next(filter(whole, ancestors(name)[::-1])) for name in model.state_dict()
    }
    held, order = grouped(model, owners), call_order(model)
    called = {stored for name in held if name in order for stored in held[name]}
    kept = [name for name in held if name in order or not called.issuperset(held[name])]
    kept.sort(key=lambda name: next(order[up] for up in ancestors(name) if up in order))
    return [held[name] for name in kept]


def optimum(chain: list[Unit], gpus: int) -> int:
    """The least possible fullest GPU over contiguous partitions."""
    cost = {(end, end): 0 for end in range(len(chain) + 1)}
    for start in range(len(chain)):
        held: Unit = {}
        for end, unit in enumerate(chain[start:], start + 1):
            held |= unit
            cost[start, end] = sum(held.values())
    ends = range(len(chain) + 1)
    best = [cost[0, end] for end in ends]
    for _ in range(gpus - 1):
        best = [
            min(max(best[cut], cost[cut, end]) for cut in range(end + 1))
            for end in ends
        ]
    return best[-1]


def one_copy(chain: list[Unit]) -> list[Unit]:
    merged: list[Unit] = []
    for unit in chain:
        first = next((other for other in merged if other.keys() & unit.keys()), None)
        if first is None:
            merged.append(dict(unit))
        else:
            first.update(unit)
    return merged


def cases(name: str, model: Any) -> list[dict[str, Any]]:
    chain = units(model)
    total = sum(sum(unit.values()) for unit in one_copy(chain))
    found = []
    for gpus, tight in itertools.product((2, 4, 8), (False, True)):
        budget = total * 115 // (100 * gpus) if tight else 2 * total
        limits: dict[Any, int] = {
            **dict.fromkeys(range(gpus), budget),
            "cpu": 2 * total,
        }
        placed: Any = _get_device_map(model, "auto", limits, None)
        devices = {
            tensor: next(placed[up] for up in ancestors(tensor) if up in placed)
            for tensor in model.state_dict()
        }
        held = {
            key: sum(unit.values()) for key, unit in grouped(model, devices).items()
        }
        found.append(
            {
                "model": name,
                "gpus": gpus,
                "gpu_budget": budget,
                "cpu_budget": 2 * total,
                "optimum": min(optimum(chain, gpus), optimum(one_copy(chain), gpus)),
                "transformers_gpu_bytes": [held.get(gpu, 0) for gpu in range(gpus)],
                **({"transformers_map": placed} if gpus == 4 and not tight else {}),
            }
        )
    return found


def main() -> None:
    # transformers warns of each GPU that it plans for and cannot see.
    logging.disable(logging.WARNING)
    lines = []
    for config in sorted((DATA / "headers").glob("*/config.json")):
        if config.with_name("shapes.json").exists():
            continue
        model = build(json.loads(config.read_text()))
        text = json.dumps(header(model), separators=(",", ":"))
        config.with_name("header.json").write_text(text)
        lines += [json.dumps(case) + "\n" for case in cases(config.parent.name, model)]
    (DATA / "accelerate" / "cases.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
