"""Puts a copy of a model on virtual GPUs, as `from_pretrained` would put it on real ones."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate import dispatch_model
from accelerate.hooks import remove_hook_from_module
from torch import nn

from .._bridge.copies import HOST, tensors_in
from .._bridge.install import skipped_keys
from .joins import Joins
from .virtual import Devices, Kernels, label, virtual

# torch keeps the number of a device in a signed byte.
_MOST_GPUS = 128


@dataclass
class Run:
    model: nn.Module
    first: torch.device
    joins: Joins

    def given(self, inputs: Any) -> Any:
        """A copy of the inputs, on the first GPU."""
        with torch._C.DisableTorchFunction():
            inputs = copy.deepcopy(inputs)
            for tensor in tensors_in(inputs):
                label(tensor, self.first)
        return inputs


def _place(name: str, device: Any) -> str:
    """An entry of the map, with a virtual GPU for a real one."""
    if device == "disk":
        return "disk"
    try:
        if isinstance(device, int) and not 0 <= device < _MOST_GPUS:
            raise ValueError(device)
        return str(virtual(device))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            f'the device map puts `{name}` on {device!r}; use a GPU\'s number below {_MOST_GPUS}, "cpu" or "disk"'
        ) from None


def _look_up(places: Mapping[str, str], name: str) -> str:
    while name and name not in places:
        name = name.rpartition(".")[0]
    return places.get(name, "cpu")


def _copy(model: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses a tensor that has a graph, such as the weight that `weight_norm` computes."""
    values = (value for module in model.modules() for value in vars(module).values())
    computed = (it for it in values if isinstance(it, torch.Tensor) and not it.is_leaf)
    return copy.deepcopy(model, {id(it): it.detach().clone() for it in computed})


@contextmanager
def dispatched(model: nn.Module, device_map: Mapping[str, Any]) -> Iterator[Run]:
    """Inside the block, the copy and all that is done with tensors are on virtual GPUs."""
    if not isinstance(device_map, Mapping):
        raise TypeError(
            f"the device map must be a dict of names and devices, and not {device_map!r}; "
            "`shard_lint.device_map(model, max_memory)` makes one"
        )
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if tensor.device != HOST:
            raise ValueError(
                f"`{name}` is on the device `{tensor.device}`, but a check runs the model on the CPU; "
                "load it with no `device_map`, or build a small one from its config"
            )
    places = {name: _place(name, device) for name, device in device_map.items()}
    gpus = (torch.device(it) for it in places.values() if it not in ("cpu", "disk"))
    first = min(gpus, key=lambda gpu: gpu.index, default=HOST)

    model = remove_hook_from_module(_copy(model), recurse=True)
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        place = _look_up(places, name)
        label(tensor, HOST if place == "disk" else torch.device(place))
    joins = Joins(model)
    with TemporaryDirectory() as folder, Devices(joins), Kernels(joins):
        dispatch_model(
            model,
            places,
            main_device=str(first),
            offload_dir=folder,
            skip_keys=list(skipped_keys(model)),
        )
        joins.by_line.clear()
        yield Run(model, first, joins)
