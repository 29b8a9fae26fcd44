"""Splits a transformers or diffusers model over GPUs, with no edit to its source.

    model = shard_lint.from_pretrained(AutoModelForCausalLM, "owner/name")

That plans a `device_map`, loads the model under it, and calls `bridge`. `check` tries any map with no GPU.
"""

from importlib.util import find_spec

if _missing := [name for name in ("torch", "accelerate") if not find_spec(name)]:
    raise ModuleNotFoundError(
        f"shard_lint needs {' and '.join(_missing)}; run `pip install {' '.join(_missing)}`",
        name=_missing[0],
    )

from ._bridge import bridge
from ._bridge.links import LostWriteError
from ._bridge.offloaded import OffloadError
from ._check import Join, check
from ._errors import DoesNotFit, PlanError, Remedy
from ._loading import from_pretrained
from ._planning import device_map

__all__ = [
    "DoesNotFit",
    "Join",
    "LostWriteError",
    "OffloadError",
    "PlanError",
    "Remedy",
    "bridge",
    "check",
    "device_map",
    "from_pretrained",
]
