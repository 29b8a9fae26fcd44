"""Checks adapters in both directions against PEFT.

Usage: python scripts/check_peft.py  (needs torch, transformers and peft)

It trains adapters across virtual GPUs, and loads them and their merged checkpoint in PEFT and transformers. Then it makes
adapters with PEFT, which `generate` must follow or refuse.
"""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parent.parent
BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is"
TEST = "shard-lint simulate --gpus 4x24GiB --compute -- test -p shardable-tests --features cuda --test gpu trained_across_gpus"


def ours_in_peft(folder: Path) -> None:
    environment = {**os.environ, "SHARDABLE_TEST_ADAPTERS": str(folder)}
    subprocess.run(
        ["cargo", *TEST.split()],
        cwd=ROOT,
        env=environment,
        check=True,
        capture_output=True,
    )
    expected = load_file(folder / "logits.safetensors")["logits"]
    for name, kind in [
        ("adapters", peft.AutoPeftModelForCausalLM),
        ("merged", transformers.AutoModelForCausalLM),
    ]:
        error = (
            (
                kind.from_pretrained(folder / name)(torch.tensor([[5, 6, 7, 8]])).logits
                - expected
            )
            .abs()
            .max()
        )
        print(f"{name}: the logits differ by {error:.1e}")
        assert error < 1e-4


def pefts_in_ours(folder: Path, settings: dict[str, Any], is_plain: bool) -> None:
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=4, lora_alpha=8, task_type="CAUSAL_LM", **settings)
    ).eval()
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.05)
    model.save_pretrained(folder)
    line = [
        "cargo",
        "run",
        "--quiet",
        "--example",
        "generate",
        "--",
        "--model",
        BASE,
        "--adapter",
        str(folder),
    ]
    run = subprocess.run(
        [*line, "--prompt", PROMPT, "--max-new-tokens", "12"],
        cwd=ROOT,
        check=False,
        capture_output=True,
        text=True,
    )
    if not is_plain:
        assert run.returncode == 1 and f"`{next(iter(settings))}: " in run.stderr, run
        print(f"{settings}: refused by name")
        return
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    text = tokenizer.decode(
        model.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :],
        skip_special_tokens=True,
    )
    assert run.stdout.strip() == text.strip(), (run, text)
    print(f"{settings}: the same text")


def main() -> None:
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        ours_in_peft(Path(name))
        cases: list[tuple[dict[str, Any], bool]] = [
            ({"target_modules": "all-linear", "lora_dropout": 0.1}, True),
            ({"use_rslora": True, "modules_to_save": ["model.norm"]}, True),
            ({"init_lora_weights": "pissa"}, False),
            ({"init_lora_weights": "olora"}, False),
            ({"alora_invocation_tokens": [5]}, False),
        ]
        for number, (settings, is_plain) in enumerate(cases):
            pefts_in_ours(Path(name) / str(number), settings, is_plain)


if __name__ == "__main__":
    main()
