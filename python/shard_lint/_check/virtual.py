"""Virtual GPUs. Everything computes on the CPU, and each storage is labelled with the device that it stands on.

Code sees GPU `n` as the device `cpu:n`. A storage with no label is a temporary inside one of torch's functions, which
torch would have made on the right device, so it mixes with any.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .._bridge import offloaded
from .._bridge.copies import HOST, tensors_in
from .joins import Joins

_LABEL = "shard_lint_device"
# With no `device`, these make their result on the CPU, wherever the numbers that they are given are.
_FACTORIES = {
    "arange",
    "empty",
    "eye",
    "full",
    "linspace",
    "ones",
    "rand",
    "randint",
    "randn",
    "randperm",
    "tensor",
    "zeros",
}


def virtual(device: int | str | torch.device) -> torch.device:
    """The virtual device for a real one."""
    if isinstance(device, int):
        return torch.device("cpu", device)
    real = torch.device(device)
    return (
        real if real.type in ("cpu", "meta") else torch.device("cpu", real.index or 0)
    )


def _storage(tensor: Tensor) -> Any:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if tensor.is_meta:
        return None
    return (
        tensor if tensor.layout == torch.strided else tensor._values()
    ).untyped_storage()


def device_of(tensor: Tensor) -> torch.device | None:
    return getattr(_storage(tensor), _LABEL, None)


def label(tensor: Tensor, device: torch.device) -> Tensor:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, _LABEL, device)
    return tensor


def _label_new(value: Any, device: torch.device) -> None:
    for tensor in tensors_in(value):
        if device_of(tensor) is None:
            label(tensor, device)


class _Transfer(torch.autograd.Function):  # type: ignore[misc]
    """A copy between devices, whose gradient goes back."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor, source: torch.device, target: torch.device) -> Tensor:
        return label(tensor.clone(), target)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.source = inputs[1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return label(gradient.clone(), context.source), None, None


def _take_target(
    name: str, args: list[Any], kwargs: dict[str, Any]
) -> torch.device | None:
    """The device that a call asks for its result to be on. The arguments are changed to ask for the CPU."""
    named = kwargs.get("device")
    if name in ("to", "type_as", "cuda") and len(args) > 1:
        if isinstance(args[1], Tensor):
            return device_of(args[1])
        named = args[1] if isinstance(args[1], (int, str, torch.device)) else named
    if named is None:
        return {"cpu": HOST, "cuda": virtual(0)}.get(name)
    target = virtual(named)
    if target.type == "meta":
        return None
    if "device" in kwargs:
        kwargs["device"] = HOST
    else:
        args[1] = HOST
    return target


class Devices(TorchFunctionMode):  # type: ignore[misc]
    """Answers the code that asks for a tensor's device, or that names one."""

    def __init__(self, joins: Joins) -> None:
        super().__init__()
        self.joins = joins

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__" and function == Tensor.device.__get__:
            return device_of(args[0]) or function(*args)
        if not offloaded.needs_values(function):
            return function(*args, **kwargs or {})
        args, kwargs = list(args), dict(kwargs or {})
        absent = (it for it in tensors_in((args, kwargs)) if it.is_meta)
        if any(offloaded.find(it, [self.joins.model]) for it in absent):
            self.joins.add(name, ["an offloaded weight"])
            with Devices(self.joins):
                args, kwargs = offloaded.with_values((args, kwargs), [self.joins.model])
        operands = list(tensors_in((args, kwargs)))
        _label_new(operands, HOST)
        target = _take_target(name, args, kwargs)
        result = args[0] if name == "cuda" else function(*args, **kwargs)

        if target is None and name in _FACTORIES:
            target = HOST
        elif target is None and name in ("new", "new_tensor"):
            target = device_of(args[0])
        _label_new(result, target or _result_device(operands) or HOST)
        source = device_of(result) if isinstance(result, Tensor) else None
        if target is None or source in (None, target):
            return result
        return _Transfer.apply(result, source, target)


def _result_device(operands: Sequence[Tensor]) -> torch.device | None:
    """The first GPU among the operands. A number on the CPU says nothing of the result."""
    devices = [device_of(tensor) for tensor in operands]
    is_on_host = any(
        it == HOST and tensor.dim() for it, tensor in zip(devices, operands)
    )
    return next(
        (it for it in devices if it and it != HOST), HOST if is_on_host else None
    )


def _must_meet(kernel: str, operands: list[Tensor]) -> list[Tensor]:
    """The operands that a CUDA kernel wants on one device."""
    if kernel in (
        "copy_",
        "fill",
        "fill_",
        "is_same_size",
        "_ctc_loss",
        "_pack_padded_sequence",
    ):
        return operands[:1]
    if kernel in ("masked_fill", "masked_fill_"):
        return operands[:2]
    if kernel == "index":
        return [operands[0], *(it for it in operands[1:] if device_of(it) != HOST)]
    if kernel.strip("_").startswith("index_put"):
        return [operands[0], operands[-1]] if operands[-1].dim() else operands[:1]
    return operands


class Kernels(TorchDispatchMode):  # type: ignore[misc]
    """Notes each kernel that CUDA would refuse, and then runs it as if its operands had been moved."""

    def __init__(self, joins: Joins) -> None:
        super().__init__()
        self.joins = joins

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            kernel = function.overloadpacket.__name__
            operands = _must_meet(kernel, list(tensors_in((args, kwargs))))
            devices = {
                device_of(it) for it in operands if it.dim() or device_of(it) != HOST
            }
            shown = sorted(_shown(device) for device in devices if device)
            if len(shown) > 1:
                self.joins.add(kernel, shown)
            result = function(*args, **kwargs or {})
            if device := _result_device(operands):
                _label_new(result, device)
            return result


def _shown(device: torch.device) -> str:
    return "the CPU" if device == HOST else f"GPU {device.index}"
