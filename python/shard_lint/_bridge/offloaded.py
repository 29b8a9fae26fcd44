"""Finds the value of a weight that accelerate has offloaded, and has replaced with a tensor on the meta device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_MARK = "shard_lint_copy_of"
_PROPERTIES_WITH_VALUES = {"data", "T", "mT", "H", "mH", "real", "imag"}
_METHODS_WITHOUT_VALUES = {
    "__len__",
    "data_ptr",
    "dim",
    "element_size",
    "is_complex",
    "is_contiguous",
    "is_floating_point",
    "ndimension",
    "nelement",
    "numel",
    "size",
    "stride",
}


class OffloadError(RuntimeError):
    """The model does something to an offloaded weight that would be lost."""


def hooks(module: nn.Module) -> Sequence[Any]:
    """accelerate's hooks on this module."""
    hook = vars(module).get("_hf_hook")
    return () if hook is None else getattr(hook, "hooks", (hook,))


def offloading_hook(module: nn.Module) -> Any:
    return next((it for it in hooks(module) if getattr(it, "offload", False)), None)


def own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None:
            yield name, tensor


def needs_values(function: Any) -> bool:
    """Whether an operation reads more of its operand than a tensor on the meta device has."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        return getattr(function.__self__, "__name__", "") in _PROPERTIES_WITH_VALUES
    return name not in _METHODS_WITHOUT_VALUES


@dataclass(frozen=True)
class Weight:
    name: str
    placeholder: Tensor
    # Where its module computes.
    device: torch.device
    stored: Callable[[], Tensor]

    def read(self) -> Tensor:
        """A copy, which refuses the writes and gradients that could not reach the stored value."""
        value = self.stored().detach().to(self.device, self.placeholder.dtype)
        setattr(value.untyped_storage(), _MARK, self.name)
        if self.placeholder.requires_grad and torch.is_grad_enabled():
            refuse_gradient(value.requires_grad_(), self.name)
        return value


def find(placeholder: Tensor, modules: Sequence[nn.Module]) -> Weight | None:
    """The weight that a meta tensor stands for. `modules` are those that are running, the outermost first."""
    for scope in reversed(modules):
        for path, owner in scope.named_modules():
            for leaf, tensor in own_tensors(owner):
                if tensor is not placeholder:
                    continue
                name = f"{path}.{leaf}".lstrip(".")
                hook = offloading_hook(owner)
                if hook is not None:
                    stored = partial(hook.weights_map.__getitem__, leaf)
                    device = torch.device(hook.execution_device)
                    return Weight(_shown(scope, name), tensor, device, stored)
                if found := _among_others(scope, name, tensor):
                    return found
    return None


def with_values(value: Any, modules: Sequence[nn.Module]) -> Any:
    """An operation's arguments, with its value in the place of each offloaded weight."""
    if isinstance(value, Tensor):
        weight = find(value, modules) if value.is_meta else None
        return weight.read() if weight else value
    if type(value) in (tuple, list):
        return type(value)(with_values(item, modules) for item in value)
    if type(value) is dict:
        return {key: with_values(item, modules) for key, item in value.items()}
    return value


def _among_others(scope: nn.Module, name: str, placeholder: Tensor) -> Weight | None:
    """A weight whose own module has no hook is in the store that the hooks of the others read."""
    for path, module in scope.named_modules():
        hook = offloading_hook(module)
        prefix = hook and getattr(hook.weights_map, "prefix", None)
        if prefix is not None:
            key = prefix.removesuffix(f"{path}." if path else "") + name
            stored = partial(hook.weights_map.dataset.__getitem__, key)
            device = torch.device(hook.execution_device)
            return Weight(_shown(scope, name), placeholder, device, stored)
    return None


def _shown(scope: nn.Module, name: str) -> str:
    return f"{type(scope).__name__}.{name}"


def storage_of(tensor: Tensor) -> torch.UntypedStorage | None:
    is_plain = tensor.layout == torch.strided and torch._C._has_storage(tensor)
    return tensor.untyped_storage() if is_plain else None


def copied_weight(tensor: Tensor) -> str | None:
    """The name of the offloaded weight whose copy the tensor is, or is a view of."""
    return getattr(storage_of(tensor), _MARK, None)


def refuse_write(tensor: Tensor) -> None:
    if name := copied_weight(tensor):
        raise OffloadError(
            f"the model writes to `{name}`, which is offloaded, so the write would be lost; "
            "give that module a GPU in the device map"
        )


def refuse_gradient(weight: Tensor, name: str) -> None:
    def refuse(_: Tensor) -> None:
        raise OffloadError(
            f"`{name}` is offloaded, so its gradient would be lost; "
            "freeze it with `requires_grad_(False)`, or give its module a GPU in the device map"
        )

    weight.register_hook(refuse)
