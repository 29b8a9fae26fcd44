"""Brings the operands of each operation to one device."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import links, offloaded
from .copies import HOST, Copies, tensors_in
from .threads import thread

# These take a second tensor for its shape or its type, move it themselves, or need it on the CPU.
CROSS_DEVICES = {
    "__set__",
    "_pack_padded_sequence",
    "_pad_packed_sequence",
    "backward",
    "copy_",
    "ctc_loss",
    "expand_as",
    "grad",
    "is_same_size",
    "new_tensor",
    "reshape_as",
    "tensor_split",
    "to",
    "type_as",
    "view_as",
}
_ASSIGNMENT = re.compile(
    r"__(set|setitem|i(add|and|floordiv|lshift|mod|mul|or|pow|rshift|sub|truediv|xor))__|.*[^_]_"
)
# These look like writes, but leave the memory as it is.
_KEEP_VALUES = {"__set__", "detach_", "requires_grad_", "share_memory_"}
# These update their running statistics, which come second, without counting the write.
_NORMS = {"batch_norm", "instance_norm"}


def _written(name: str, args: Any, kwargs: Any) -> list[Tensor]:
    """The operands that the operation changes in place."""
    if _ASSIGNMENT.fullmatch(name):
        return list(tensors_in(args[0] if args else kwargs.get("tensor")))
    return list(tensors_in(args[0] if kwargs.get("inplace") else kwargs.get("out")))


def _cost_to_move(tensor: Tensor) -> tuple[bool, int, int]:
    """Work goes to a GPU, to the largest operand, and then onward, as plans fill the GPUs in order."""
    device = tensor.device
    return device != HOST, tensor.numel(), device.index or 0


def _on_one_device(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    operands: list[Tensor],
    written: list[Tensor],
) -> Any:
    target = (written[0] if written else max(operands, key=_cost_to_move)).device
    copies = Copies(target, thread.running[-1])
    # A number on the CPU mixes with any device, and some kernels round otherwise once it is moved.
    numbers = (it for it in operands if it.device == HOST and not it.dim())
    copies.made.update((id(number), number) for number in numbers)
    args, kwargs = copies.arguments(args, kwargs)
    result = function(*args, **kwargs)
    links.carry_writes(copies.links, [copies.of(it) for it in written])
    return result


class _Bridging(TorchFunctionMode):  # type: ignore[misc]
    # Compiled, it would take one of a tensor's properties for another.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        # Most of what passes here asks one tensor for its shape, or the like.
        is_alone = len(args) == 1 and not kwargs and isinstance(args[0], Tensor)
        if is_alone and not args[0].is_meta and not _ASSIGNMENT.fullmatch(name):
            return function(*args)
        kwargs = kwargs or {}
        operands = list(tensors_in((args, kwargs) if kwargs else args))
        if any(tensor.is_meta for tensor in operands):
            if name == "__get__" and function == Tensor.device.__get__:
                weight = offloaded.find(args[0], thread.running)
                return weight.device if weight else function(*args)
            if not offloaded.needs_values(function):
                return function(*args, **kwargs)
            args, kwargs = offloaded.with_values((args, kwargs), thread.running)
            operands = list(tensors_in((args, kwargs)))
            if len({tensor.is_meta for tensor in operands}) > 1:
                raise offloaded.OffloadError(
                    f"an operand of `{name}` is on the meta device, and accelerate has no value for it; "
                    "if the device map offloads a weight without its module, give that weight a GPU"
                )
        written = _written(name, args, kwargs)
        for tensor in written:
            offloaded.refuse_write(tensor)
        if len({tensor.device for tensor in operands}) < 2 or name in CROSS_DEVICES:
            result = function(*args, **kwargs)
        else:
            written = operands[1:2] if name in _NORMS else written
            result = _on_one_device(function, args, kwargs, operands, written)
        if written and thread.links and name not in _KEEP_VALUES:
            links.settle(thread.links, written)
        return result


BRIDGING = _Bridging()
