"""Runs the examples on real checkpoints and compares them with transformers.

Usage: python scripts/compare_with_transformers.py [--picture photo.jpg]

It downloads about 2 GB. The exit status is 1 if anything differs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parent.parent
NEW_TOKENS = 40
DEPTH_TOLERANCE = 1e-3
ARTICLE = (
    "summarize: The river rose through the night after three days of rain, and by "
    "morning it had covered the lower fields and the road to the mill. The council "
    "opened the school to families from the valley, and volunteers filled sandbags "
    "beside the old bridge. Engineers say that the bridge is sound, but it will stay "
    "closed until the water falls. No one has been hurt. Farmers fear that most of "
    "the barley, which was two weeks from harvest, has been lost, and they have asked "
    "the government for help. More rain is forecast for the end of the week, and the "
    "council has told people who live near the water to be ready to leave at once."
)
PROMPTS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": [
        "The capital of France is",
        "def fibonacci(n):\n",
        "日本の首都は",
    ],
    "google-t5/t5-small": [
        "translate English to German: The house is wonderful, and the garden is green.",
        ARTICLE,
    ],
    "google/flan-t5-small": ["Write a short story about a cat.", ARTICLE],
}


def example(name: str, *arguments: str | Path) -> str:
    command = ["cargo", "run", "--quiet", "--release", "--example", name, "--"]
    result = subprocess.run(
        [*command, *arguments], cwd=ROOT, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def compare_text(name: str, prompts: list[str]) -> bool:
    seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind: Any = (
        transformers.AutoModelForSeq2SeqLM
        if seq2seq
        else transformers.AutoModelForCausalLM
    )
    model = kind.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    equal = True
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        new = tokens if seq2seq else tokens[inputs.input_ids.shape[1] :]
        expected = tokenizer.decode(
            new, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        flags = ["--prompt", prompt, "--max-new-tokens", str(NEW_TOKENS)]
        text = example("generate", "--model", name, *flags).removesuffix("\n")
        verdict = "equal" if text == expected else f"DIFFERS from {expected!r}"
        print(f"{name}: {text!r}: {verdict}")
        equal &= text == expected
    return equal


def compare_depth(name: str, picture: Path) -> bool:
    """Gives transformers the very pixels that the example gave its model."""
    with tempfile.TemporaryDirectory() as folder:
        raw, output = Path(folder, "raw.safetensors"), Path(folder, "depth.png")
        example("depth", picture, "--model", name, "-o", output, "--tensors", raw)
        ours = load_file(raw)
    model = transformers.DPTForDepthEstimation.from_pretrained(name)
    expected = model(ours["pixel_values"]).predicted_depth
    error = float((ours["predicted_depth"] - expected).abs().max() / expected.max())
    print(f"{name}: largest error {error:.1e} of the largest value")
    return error <= DEPTH_TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="also compare its depth map")
    picture = parser.parse_args().picture
    torch.set_grad_enabled(False)
    results = [compare_text(name, prompts) for name, prompts in PROMPTS.items()]
    if picture:
        results.append(compare_depth("Intel/dpt-large", picture.resolve()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
