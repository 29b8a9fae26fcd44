"""Builds architectures of transformers on the meta device, and compares their plans with what transformers does.

Usage: python scripts/check_architectures.py --command BINARY [MODEL_TYPE...]  (needs torch, transformers)

A plan passes if it is right, or if it says that it cannot tell. With no model type, every one is tried.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto as auto

LENGTH = 8192
CLASSES = {
    **auto.MODEL_MAPPING_NAMES,
    **auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    **auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    **auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    **auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    **auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}


def build(model_type: str) -> Any:
    names = CLASSES[model_type]
    name = names if isinstance(names, str) else names[0]
    config = transformers.CONFIG_MAPPING[model_type](architectures=[name])
    with torch.device("meta"):
        return (
            getattr(transformers, name)
            ._from_config(config, dtype=torch.bfloat16)
            .eval()
        )


def save(model: Any, folder: Path) -> None:
    """What `save_pretrained` would write, with weights that take no disk."""
    unsaved = {*model.all_tied_weights_keys, *(model._keys_to_ignore_on_save or [])}
    tensors = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name not in unsaved
    }
    header, end = {}, 0
    for name, tensor in revert_weight_conversion(model, tensors).items():
        start, end = end, end + 2 * tensor.numel()
        header[name] = {
            "dtype": "BF16",
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    model.config.save_pretrained(folder)


def plan(command: str, folder: Path, *flags: str) -> Any:
    run = subprocess.run(
        [command, "plan", str(folder), *flags],
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(run.stdout)


def tensor_bytes(value: Any, seen: set[int]) -> int:
    """The bytes of every floating-point tensor that a cache holds."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return (
            int(value.numel() * value.element_size())
            if value.is_floating_point()
            else 0
        )
    if isinstance(value, (list, tuple)):
        return sum(tensor_bytes(item, seen) for item in value)
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return sum(tensor_bytes(item, seen) for item in fields.values())


def run(model: Any, length: int) -> tuple[int, list[str]]:
    """The bytes of the cache after one pass, and the weights in the order of their first use."""
    order: list[str] = []
    for name, module in model.named_modules():
        for key, _ in module.named_parameters(prefix=name, recurse=False):
            module.register_forward_pre_hook(
                lambda _module, _args, key=key: order.append(key)
            )
    ids = torch.zeros((1, length), dtype=torch.long, device="meta")
    extra = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        output = model(input_ids=ids, use_cache=True, **extra)
    caches = [output.get(key) for key in ("past_key_values", "cache_params", "state")]
    return tensor_bytes(caches, set()), list(dict.fromkeys(order))


def check_run(
    command: str, folder: Path, model: Any
) -> list[tuple[str, str | None, bool]]:
    length = min(
        LENGTH,
        getattr(model.config.get_text_config(), "max_position_embeddings", None)
        or LENGTH,
    )
    true, order = run(model, length)
    found = plan(
        command, folder, "--gpus=1000TiB", f"--length={length}", "--format=json"
    )
    got = sum(device.get("retained", 0) for device in found["devices"])
    cache = None if 0.99 * true <= got <= 1.1 * true else f"{got} bytes for {true}"
    is_safe = got > true and any("cannot tell" in note for note in found["notes"])

    keys = plan(command, folder, "--gpus=4x1000TiB", "--format=json")["device_map"]
    weights = model.state_dict()
    saved = (revert_weight_conversion(model, {it: weights[it]}) for it in order)
    names = [name for names in saved for name in names]
    visits = [
        keys[key] for name in names for key in keys if f"{name}.".startswith(f"{key}.")
    ]
    changes, claimed = (
        sum(a != b for a, b in pairwise(path)) for path in (visits, list(keys.values()))
    )
    detour = (
        None
        if changes <= claimed
        else f"{changes} changes of device, and the map shows {claimed}"
    )
    return [("cache", cache, is_safe), ("order", detour, False)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*")
    parser.add_argument("--command", required=True, help="a built cargo-shard-lint")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    tried, failed = 0, 0
    for model_type in args.types or sorted(CLASSES):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            try:
                model = build(model_type)
                save(model, folder)
                results = check_run(args.command, folder, model)
            except subprocess.CalledProcessError:
                raise
            except Exception as error:  # noqa: BLE001 - many defaults do not build, or do not run without data
                print(f"{model_type}: not tried: {str(error)[:80]!r}", flush=True)
                continue
        tried += 1
        failed += any(problem and not told for _, problem, told in results)
        for check, problem, told in results:
            if problem:
                print(
                    f"{model_type} {check}: {problem}{' (the plan says so)' * told}",
                    flush=True,
                )
    print(
        f"{tried - failed} of {tried} architectures are right, or say that they cannot tell"
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
