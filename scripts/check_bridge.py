"""Runs small copies of many architectures with and without `shard_lint.bridge`, under the finest device maps.

Usage: python scripts/check_bridge.py FOLDER [TYPE ...]  (needs the package, transformers, diffusers and accelerate)

FOLDER has the records that `score_pytorch.py` takes, and the oracle that made them. It shrinks a model, and finds its
joins without any code of the package. Each fault is printed, and then how many architectures pass each measure.
"""

import argparse
import copy
import json
import logging
import multiprocessing
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import shard_lint
import torch
from accelerate import dispatch_model

Inputs = dict[str, Any]
SECONDS = 300


def lines(joins: list[Any]) -> str:
    return ", ".join(join.site for join in joins)


class Calling(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, call: Callable[..., None]) -> None:
        super().__init__()
        self.model, self.call = model, call
        self._skip_keys_device_placement = model._skip_keys_device_placement

    def forward(self, **inputs: Any) -> None:
        self.call(self.model, **inputs)


class Subject:
    """One small model. Each measure gives its fault, an empty text, or None if it does not apply."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.oracle = oracle = import_module("oracle")
        self.labels: Inputs = {}
        if row["file"].startswith("diffusers"):
            self.model, self.inputs = import_module("oracle_diffusers").build(
                row["class"]
            )
            self.model._skip_keys_device_placement = self.model._skip_keys
            # Until then, a weight that `weight_norm` computes has a graph, and cannot be copied.
            self.run(self.model)
        else:
            kind = row["model_type"]
            [cls] = [
                it for it in oracle.model_classes(kind) if it.__name__ == row["class"]
            ]
            config = oracle.CONFIG_MAPPING[kind]()
            self.model, self.inputs, self.labels, _ = oracle.drive(
                cls, config, oracle.RECIPES
            )
        self.listed = oracle.finest_map(self.model, row["effective"])
        self.unlisted = oracle.finest_map(self.model, ())
        self.expected = self.run(copy.deepcopy(self.model))

    def run(self, model: Any) -> Any:
        torch.manual_seed(0)
        with torch.no_grad():
            return model(**copy.deepcopy({**self.inputs, **self.labels}))

    def differs(self, *outputs: Any) -> str:
        pairs = zip(*map(self.oracle.tensors_in, outputs), strict=True)
        same = (
            a.shape == b.shape and ((a == b) | a.isnan() & b.isnan()).all()
            for a, b in pairs
        )
        return "" if all(same) else "the outputs differ"

    def bridged(self, device_map: dict[str, int]) -> str:
        outputs: list[Any] = []
        model = shard_lint.bridge(copy.deepcopy(self.model))
        model.register_forward_hook(lambda _, __, output: outputs.append(output))
        run = self.oracle.observe(model, device_map, self.inputs, self.labels)
        return run.error or lines(run.joins) or self.differs(outputs[0], self.expected)

    def generating(self) -> str | None:
        """The oracle calls `forward`, so it is given a module whose `forward` generates."""
        inputs = {k: v for k, v in self.inputs.items() if k != "decoder_input_ids"}
        outputs: list[Any] = []

        def generate(model: Any, **inputs: Any) -> None:
            outputs.append(model.generate(**inputs, max_new_tokens=3, num_beams=beams))

        for beams in (2, 1):
            try:
                torch.manual_seed(0)
                generate(copy.deepcopy(self.model), **copy.deepcopy(inputs))
                break
            except Exception:  # noqa: BLE001, S112
                continue
        else:
            return None
        outer = Calling(shard_lint.bridge(copy.deepcopy(self.model)), generate)
        device_map = {
            f"model.{name}".rstrip("."): gpu for name, gpu in self.listed.items()
        }
        run = self.oracle.observe(outer, device_map, inputs, {})
        return run.error or lines(run.joins) or self.differs(*outputs)

    def offloaded(self) -> str:
        modules = dict(self.model.named_modules())
        device_map = {
            name: "disk" if name in modules else "cpu" for name in self.listed
        }
        for name in self.model.state_dict():
            if not self.oracle.look_up(self.listed, name):
                device_map[name] = "cpu"
        with tempfile.TemporaryDirectory() as folder:
            model = dispatch_model(
                copy.deepcopy(self.model), device_map, offload_dir=folder
            )
            return self.differs(self.run(shard_lint.bridge(model)), self.expected)

    def checked(self) -> str:
        run = self.oracle.observe(self.model, self.listed, self.inputs, self.labels)
        device_map = {name: gpu - 1 for name, gpu in self.listed.items()}
        for name in run.unmapped:
            parent = name.rpartition(".")[0] + "."
            siblings = (
                gpu for key, gpu in device_map.items() if key.startswith(parent)
            )
            device_map[name] = next(siblings, 0)
        joins = shard_lint.check(self.model, device_map, {**self.inputs, **self.labels})
        if joins and self.labels:
            joins += shard_lint.check(self.model, device_map, self.inputs)
        ours = {(join.class_name, join.line) for join in joins}
        theirs = {(join.cls, join.line) for join in run.joins}
        return (
            ""
            if ours == theirs
            else f"only ours: {ours - theirs}, only the oracle's: {theirs - ours}"
        )


MEASURES: dict[str, Callable[[Subject], str | None]] = {
    "bridged, with the listed classes whole": lambda it: it.bridged(it.listed),
    "bridged, with nothing whole": lambda it: it.bridged(it.unlisted),
    "bridged, in `generate`": Subject.generating,
    "bridged, with every module on disk": Subject.offloaded,
    "not bridged, `check` lists the oracle's joins": Subject.checked,
}


def examine(row: dict[str, Any]) -> dict[str, str | None]:
    faults = {}
    subject = None
    for name, measure in MEASURES.items():
        try:
            subject = subject or Subject(row)
            faults[name] = measure(subject)
        except Exception as error:  # noqa: BLE001
            faults[name] = f"{type(error).__name__}: {error}"[:300]
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("types", nargs="*")
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder))
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    texts = [file.read_text() for file in sorted(args.folder.glob("observed*.jsonl"))]
    rows = [json.loads(line) for text in texts for line in text.splitlines()]
    rows = [row for row in rows if not args.types or row["model_type"] in args.types]
    # The imports are paid for once, and each architecture has a process of its own.
    import_module("oracle_diffusers")
    examine(rows[0])
    passed: Counter[str] = Counter()
    tried: Counter[str] = Counter()
    for row in rows:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            faults = pool.apply_async(examine, [row]).get(SECONDS)
        for measure, fault in faults.items():
            passed[measure] += fault == ""
            tried[measure] += fault is not None
            if fault:
                print(
                    f"{row['model_type']} {row['class']}: {measure}: {fault}",
                    flush=True,
                )
    for measure, count in passed.items():
        print(f"{measure}: {count} of {tried[measure]}")


if __name__ == "__main__":
    main()
