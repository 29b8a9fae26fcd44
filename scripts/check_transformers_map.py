"""Checks that transformers loads our exported device maps and gives unchanged outputs.

Usage: python scripts/check_transformers_map.py  (needs torch, transformers and accelerate)
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
GOLDEN = [
    "llama-tied",
    "llama-untied",
    "t5-relu-tied",
    "t5-gated-gelu-untied",
    "pegasus-x",
]
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
}
LANGUAGE = {**TEXT, "vocab_size": 64, "num_key_value_heads": 2, "head_dim": 8}
VISION = {**TEXT, "num_hidden_layers": 2, "image_size": 8, "patch_size": 4}
IMAGE_TOKEN = 60
# The class and the config of each model whose loaded names are not those in its files.
RENAMED: dict[str, dict[str, Any]] = {
    "GPT2LMHeadModel": {
        "n_embd": 32,
        "n_layer": 4,
        "n_head": 4,
        "vocab_size": 64,
        "n_positions": 32,
    },
    "BartForConditionalGeneration": {
        "d_model": 32,
        "vocab_size": 64,
        "max_position_embeddings": 32,
        "encoder_layers": 2,
        "decoder_layers": 2,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
    },
    "GPTNeoXForCausalLM": {**TEXT, "vocab_size": 64},
    "LlavaForConditionalGeneration": {
        "text_config": {**LANGUAGE, "model_type": "llama"},
        "vision_config": {**VISION, "model_type": "clip_vision_model"},
        "image_token_index": IMAGE_TOKEN,
    },
    "Gemma3ForConditionalGeneration": {
        "text_config": LANGUAGE,
        "vision_config": {**VISION, "vision_use_head": False},
        "image_token_index": IMAGE_TOKEN,
        "mm_tokens_per_image": 4,
    },
    "Qwen2_5_VLForConditionalGeneration": {
        "text_config": {
            **LANGUAGE,
            "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]},
        },
        "vision_config": {
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_heads": 4,
            "out_hidden_size": 32,
        },
    },
}


def save_tiny(name: str, folder: Path) -> Path:
    """Saves a random model under the names that its published checkpoints have."""
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**RENAMED[name], architectures=[name]))
    # GPT-2 and BART were published as the bare model, with a config that names the class with a head.
    (model.base_model if name.startswith(("GPT2", "Bart")) else model).save_pretrained(
        folder
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "architectures": [name]}))
    return folder


def exported(folder: Path, *options: str) -> dict[str, Any]:
    command = [
        "cargo",
        "shard-lint",
        "plan",
        str(folder),
        "--format",
        "transformers",
        *options,
    ]
    run = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
    device_map: dict[str, Any] = json.loads(run.stdout)
    return device_map


def logits(folder: Path, **options: Any) -> torch.Tensor:
    config = json.loads((folder / "config.json").read_text())
    model = getattr(transformers, config["architectures"][0]).from_pretrained(
        folder, **options
    )
    offloaded = any(parameter.is_meta for parameter in model.parameters())
    assert offloaded == bool(options), "the map's disk entries were not applied"
    ids = torch.arange(3, 11)[None]
    extra = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    if hasattr(model.config, "image_token_index"):
        ids[0, 1:5] = IMAGE_TOKEN
        extra["pixel_values"] = torch.linspace(-1, 1, 3 * 8 * 8).view(1, 3, 8, 8)
    with torch.no_grad():
        output: torch.Tensor = model(ids, **extra).logits
    return output


def main(scratch: Path) -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    folders = [ROOT / "tests" / "data" / "golden" / name for name in GOLDEN]
    for folder in folders + [save_tiny(name, scratch / name) for name in RENAMED]:
        name = folder.name
        size = (folder / "model.safetensors").stat().st_size
        expected = logits(folder)
        for options in (
            ["--max-memory", f"cpu={size * 9 // 10}B,disk=1GB"],
            ["--max-memory", "cpu=1GB,disk=1GB", "--layers", "disk=1"],
        ):
            try:
                device_map = exported(folder, *options)
            except subprocess.CalledProcessError as error:
                raise SystemExit(f"{name}: {error.stderr}") from None
            places = list(device_map.values())
            assert set(places) == {"cpu", "disk"}, device_map
            with tempfile.TemporaryDirectory() as offload:
                found = logits(folder, device_map=device_map, offload_folder=offload)
            assert torch.equal(found, expected), f"{name}: the outputs changed"
            print(
                f"{name}: equal, with {places.count('cpu')} on cpu, {places.count('disk')} on disk"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
