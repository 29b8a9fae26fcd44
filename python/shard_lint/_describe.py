"""Describes a PyTorch model to the planner."""

from __future__ import annotations

import argparse
import inspect
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import PlanError
from ._skeleton import library, skeleton
from ._units import join, units

if TYPE_CHECKING:
    from torch.nn import Module

_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def describe(model: Module) -> dict[str, Any]:
    import torch

    keys: dict[int, str] = {}
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        keys.setdefault(id(tensor), name)
    described: list[dict[str, Any]] = []
    for unit in units(model):
        is_module = isinstance(unit.value, torch.nn.Module)
        held = (
            [*unit.value.parameters(), *unit.value.buffers()]
            if is_module
            else [unit.value]
        )
        tensors = [
            {
                "key": keys[id(it)],
                "bytes": it.nbytes,
                "shape": list(it.shape),
                "kind": "weight" if isinstance(it, torch.nn.Parameter) else "buffer",
            }
            for it in held
        ]
        described.append(
            {
                "name": unit.name,
                "type": type(unit.value).__name__,
                "stack": unit.stack,
                "glued": bool(described) and not tensors,
                "resident": not is_module,
                "tensors": tensors,
            }
        )
    config = model.config
    return {
        "format": 1,
        "kind": "model description",
        "element_bytes": model.dtype.itemsize,
        "units": described,
        "config": json.loads(
            json.dumps(
                config.to_dict() if hasattr(config, "to_dict") else config, default=str
            )
        ),
        "python": {
            "class": type(model).__name__,
            "file": inspect.getsourcefile(type(model)),
            "libraries": [str(Path(torch.__file__).parents[1])],
            "bridged": hasattr(model, "_shard_lint_bridge"),
            "notes": [],
        },
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="shard_lint._describe")
    parser.add_argument("model")
    parser.add_argument("--class", dest="cls")
    parser.add_argument("--dtype", choices=_DTYPES)
    parser.add_argument("--keep-quantized", action="store_true")
    parser.add_argument("--trust-remote-code", action="store_true")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(argv)
    try:
        dtype = getattr(library("torch"), _DTYPES[args.dtype]) if args.dtype else None
        model = skeleton(
            args.cls, args.model, dtype=dtype, trust_remote_code=args.trust_remote_code
        )
        args.output.write_text(json.dumps(describe(model)))
    except PlanError as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None
    return 0


if __name__ == "__main__":
    main()
