"""What happens around a call of a bridged module."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn
from torch.overrides import _get_current_function_mode

from . import links, offloaded
from .copies import HOST, META, Copies, tensors_in
from .operands import BRIDGING
from .threads import thread

Method = Callable[..., Any]


def in_step(module: nn.Module, run: Callable[[], Any]) -> Any:
    """Runs a module's code, and carries the writes to linked tensors before and after it."""
    kept: links.Kept = vars(module)[links.KEPT]
    if kept.links:
        thread.links += kept.take()
    if thread.links:
        links.settle(thread.links)
    try:
        return run()
    finally:
        # The function's variables are gone by now, so only what the model or its caller holds is in use.
        if thread.links:
            links.settle(thread.links)
            if thread.is_outermost():
                links.give_back(thread.links)


def _returned(
    result: Any, home: torch.device, module: nn.Module, skipped: Collection[str]
) -> Any:
    copies = Copies(home, module, skipped)
    result = copies.of(result)
    copies.keep()
    return result


def _home(args: Any, kwargs: Any) -> torch.device | None:
    """The GPU of a call's inputs."""
    devices = (tensor.device for tensor in tensors_in((args, kwargs)))
    return next((it for it in devices if it not in (HOST, META)), None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def run_cut(
    module: nn.Module, method: Method, skipped: Collection[str], args: Any, kwargs: Any
) -> Any:
    """Runs code in which tensors of several devices can meet. It is never compiled."""
    caller = thread.device
    home = _home(args, kwargs) if thread.is_outermost() else None
    is_bridging = _get_current_function_mode() is BRIDGING
    thread.running.append(module)
    thread.device = None
    try:
        if is_bridging:
            return method(*args, **kwargs)
        with BRIDGING:
            result = method(*args, **kwargs)
    finally:
        thread.device = caller
        thread.running.pop()
    home = caller or home
    return _returned(result, home, module, skipped) if home else result


def run_on(
    device: torch.device,
    module: nn.Module,
    method: Method,
    skipped: Collection[str],
    args: Any,
    kwargs: Any,
) -> Any:
    """Runs a module's code on one device, with no bridge in its way."""
    is_bridging = _get_current_function_mode() is BRIDGING
    if is_bridging:
        BRIDGING.__exit__(None, None, None)
    caller = thread.device
    try:
        # Only cut code can take a result that is on another device than its own.
        home = _home(args, kwargs) if thread.is_outermost() else caller
        copies = Copies(device, module, skipped)
        args, kwargs = copies.arguments(args, kwargs)
        if copies.links:
            copies.watch()
        thread.device = device
        result = method(*args, **kwargs)
        copies.write_back()
        if home is None or home == device:
            return result
        return _returned(result, home, module, skipped)
    finally:
        thread.device = caller
        if is_bridging:
            BRIDGING.__enter__()


def run_and_return(
    device: torch.device,
    module: nn.Module,
    method: Method,
    skipped: Collection[str],
    args: Any,
    kwargs: Any,
) -> Any:
    """Runs the root: its inputs go to the first GPU, and its result to where they were, even if that is the CPU."""
    first = next(tensors_in((args, kwargs)), None)
    copies = Copies(device, module, skipped)
    args, kwargs = copies.arguments(args, kwargs)
    copies.watch()
    result = method(*args, **kwargs)
    copies.write_back()
    return result if first is None else _returned(result, first.device, module, skipped)


def with_weights(
    module: nn.Module, hook: Any, method: Method, /, *args: Any, **kwargs: Any
) -> Any:
    """Has accelerate's hook load an offloaded module's weights for one call."""
    hook.pre_forward(module)
    try:
        if torch.is_grad_enabled():
            for name, weight in module.named_parameters(recurse=hook.place_submodules):
                # The hook lends a tied weight that another module keeps on the GPU.
                is_lent = (
                    name in hook.tied_params_names and not hook.tied_pointers_to_remove
                )
                if weight.requires_grad and not is_lent:
                    offloaded.refuse_gradient(weight, f"{type(module).__name__}.{name}")
        return method(*args, **kwargs)
    finally:
        hook.post_forward(module, None)
