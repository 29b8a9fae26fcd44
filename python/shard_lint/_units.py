"""Cuts a model into the units that a device map places, in the order in which they run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ._order import running_order
from ._skeleton import is_from

if TYPE_CHECKING:
    from torch.nn import Module

# A cut risks a join, so it is not made to part less than this share of the model.
_SMALL = 1 / 32


@dataclass(frozen=True)
class Unit:
    """A module that stays whole, or a parameter or buffer of one that is cut.

    `is_read` says that its parent takes its tensors with no call, in which an offloaded one would have been fetched.
    """

    name: str
    value: Any
    stack: tuple[str, int] | None = None
    is_read: bool = False

    def tensors(self) -> list[Any]:
        if not hasattr(self.value, "named_modules"):
            return [self.value]
        return [*self.value.parameters(), *self.value.buffers()]


def units(model: Module) -> list[Unit]:
    """The units of a model. Together they hold every parameter, buffer and module, under each of its names."""
    return list(_Cutter(model).cut("", model, (model,), 0))


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def _is_list(module: Any) -> bool:
    from torch import nn

    return isinstance(module, (nn.ModuleList, nn.Sequential))


def _is_stack(module: Module) -> bool:
    """A list of layers. A `Sequential` of a few plain steps, such as a head, is none."""
    from torch import nn

    if isinstance(module, nn.Sequential):
        return bool(_repeated_blocks(module))
    return isinstance(module, nn.ModuleList) and _weight(module) > 0


def _repeated_blocks(stack: Module) -> list[Module]:
    """The elements that have children, and whose class occurs more than once."""
    counts = Counter(map(type, stack))
    return [
        it for it in stack if it is not None and counts[type(it)] > 1 and it._modules
    ]


def _holds_blocks(module: Module) -> bool:
    """Whether it holds a list of layers of its own. Those have norms, which a list of experts or heads has not."""
    blocks = (
        it
        for part in module.modules()
        if _is_list(part)
        for it in _repeated_blocks(part)
    )
    return any(
        "Norm" in type(it).__name__ for block in blocks for it in block.modules()
    )


def _weight(module: Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class _Cutter:
    def __init__(self, model: Module) -> None:
        modules = list(model.modules())
        self.listed = {
            name
            for it in modules
            for name in getattr(it, "_no_split_modules", None) or ()
        }
        self.small = _weight(model) * _SMALL
        layers = (
            it
            for stack in modules
            if _is_stack(stack)
            for it in stack
            if it is not None
        )
        whole = (it for it in layers if self.is_whole_layer(it, 1))
        self.largest_layer = max(map(_weight, whole), default=0)

    def is_whole_layer(self, layer: Module, depth: int) -> bool:
        """`depth` counts the stacks around it. A stage of blocks is cut, and its blocks are not."""
        if type(layer).__name__ in self.listed:
            return True
        return depth > 1 or _weight(layer) <= self.small or not _holds_blocks(layer)

    def is_whole(self, module: Module, depth: int) -> bool:
        """For a module that is not an element of a stack."""
        if type(module).__name__ in self.listed or not module._modules:
            return True
        if any(map(_is_stack, module.modules())):
            return False
        # An adapter's wrapper is not there yet when the weights load.
        if depth > 0 or is_from(type(module), "peft"):
            return True
        heaviest = max((it.numel() for it in module.parameters()), default=0)
        return _weight(module) - heaviest <= max(self.small, self.largest_layer)

    def cut(
        self, name: str, module: Module, above: tuple[Module, ...], depth: int
    ) -> Iterator[Unit]:
        from torch import nn

        # These three hold a shared part under each of its names, which the public iterators do not.
        tensors = {**module._parameters, **module._buffers}
        parts = {
            key: it
            for key, it in {**tensors, **module._modules}.items()
            if it is not None
        }
        if not parts.keys() - tensors.keys():
            yield Unit(name, module)
            return
        order = running_order(type(module), list(parts))
        if not name:
            # accelerate moves the root's own tensors to the first GPU, whatever the map says.
            order.sort(key=lambda use: use.name not in tensors)

        read = {join(name, use.name) for use in order if use.reads}

        def place(key: str, part: Any, stack: tuple[str, int] | None) -> Iterator[Unit]:
            inner = depth + (stack is not None)
            if any(part is it for it in above):
                return
            if not isinstance(part, nn.Module):
                yield Unit(key, part, is_read=True)
            elif (
                isinstance(part, (nn.ModuleList, nn.ModuleDict))
                and type(part).forward is nn.Module.forward
            ):
                # Nobody calls a list, so a hook on it would move nothing.
                yield from self.cut(key, part, (*above, part), inner)
            elif (
                self.is_whole_layer(part, inner)
                if stack
                else self.is_whole(part, inner)
            ):
                is_bag = isinstance(part, (nn.ParameterList, nn.ParameterDict))
                yield Unit(key, part, stack, is_bag or key in read)
            else:
                yield from self.cut(key, part, (*above, part), inner)

        is_stack = _is_stack(module)
        for loop, group in groupby(order, key=lambda use: use.loop):
            keys = [use.name for use in group]
            lists = [key for key in keys if isinstance(parts[key], nn.ModuleList)]
            if (
                loop is not None
                and len(lists) > 1
                and len({len(parts[key]) for key in lists}) == 1
            ):
                # One loop takes an element of each list in turn.
                keys = [key for key in keys if key not in lists]
                for index in range(len(parts[lists[0]])):
                    for key in lists:
                        if (element := parts[key][index]) is not None:
                            stack = join(name, key)
                            yield from place(
                                f"{stack}.{index}", element, (stack, index)
                            )
            for key in keys:
                position = (name, int(key)) if is_stack and key.isdigit() else None
                yield from place(join(name, key), parts[key], position)
