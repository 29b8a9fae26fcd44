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
MODELS = [
    "llama-tied",
    "llama-untied",
    "t5-relu-tied",
    "t5-gated-gelu-untied",
    "pegasus-x",
]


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
    with torch.no_grad():
        output: torch.Tensor = model(ids, **extra).logits
    return output


def main() -> None:
    transformers.logging.disable_progress_bar()
    for name in MODELS:
        folder = ROOT / "tests" / "data" / "golden" / name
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
    main()
