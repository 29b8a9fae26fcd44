"""Keeps a tensor and its copy on another device one value, for as long as both are in use.

A layer may keep its argument or return it, and may return a tensor that it keeps. The copy then outlives the call, and
a write in place to either side must reach the other. `settle` carries such writes. It runs when a bridged module is
entered or left, and after each write in the code of a cut module.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import offloaded
from .sides import Side, is_same

# The attribute in which a bridged module has its model's `Kept`.
KEPT = "_shard_lint_kept"

_numbers = itertools.count()


class LostWriteError(RuntimeError):
    """A write in place cannot be carried between a tensor and its copy on another device."""


class Link:
    """A tensor, and the copy of it that was made for a call of `module`."""

    def __init__(self, original: Side, copy: Side, module: nn.Module) -> None:
        self.original, self.copy = original, copy
        self.module: nn.Module | None = module
        self.name = type(module).__name__
        self.kept: Kept = vars(module)[KEPT]
        # A copy of a copy has the higher number.
        self.number = next(_numbers)

    def __getstate__(self) -> dict[str, Any]:
        # A copy of one part of a model does not take the other parts with it.
        return vars(self) | {"module": None}

    def error(self, cause: str) -> LostWriteError:
        return LostWriteError(
            f"`{self.name}` shares a tensor with its caller, which is on another device, and {cause}; "
            f"pass or keep a `.clone()` of it, or put `{self.name}` on its caller's device in the device map"
        )

    def carry(self, source: Side, target: Side) -> None:
        """Gives the target the source's value, and its history if autograd recorded the write."""
        offloaded.refuse_write(target.alias)
        is_recorded = source.has_new_history()
        if is_recorded and source.base() is None and target.needs_gradient():
            raise self.error(
                "it was written and then dropped between two calls, so the gradient of that write would be lost"
            )
        with (
            torch.inference_mode(target.alias.is_inference()),
            torch.set_grad_enabled(is_recorded),
        ):
            new, old = source.whole(), target.whole()
            if new.shape != old.shape:
                raise self.error("its shape was changed in place")
            # A write that torch did not count stays so, since autograd refuses a saved tensor that has a new count.
            (old if source.has_new_count() else old.data).copy_(new)
        source.note()

    def is_written(self) -> bool:
        return self.copy.is_written() or self.original.is_written()

    def remember_values(self) -> None:
        """Lets a link that has outlived its call see the writes that torch does not count."""
        # While autograd records, it keeps most arguments, and comparing them all would wait for a GPU at every layer.
        may_be_saved = self.copy.is_lazy and torch.is_grad_enabled()
        for side in (self.original, self.copy):
            if not side.is_counted or not (may_be_saved or side.needs_gradient()):
                side.remember_values()

    def differs(self) -> bool:
        copy = self.copy.alias
        return not is_same(copy, torch.empty_like(copy).copy_(self.original.alias))

    def counterpart(self, tensor: Tensor, device: torch.device) -> Tensor | None:
        """What this link already has on that device for the tensor, which may be a view of either side."""
        is_outward = self.copy.device == device
        near, far = self.original, self.copy
        if not is_outward:
            near, far = far, near
        if far.device != device or not near.shares_memory(tensor):
            return None
        if tensor is near.tensor() and tensor.requires_grad == far.needs_gradient():
            found = far.whole()
        elif tensor.requires_grad or far.needs_gradient():
            # A view may have a history of its own, which its gradient must follow.
            return None
        else:
            found = far.part_like(tensor, near)
        if found is not None and is_outward:
            # An argument has its caller's present value, even after a write that torch did not count.
            self.copy.overwrite(self.original.alias)
        return found


class Kept:
    """A model's links between two calls. A thread takes them while it runs the model."""

    def __init__(self) -> None:
        self.links: list[Link] = []

    def __getstate__(self) -> dict[str, Any]:
        settle(self.links)
        return vars(self)

    def take(self) -> list[Link]:
        links, self.links = self.links, []
        return links


def give_back(links: list[Link]) -> None:
    """Ends a thread's use of its links."""
    while links:
        link = links.pop()
        link.original.release_history()
        link.copy.release_history()
        link.kept.links.append(link)


def carry_writes(
    links: list[Link], written: Sequence[Tensor] = (), ran: nn.Module | None = None
) -> None:
    """Carries each write to every tensor that is linked to the one that was written.

    `written` are tensors that are known to be written, since torch does not count a write through `.data`, or by a few
    kernels. `ran` is a module whose code has just run unwatched.
    """

    def is_written(side: Side) -> bool:
        return side.is_written() or any(map(side.shares_memory, written))

    with torch._C.DisableTorchFunction():
        if not written and not any(map(Link.is_written, links)):
            return
        links.sort(key=lambda link: link.number)
        try:
            copies = {link for link in links if is_written(link.copy)}
            originals = {link for link in links if is_written(link.original)}
            for link in copies & originals:
                raise link.error(
                    "both wrote to it before either write could be carried"
                )
            _carry_to_originals(links, copies, originals)
            _carry_to_copies(links, originals, ran)
        except BaseException:
            # The same fault must not fail every later call.
            links.clear()
            raise


def _carry_to_originals(
    links: list[Link], copies: set[Link], originals: set[Link]
) -> None:
    """Adds to the two sets the links whose copy, or whose original, is changed by this."""
    for link in reversed(links):
        if link not in copies:
            continue
        link.carry(link.copy, link.original)
        link.original.note()
        changed = link.original.alias
        for other in links:
            if other.copy.shares_memory(changed):
                copies.add(other)
            elif other is not link and other.original.shares_memory(changed):
                originals.add(other)


def _carry_to_copies(
    links: list[Link], originals: set[Link], ran: nn.Module | None
) -> None:
    for link in links:
        if link not in originals:
            continue
        was_in_reach = ran is not None and link.module is ran
        if was_in_reach and link.differs():
            raise link.error(
                "it was written through another view during the call, so the module may have read its old value"
            )
        if link.copy.is_used():
            link.carry(link.original, link.copy)
            link.copy.note()
            changed = link.copy.alias
            originals.update(it for it in links if it.original.shares_memory(changed))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def settle(links: list[Link], written: Sequence[Tensor] = ()) -> None:
    """Carries the writes, and then forgets each link that has a side which nothing uses."""
    carry_writes(links, written)
    with torch._C.DisableTorchFunction():
        # The newest come first, since a link uses the copy that its own copy was made from.
        for index in reversed(range(len(links))):
            if _is_needed(links[index]):
                links[index].remember_values()
            else:
                del links[index]


def _is_needed(link: Link) -> bool:
    original = link.original
    return link.copy.is_used() and (
        original.is_used() or offloaded.copied_weight(original.alias) is not None
    )
