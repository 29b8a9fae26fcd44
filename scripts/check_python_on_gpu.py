#!/usr/bin/env python3
"""Checks the Python package on real GPUs, with random models and no network. It exits with 1 if a row fails.

With one GPU, the CPU takes the place of a second one, and computes its own modules.
"""

import copy
import gc
import itertools
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import shard_lint
import torch
import transformers
from accelerate import dispatch_model
from torch import Tensor, nn

Row = tuple[str, bool]

MIB = 1 << 20
ARCHITECTURES = (
    *("bloom", "falcon", "gemma2", "gpt2", "gpt_neox", "llama"),
    *("mistral", "mixtral", "olmo2", "opt", "phi3", "qwen3"),
)
DEVICES: list[int | str] = [0, 1 if torch.cuda.device_count() > 1 else "cpu"]
UNCOUNTED_WRITES: dict[str, Callable[[Tensor], object]] = {
    "`.data`": lambda x: x.data.add_(1),
    "DLPack": lambda x: torch.from_dlpack(x.detach()).add_(1),
}


def language_model(kind: str, width: int, layers: int) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=8,
        vocab_size=1024,
        pad_token_id=0,
        tie_word_embeddings=False,
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokens(length: int) -> Tensor:
    return (1 + torch.arange(length, device=0) % 1000)[None]


def logits(model: Any, length: int) -> Tensor:
    """Those of a prompt's last token, and of three more."""
    steps = model.generate(
        tokens(length),
        min_new_tokens=4,
        max_new_tokens=4,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat([step.cpu() for step in steps.logits])


def error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def placed(model: nn.Module, places: dict[str, int | str]) -> Any:
    return dispatch_model(copy.deepcopy(model), places, main_device=DEVICES[-1])


def cut_everywhere(model: nn.Module) -> dict[str, int | str]:
    """Deals the smallest modules that hold tensors to the two devices in turn."""
    holders = [
        name
        for name, module in model.named_modules()
        if [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    ]
    return dict(zip(holders, itertools.cycle(DEVICES)))


def joins() -> Iterator[Row]:
    """`check` must foresee whether a cut model fails, and `bridge` must make it run."""
    for kind in ARCHITECTURES:
        model = language_model(kind, width=64, layers=2)
        places = cut_everywhere(model)
        on_gpus = {name: DEVICES.index(place) for name, place in places.items()}
        foreseen = bool(shard_lint.check(model, on_gpus, tokens(8).cpu()))
        try:
            fails = placed(model, places)(tokens(8)) is None
        except RuntimeError:
            fails = True
        bridged = shard_lint.bridge(placed(model, places))
        off = error(logits(bridged, 8), logits(model.to(0), 8))
        yield (
            f"{kind}, cut everywhere: fails {fails}, foreseen {foreseen}; bridged, the logits differ by {off:.0e}",
            fails == foreseen and off < 1e-4,
        )


class Writer(nn.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor, write: Callable[[Tensor], object]) -> Tensor:
        write(x)
        return x * 2


class Caller(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), Writer(4, 4)

    def forward(self, x: Tensor, write: Callable[[Tensor], object]) -> Tensor:
        hidden = self.first(x)
        return self.second(hidden, write) + hidden


@torch.no_grad()  # type: ignore[untyped-decorator]
def writes() -> Iterator[Row]:
    model, x = Caller(), torch.rand(2, 4)
    for name, write in UNCOUNTED_WRITES.items():
        places = {"first": DEVICES[1], "second": DEVICES[0]}
        found = shard_lint.bridge(placed(model, places))(x, write)
        yield (
            f"a layer writes to its argument through {name}",
            error(found.cpu(), model(x, write)) < 1e-4,
        )


def plans() -> Iterator[Row]:
    """A Llama of 1.6 GiB must give the same logits under each budget, and stay within it."""
    length, model = 2048, language_model("llama", width=2048, layers=8)
    budgets: dict[str, dict[Any, int]] = {
        "resident": {0: 4096 * MIB},
        "CPU offload": {0: 1280 * MIB, "cpu": 4096 * MIB},
        "disk offload": {0: 1280 * MIB, "disk": 4096 * MIB},
    }
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        expected = logits(model.to(0), length)
        for name, budget in budgets.items():
            del model
            gc.collect()
            before = torch.cuda.memory_allocated(0)
            torch.cuda.reset_peak_memory_stats(0)
            model = shard_lint.from_pretrained(
                transformers.AutoModelForCausalLM,
                folder,
                max_memory=budget,
                length=length + 4,
                offload_folder=f"{folder}/offload",
            )
            off = error(logits(model, length), expected)
            peak = torch.cuda.max_memory_allocated(0) - before
            yield (
                f"{name}: the logits differ by {off:.0e}; peak {peak // MIB} MiB of {budget[0] // MIB}",
                off < 1e-4 and peak <= budget[0],
            )


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU: check `nvidia-smi`, and that torch has CUDA")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    all_pass = True
    for text, passes in itertools.chain(joins(), writes(), plans()):
        print("pass" if passes else "FAIL", text, flush=True)
        all_pass &= passes
    return 0 if all_pass else 1


if __name__ == "__main__":
    sys.exit(main())
