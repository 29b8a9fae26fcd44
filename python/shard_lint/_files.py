"""Reads a model's small files and the headers of its weights, in a folder or on the Hub."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import PlanError

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
_FLOATS = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
_LONGEST_HEADER = 100_000_000


@dataclass(frozen=True)
class Stored:
    """A tensor in a checkpoint. `float_type` is torch's name for its type, if a model can compute in that."""

    shape: tuple[int, ...]
    bytes: int
    float_type: str | None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Files:
    """The files that `from_pretrained(name, **options)` would read."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        self.name = name
        self.is_local = Path(name).is_dir()
        self._options = options
        self._hub = {
            key: options[key] for key in HUB_OPTIONS if options.get(key) is not None
        }

    def json(self, file: str) -> dict[str, Any] | None:
        """The object in a JSON file, or `None` if there is no such file."""
        path = self._fetch(file)
        if path is None:
            return None
        try:
            value = json.loads(path.read_text(encoding="utf-8"))
        except ValueError as error:
            raise PlanError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(value, dict):
            raise PlanError(f"{path} does not hold a JSON object")
        return value

    def tensors(self, *, first_shard: bool = False) -> dict[str, Stored]:
        """The stored tensors. It is empty if there are none, or if only a download of the weights would tell."""
        variant = self._options.get("variant")
        variant = f".{variant}" if variant else ""
        stems = [("model", "safetensors"), ("diffusion_pytorch_model", "safetensors")]
        for stem, suffix in [*stems, ("pytorch_model", "bin")]:
            index = self.json(f"{stem}.{suffix}.index{variant}.json") or {}
            shards = sorted(set(index.get("weight_map", {}).values()))
            shards = shards or [f"{stem}{variant}.{suffix}"]
            found: dict[str, Stored] = {}
            for shard in shards[:1] if first_shard else shards:
                found.update(self._header(shard))
            if found:
                return found
        return {}

    def _in_repository(self, file: str) -> str:
        subfolder = self._options.get("subfolder")
        return f"{subfolder}/{file}" if subfolder else file

    def _fetch(self, file: str, *, download: bool = True) -> Path | None:
        if self.is_local:
            path = Path(self.name, self._in_repository(file))
            return path if path.is_file() else None
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        cached = {} if download else {"local_files_only": True, "force_download": False}
        try:
            options = self._hub | cached
            return Path(
                hf_hub_download(self.name, self._in_repository(file), **options)
            )
        except EntryNotFoundError:
            return None

    def _header(self, file: str) -> dict[str, Stored]:
        path = self._fetch(file, download=False)
        if path is not None:
            return _pickled(path) if file.endswith(".bin") else _safetensors(path)
        if self.is_local or file.endswith(".bin") or self._hub.get("local_files_only"):
            return {}
        from huggingface_hub import parse_safetensors_file_metadata

        options = {key: self._hub.get(key) for key in ("revision", "token")}
        try:
            header = parse_safetensors_file_metadata(
                self.name, self._in_repository(file), **options
            )
        except Exception:  # noqa: BLE001  The Hub's client has no one type for a file that is out of reach.
            return {}
        return {name: _stored(vars(entry)) for name, entry in header.tensors.items()}


def _stored(entry: Mapping[str, Any]) -> Stored:
    start, end = entry["data_offsets"]
    return Stored(tuple(entry["shape"]), end - start, _FLOATS.get(entry["dtype"]))


def _safetensors(path: Path) -> dict[str, Stored]:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length if length <= _LONGEST_HEADER else 0))
        header.pop("__metadata__", None)
        return {name: _stored(entry) for name, entry in sorted(header.items())}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PlanError(
            f"{path} is not a safetensors file; download it again, with Git LFS if it is in a clone"
        ) from error


def _pickled(path: Path) -> dict[str, Stored]:
    import torch

    def stored(tensor: Any) -> Stored:
        kind = str(tensor.dtype).removeprefix("torch.")
        float_type = kind if kind in _FLOATS.values() else None
        return Stored(tuple(tensor.shape), tensor.nbytes, float_type)

    try:
        tensors = dict(torch.load(path, map_location="meta", weights_only=True))
    except Exception:  # noqa: BLE001  A pickle can fail in any way, and a plan can do without it.
        return {}
    return {name: stored(it) for name, it in tensors.items() if torch.is_tensor(it)}
