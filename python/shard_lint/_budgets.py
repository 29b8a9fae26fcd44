"""The memory that a plan may use: what the caller gives, or what is free on this machine."""

from __future__ import annotations

import logging
import math
import numbers
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import PlanError
from ._skeleton import library

if TYPE_CHECKING:
    from torch.nn import Module

logger = logging.getLogger("shard_lint")

# The limit and the use of this process's control group, under version 2 and version 1.
_CONTROL_GROUP = Path("/sys/fs/cgroup")
_LIMITS = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def given(max_memory: Mapping[Any, Any]) -> dict[str, str]:
    """accelerate's `max_memory`, in the program's words. The program judges the devices and the sizes."""

    def text(size: Any) -> str | None:
        if isinstance(size, numbers.Real) and math.isfinite(size):
            return f"{math.floor(size)}B"
        return size if isinstance(size, str) else None

    sizes = max_memory.items() if isinstance(max_memory, Mapping) else ()
    budgets = {str(device): budget for device, size in sizes if (budget := text(size))}
    if not budgets or len(budgets) != len(max_memory):
        raise PlanError(
            f'`max_memory` must give each device one size, as in {{0: "24GiB", "cpu": "64GiB"}}, and not be {max_memory!r}'
        )
    return budgets


def free(model: Module) -> dict[str, str]:
    """What is free on each GPU and on the host, with what the model itself holds there now."""
    held = Counter[Any]()
    for tensor in (*model.parameters(), *model.buffers()):
        if not tensor.is_meta:
            held["cpu" if tensor.is_cpu else tensor.device.index] += (
                tensor.numel() * tensor.element_size()
            )
    budgets, gpus = {}, _gpus()
    for gpu in range(gpus.device_count() if gpus else 0):
        try:
            size = gpus.mem_get_info(gpu)[0]
        except RuntimeError as error:
            logger.warning(
                "GPU %d is left out, since its memory cannot be read: %s", gpu, error
            )
            continue
        size += gpus.memory_reserved(gpu) - gpus.memory_allocated(gpu) + held[gpu]
        # Kernels and the libraries' workspaces load later, and no plan counts them.
        budgets[str(gpu)] = f"{size - min(512 << 20, size // 16)}B"
    return budgets | {"cpu": f"{_free_on_host() * 9 // 10 + held['cpu']}B"}


def with_cards(budgets: Mapping[str, str]) -> dict[str, str]:
    """The same budgets, with the name of each card that this machine has, from which the planner estimates speed."""
    gpus = _gpus()
    present = map(str, range(gpus.device_count() if gpus else 0))
    named = {
        gpu: f"{gpus.get_device_name(int(gpu))}@{budgets[gpu]}"
        for gpu in present
        if budgets.get(gpu, "")[:1].isdigit()
    }
    return {**budgets, **named}


def _gpus() -> Any:
    """torch's module for the GPUs that a device map's numbers stand for, or `None` if there are none."""
    torch = library("torch")
    kinds = (getattr(torch, kind, None) for kind in ("cuda", "xpu"))
    return next((it for it in kinds if it and it.is_available()), None)


def _free_on_host() -> int:
    """In a container psutil reports the whole machine, so the container's limit counts too."""
    size = int(library("psutil").virtual_memory().available)
    for limit, statistics, used in _LIMITS:
        try:
            words = (_CONTROL_GROUP / statistics).read_text().split()
            left = int((_CONTROL_GROUP / limit).read_text()) - int(
                words[words.index(used) + 1]
            )
        except (OSError, ValueError):
            continue
        size = min(size, max(left, 0))
    return size
