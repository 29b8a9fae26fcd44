"""Describes a PyTorch model to the planner: its units in order, their tensors, and its config."""

from __future__ import annotations

import argparse
import inspect
import json
import logging
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import PlanError
from ._files import Files, Stored
from ._quantization import Quantization, settings_of
from ._skeleton import library, skeleton, torch_dtype
from ._tensors import Tensors, size_text
from ._units import Unit, units

if TYPE_CHECKING:
    from torch.nn import Module

_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def describe(
    model: Module,
    *,
    dtype: Any = None,
    quantization_config: Any = None,
    keep_quantized: bool | None = False,
    train: bool | None = None,
) -> dict[str, Any]:
    """The planner's description of a model, which may be on the meta device. The model is left as it is.

    Args:
        model: Any module. Sizes are those that it will have once `from_pretrained` has loaded it.
        dtype: The type that it will be loaded in, if that is not the one it was built in.
        quantization_config: The quantization that it will be loaded with, if its config has none.
        keep_quantized: Whether FP8 and MXFP4 weights stay packed. With `None`, transformers is asked about this machine.
        train: Whether to mark the weights that require a gradient as trainable. By default only adapters are.
    """
    if not isinstance(model, library("torch").nn.Module):
        raise PlanError(
            f"a model must be a torch.nn.Module, and not {type(model).__name__}"
        )
    parts = units(model)
    if train is None:
        train = hasattr(model, "peft_config")
    # With nothing marked, the planner trains every weight.
    is_partly_frozen = not all(it.requires_grad for it in model.parameters())
    tensors = Tensors(model, dtype and torch_dtype(dtype), train and is_partly_frozen)
    config = getattr(model, "config", None)
    settings = settings_of(config, quantization_config)
    if settings.get("dequantize"):
        settings = {}
    note = None
    if settings and getattr(model, "hf_quantizer", None) is not None:
        note = tensors.read_packed(Quantization(settings))
    elif settings:
        note = tensors.pack(
            Quantization(settings), _heaviest_stack(parts), keep_quantized
        )
    return {
        "format": 1,
        "kind": "model description",
        "element_bytes": tensors.dtype.itemsize,
        "units": [_unit(part, tensors, is_first=part is parts[0]) for part in parts],
        "config": _config_of(model, settings),
        "python": {
            **_class_of(model),
            "models": [
                {"name": name, **_class_of(it)}
                for name, it in _models_in(model)
                if name
            ],
            "libraries": _libraries(),
            "bridged": hasattr(model, "_shard_lint_bridge"),
            "notes": [note] if note else [],
        },
    }


def _unit(unit: Unit, tensors: Tensors, *, is_first: bool) -> dict[str, Any]:
    held = {it.key: it for it in map(tensors.__getitem__, unit.tensors())}.values()
    return {
        "name": unit.name,
        "type": type(unit.value).__name__,
        "stack": unit.stack and list(unit.stack),
        "glued": not held and not is_first,
        "resident": unit.is_read or any(it.resident for it in held),
        "converting": max((it.converting for it in held), default=0),
        "tensors": [
            {"key": it.key, "bytes": it.bytes, "shape": list(it.shape), "kind": it.kind}
            for it in held
        ],
    }


def _heaviest_stack(parts: Sequence[Unit]) -> str:
    sizes = Counter[str]()
    for part in parts:
        if part.stack:
            sizes[part.stack[0]] += sum(it.numel() for it in part.tensors())
    heaviest = max(sizes, key=sizes.__getitem__, default="")
    # A quantization names modules as they were before PEFT wrapped the model.
    return heaviest.removeprefix("base_model.model.")


def _models_in(model: Module) -> list[tuple[str, Module]]:
    """The modules that are models of their own, with the root first if it is one. PEFT's wrapper is none."""
    named = model.named_modules()
    return [it for it in named if hasattr(type(it[1]), "_no_split_modules")]


def _config_of(model: Module, quantization: Mapping[str, Any]) -> Any:
    config: Any = getattr(model, "config", None)
    values = config.to_dict() if hasattr(config, "to_dict") else config
    values = dict(values) if isinstance(values, Mapping) else {}
    if "architectures" in values:
        # The head that is loaded decides the workload, and it need not be the one that was saved.
        values["architectures"] = [type(it).__name__ for _, it in _models_in(model)[:1]]
    values.pop("quantization_config", None)
    if quantization:
        values["quantization_config"] = quantization
    # JSON has no infinity, which some configs hold.
    text = json.dumps(values, default=str, skipkeys=True)
    return json.loads(text, parse_constant=lambda _: None) or None


def _class_of(model: Module) -> dict[str, str | None]:
    try:
        file = inspect.getsourcefile(type(model))
    except (TypeError, OSError):
        file = None
    file = str(Path(file).resolve()) if file and Path(file).is_file() else None
    return {"class": type(model).__name__, "file": file}


def _libraries() -> list[str]:
    """The folders that the libraries in use were imported from."""
    modules = (
        sys.modules.get(it) for it in ("transformers", "diffusers", "peft", "torch")
    )
    files = (getattr(it, "__file__", None) for it in modules)
    return list(dict.fromkeys(str(Path(it).parents[1]) for it in files if it))


def _disagreement(model: Module, stored: Mapping[str, Stored]) -> str | None:
    """How a checkpoint differs from the model of its config, if by much."""
    ours = model.state_dict(keep_vars=True)
    is_quantized = bool(settings_of(model.config))
    for name, it in stored.items():
        is_packed = is_quantized and (it.float_type is None or it.shape[-1:] == (1,))
        if name in ours and ours[name].shape != it.shape and not is_packed:
            return f"`{name}` has the shape {list(it.shape)} in the checkpoint and {list(ours[name].shape)} by the config"
    if is_quantized:
        return None
    # Loading renames and merges tensors, so only the number of elements can be compared. A tie may be stored twice.
    held = sum(it.elements for it in stored.values())
    least = sum(it.numel() for it in model.parameters())
    if held < 0.9 * least:
        return f"the checkpoint holds only {held / least:.0%} of the model's weights"
    if held > 1.1 * sum(it.numel() for it in ours.values()):
        shapes = {tuple(it.shape) for it in ours.values()}
        name = max(
            stored, key=lambda it: (stored[it].shape not in shapes, stored[it].bytes)
        )
        extra = sum(it.bytes for it in stored.values()) * (1 - least / held)
        return f"the checkpoint holds about {size_text(extra)} that will not be loaded, such as `{name}`"
    return None


def _describe_stored(args: argparse.Namespace) -> dict[str, Any]:
    options = {
        key: getattr(args, key)
        for key in ("revision", "subfolder", "trust_remote_code")
    }
    options = {key: value for key, value in options.items() if value}
    dtype = args.dtype and torch_dtype(_DTYPES[args.dtype])
    model = skeleton(args.cls, args.model, dtype=dtype, **options)
    description = describe(model, keep_quantized=args.keep_quantized)
    files, notes = Files(args.model, options), description["python"]["notes"]
    # On the Hub each shard's header would cost a request.
    stored = (
        files.tensors() if files.is_local and not hasattr(model, "peft_config") else {}
    )
    if stored and (difference := _disagreement(model, stored)):
        # The library builds the config's model whatever is stored, so that is still the model to plan.
        notes.append(
            f"{difference}. The map is for the {type(model).__name__} that config.json describes; "
            "if that is not the model, correct the config or give --class"
        )
    largest = max(stored.values(), key=lambda it: it.bytes, default=None)
    is_narrow = largest is not None and largest.float_type in ("float16", "bfloat16")
    if is_narrow and not dtype and description["element_bytes"] > 2:
        notes.append(
            "the weights are stored in 16 bits, but by default they load in 32; if you will pass a `dtype`, give --dtype too"
        )
    return description


def _in_flags(text: str) -> str:
    text = text.replace("`trust_remote_code=True`", "--trust-remote-code")
    return text.replace("`keep_quantized=True`", "--keep-quantized")


def main(argv: Sequence[str] | None = None) -> int:
    """Writes the description of a folder or a Hub id. It exits with 2 and one message if it cannot."""
    parser = argparse.ArgumentParser(prog="shard_lint._describe")
    parser.add_argument("model")
    parser.add_argument("--class", dest="cls")
    parser.add_argument("--revision")
    parser.add_argument("--subfolder")
    parser.add_argument("--dtype", choices=_DTYPES)
    parser.add_argument("--keep-quantized", action="store_true")
    parser.add_argument("--trust-remote-code", action="store_true")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args(argv)
    disabled = logging.root.manager.disable
    try:
        # The libraries remark on configs and on missing kernels, which is of no use to a plan.
        logging.disable(logging.CRITICAL)
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            description = _describe_stored(args)
        python = description["python"]
        python["notes"] = [_in_flags(note) for note in python["notes"]]
        args.output.write_text(json.dumps(description), encoding="utf-8")
    except (PlanError, OSError) as error:
        parser.exit(2, f"{_in_flags(str(error))}\n")
    except Exception as error:  # noqa: BLE001  A model's own code runs here, and may raise anything.
        parser.exit(
            2, f"cannot describe {args.model}: {type(error).__name__}: {error}\n"
        )
    finally:
        logging.disable(disabled)
    return 0


if __name__ == "__main__":
    main()
