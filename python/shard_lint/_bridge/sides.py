"""Watches one tensor for writes in place, and for whether anything else still uses its memory."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import TensorWeakRef

from .offloaded import storage_of


def is_same(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors have the same values, where NaN is a value like any other."""
    first, second = first.to_dense(), second.to_dense()
    if torch.equal(first, second):
        return True
    are_nan = first.isnan() & second.isnan()
    return bool(((first == second) | are_nan).all())


def _span(tensor: Tensor) -> int:
    """How many elements of its storage lie between a tensor's first and its last."""
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))


def _last_step(tensor: Tensor | None) -> int | None:
    """The number of the last operation that autograd recorded for the tensor."""
    node = None if tensor is None else tensor.grad_fn
    return None if node is None else node._sequence_nr()


class Side:
    """An original or its copy. Views and detached tensors share its memory and its count of writes."""

    # The values that it had when it was noted. They show the writes that torch does not count: those in inference
    # mode, and those through `.data`, NumPy or another library's kernel.
    values: Tensor | None = None
    is_lazy = False

    def __init__(self, tensor: Tensor, device: torch.device) -> None:
        base = tensor._base
        self.device = device
        self.alias = tensor.detach()
        self.is_counted = not tensor.is_inference()
        # Only these two have the history that a gradient follows. They may die before the memory does.
        self.tensor = TensorWeakRef(tensor)
        self.base = self.tensor if base is None else TensorWeakRef(base)
        # They are held, so that a write is still carried if its writer then drops the tensor.
        self.held: tuple[Any, ...] = (tensor, base)
        self.version = tensor._version if self.is_counted else 0
        self.step = _last_step(tensor if base is None else base)

    def __reduce__(self) -> tuple[Any, ...]:
        # In a copy of the model the memory is still shared, but the count of writes is not.
        state = {"is_counted": False, "values": self.alias.clone()}
        return Side, (self.alias.detach(), self.device), state

    def note(self) -> None:
        """Takes the tensor's present value as the one that both sides have."""
        self.version = self.alias._version if self.is_counted else 0
        self.step = _last_step(self.base())
        if self.values is not None and not self.is_untouched():
            self.values = self.alias.clone()

    def is_comparable(self) -> bool:
        return not self.alias.is_nested and storage_of(self.alias) is not None

    def remember_values(self) -> None:
        if self.values is None and (not self.is_counted or self.is_comparable()):
            self.values = self.alias.clone()

    def remember_values_lazily(self) -> None:
        """Has torch copy the memory only once something asks to write to it, so that a reader never waits for a GPU.

        The tensor then moves to the new memory, so nothing may have its address yet.
        """
        if type(self.alias) is Tensor and self.is_comparable():
            self.values = self.alias._lazy_clone()
            self.is_lazy = True
        else:
            self.remember_values()

    def is_untouched(self) -> bool:
        return self.is_lazy and torch._C._is_cow_tensor(self.alias)

    def overwrite(self, source: Tensor) -> None:
        """Gives the tensor these values, in a way that torch does not count."""
        was_untouched, self.values = self.is_untouched(), None
        self.alias.data.copy_(source)
        if was_untouched:
            self.remember_values_lazily()
        else:
            self.remember_values()

    def has_new_count(self) -> bool:
        return self.is_counted and self.alias._version != self.version

    def is_written(self) -> bool:
        if self.has_new_count():
            return True
        if self.values is None or self.is_untouched():
            return False
        return not is_same(self.alias, self.values)

    def has_new_history(self) -> bool:
        return _last_step(self.base()) != self.step

    def needs_gradient(self) -> bool:
        base = self.base()
        return base is not None and base.requires_grad

    def shares_memory(self, tensor: Tensor) -> bool:
        return bool(torch._C._is_alias_of(self.alias, tensor))

    def is_used(self) -> bool:
        """Whether anything but this object can still read or write the memory."""
        self.held = ()
        self.held = tensor, base = self.tensor(), self.base()
        if tensor is not None or base is not None:
            return True
        storage = storage_of(self.alias)
        # One use is by `alias`, and one by `storage`.
        return storage is not None and torch._C._storage_Use_Count(storage._cdata) > 2

    def release_history(self) -> None:
        """Lets the user free a graph, with all that it saved, by dropping its result."""
        if self.step is not None:
            self.held = ()

    def whole(self) -> Tensor:
        """The tensor, or if it has died, one with the same memory and as much of its history as is left."""
        tensor, base, alias = self.tensor(), self.base(), self.alias
        if tensor is not None:
            return tensor
        if base is None or base.dtype != alias.dtype:
            return alias
        return base.as_strided(alias.shape, alias.stride(), alias.storage_offset())

    def part_like(self, view: Tensor, other: "Side") -> Tensor | None:
        """The part of this tensor that `view` is of the other side, if it can be told from the strides."""
        ours, theirs = self.alias, other.alias
        if storage_of(view) is None or view.is_nested or view.dtype != theirs.dtype:
            return None
        start = view.storage_offset() - theirs.storage_offset()
        if start == 0 and (view.shape, view.stride()) == (
            theirs.shape,
            theirs.stride(),
        ):
            return self.whole()
        is_dense = ours.stride() == theirs.stride() and _span(ours) == ours.numel()
        if not is_dense or start < 0 or start + _span(view) > ours.numel():
            return None
        offset = ours.storage_offset() + start
        return self.whole().as_strided(view.shape, view.stride(), offset)
