"""Times disk-offloaded generation of SmolLM2 beside the resident model, and beside accelerate at the same budget.

It needs torch, transformers and accelerate, and prints two rows of the table of benchmarks.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Once upon a time"
BUDGET = "200MiB"
TOKENS = 48
ROUNDS = 9
ROOT = Path(__file__).resolve().parent.parent


def ours(budgets: str) -> tuple[float, str]:
    """Seconds a token, without the load, and the text."""
    command = ["cargo", "run", "--quiet", "--release", "--example", "generate", "--"]
    command += ["--model", MODEL, "--prompt", PROMPT, "--max-new-tokens", str(TOKENS)]
    command += ["--max-memory", budgets]
    result = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=False
    )
    timing = re.search(r"(\d+) tokens in ([\d.]+) s", result.stderr)
    if timing is None:
        sys.exit(f"generate failed:\n{result.stderr}")
    return float(timing[2]) / int(timing[1]), result.stdout.strip()


def peer(model: Any, tokenizer: Any) -> tuple[float, str]:
    inputs = tokenizer(PROMPT, return_tensors="pt")
    start = time.perf_counter()
    output = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)
    seconds = time.perf_counter() - start
    tokens = output[0, inputs["input_ids"].shape[1] :]
    return seconds / len(tokens), tokenizer.decode(
        tokens, skip_special_tokens=True
    ).strip()


def compare(name: str, other: Callable[[], tuple[float, str]]) -> None:
    """Prints a row."""
    offloaded = f"cpu={BUDGET},disk=10GiB"
    rounds = [(ours(offloaded), other()) for _ in range(ROUNDS + 1)][1:]
    for (_, our_text), (_, peer_text) in rounds:
        if our_text != peer_text:
            sys.exit(f"the texts differ:\n{our_text}\n{peer_text}")
    our_time = statistics.median(mine[0] for mine, _ in rounds)
    peer_time = statistics.median(theirs[0] for _, theirs in rounds)
    ratio = statistics.median(mine[0] / theirs[0] for mine, theirs in rounds)
    print(
        f"| One token of SmolLM2, on disk with {BUDGET} of memory | {name} "
        f"| {1e3 * our_time:.1f} ms | {1e3 * peer_time:.1f} ms | {ratio:.3f} |"
    )


def main() -> None:
    compare("the same model, resident", lambda: ours("cpu=8GiB"))
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    with tempfile.TemporaryDirectory() as folder:
        model = AutoModelForCausalLM.from_pretrained(
            MODEL,
            dtype=torch.float32,
            device_map="auto",
            max_memory={"cpu": BUDGET},
            offload_folder=folder,
        )
        compare("transformers with accelerate", lambda: peer(model, tokenizer))


if __name__ == "__main__":
    main()
