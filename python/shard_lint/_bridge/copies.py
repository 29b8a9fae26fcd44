"""Copies a call's arguments to one device, and carries back what the call wrote to them."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import links, offloaded
from .links import Link
from .sides import Side
from .threads import thread

HOST = torch.device("cpu")
META = torch.device("meta")

_HOLD_NO_TENSOR = {type(None), bool, int, float, str, slice, torch.dtype}


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)
    elif type(value) not in _HOLD_NO_TENSOR and isinstance(value, Mapping):
        for item in value.values():
            yield from tensors_in(item)


def _entries(container: Any) -> list[tuple[Any, Any]]:
    is_mapping = isinstance(container, Mapping)
    return list(container.items() if is_mapping else enumerate(container))


class Copies:
    """The copies made for one call of a module. Whatever holds nothing to move is passed on as it is."""

    def __init__(
        self,
        device: torch.device,
        module: nn.Module,
        skipped: Collection[str] = (),
    ) -> None:
        self.device = device
        self.module = module
        self.skipped = skipped
        # By the identity of the original, so that one value that is passed twice is still one.
        self.made: dict[int, Any] = {}
        self.links: list[Link] = []
        self.containers: list[tuple[Any, Any, list[tuple[Any, Any]]]] = []

    def arguments(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        return [self.of(value) for value in args], {
            key: value if key in self.skipped else self.of(value)
            for key, value in kwargs.items()
        }

    def of(self, value: Any) -> Any:
        if type(value) in _HOLD_NO_TENSOR:
            return value
        if isinstance(value, Tensor) and value.device == self.device:
            return value
        if id(value) not in self.made:
            self.made[id(value)] = self._copy(value)
        return self.made[id(value)]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, torch.device):
            # On one GPU, the GPU that a caller names is the one on which the callee runs.
            is_gpu = value not in (HOST, META, self.device) and self.device != HOST
            return self.device if is_gpu else value
        if hasattr(value, "to") and not isinstance(value, (nn.Module, type)):
            return value.to(self.device)
        if not isinstance(value, (tuple, list, Mapping)):
            return value
        moved = {
            key: new
            for key, old in _entries(value)
            if key not in self.skipped and (new := self.of(old)) is not old
        }
        if not moved:
            return value
        if isinstance(value, tuple):
            items = [moved.get(index, item) for index, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        made: Any = copy.copy(value) if isinstance(value, (list, dict)) else dict(value)
        if isinstance(made, dict):
            # A copy of transformers' outputs has its keys in another order, and they are read by position too.
            made.clear()
        for key, item in _entries(value):
            made[key] = moved.get(key, item)
        self.containers.append((value, made, _entries(made)))
        return made

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _tensor(self, tensor: Tensor) -> Tensor:
        if torch.is_inference_mode_enabled():
            # A tensor that is made in inference mode does not count the writes to it.
            with torch.inference_mode(False), torch.no_grad():
                return self._tensor(tensor)
        original = offloaded.with_values(tensor, [*thread.running, self.module])
        for link in (*self.links, *thread.links):
            if link.module is self.module:
                found = link.counterpart(original, self.device)
                if found is not None:
                    return found
        made = original.to(self.device, copy=original is not tensor)
        if made is not tensor:
            sides = Side(original, original.device), Side(made, self.device)
            self.links.append(Link(*sides, self.module))
        return made

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def watch(self) -> None:
        """Prepares to see what code that runs unwatched writes to the copies."""
        with torch._C.DisableTorchFunction():
            for link in self.links:
                link.copy.remember_values_lazily()

    def keep(self) -> None:
        """Has the thread watch the copies from now on, for as long as they are used."""
        thread.links += self.links
        self.links = []

    def write_back(self) -> None:
        """Carries back what the call wrote to its arguments, and to what it kept of earlier ones."""
        self.keep()
        if thread.links:
            links.carry_writes(thread.links, ran=self.module)
        for original, made, before in self.containers:
            now = _entries(made)
            if [(key, id(it)) for key, it in now] == [
                (key, id(it)) for key, it in before
            ]:
                continue
            kept = {id(self.made.get(id(it), it)): it for _, it in _entries(original)}
            now = [(key, kept.get(id(it), it)) for key, it in now]
            if isinstance(original, list):
                original[:] = [item for _, item in now]
            else:
                original.clear()
                original.update(now)
