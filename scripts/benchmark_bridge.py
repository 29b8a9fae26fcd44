"""Times SmolLM2's tokens with and without `shard_lint.bridge`, under one device map. It prints a row of the benchmarks.

It needs the package, transformers and accelerate. The map offloads the last norm and nothing else. That cuts the model
as two GPUs would, so `generate` and the model's own code are bridged, and it adds almost no time of its own.
"""

import copy
import statistics
import tempfile
import time
from typing import Any

import shard_lint
import torch
from accelerate import dispatch_model
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 16
ROUNDS = 41


def token_seconds(model: Any, prompt: Any) -> tuple[float, list[int]]:
    started = time.perf_counter()
    ids = model.generate(**prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS)
    return (time.perf_counter() - started) / TOKENS, ids[0].tolist()


def main() -> None:
    prompt = AutoTokenizer.from_pretrained(MODEL)(
        "Once upon a time", return_tensors="pt"
    )
    plain = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    device_map = {f"model.{name}": "cpu" for name, _ in plain.model.named_children()}
    device_map |= {"model.norm": "disk", "lm_head": "cpu"}
    # The two share their weights, so that neither is luckier in where its memory lies.
    bridged = copy.deepcopy(plain, {id(it): it for it in plain.parameters()})
    with tempfile.TemporaryDirectory() as folder:
        for model in (plain, bridged):
            dispatch_model(
                model, device_map, offload_dir=folder, skip_keys="past_key_values"
            )
        shard_lint.bridge(bridged)
        rounds = []
        for turn in range(ROUNDS):
            order = (bridged, plain) if turn % 2 else (plain, bridged)
            timed = {model: token_seconds(model, prompt) for model in order}
            if timed[bridged][1] != timed[plain][1]:
                raise SystemExit("the bridged model gave other tokens")
            rounds.append((timed[bridged][0], timed[plain][0]))
    ours, theirs = (statistics.median(times) * 1000 for times in zip(*rounds))
    ratio = statistics.median(a / b for a, b in rounds)
    print(
        f"| One token of SmolLM2 in transformers, bridged | accelerate alone | {ours:.1f} ms | {theirs:.1f} ms | {ratio:.3f} |"
    )


if __name__ == "__main__":
    main()
