"""Wraps a model's methods, by where its weights are.

A wrapper is a `partial` in an attribute of its module, as accelerate's are, and refers to nothing outside that module.
So a deep copy of the model, or of any part, is bridged too.
"""

import inspect
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, TypeVar

import torch
from torch import nn

from . import calls
from .calls import Method
from .copies import META, tensors_in
from .links import KEPT, Kept
from .offloaded import hooks, offloading_hook, own_tensors
from .threads import thread

Model = TypeVar("Model", bound=nn.Module)

# These run the model even if they are given no tensor.
_MAIN_METHODS = ("forward", "generate")


@dataclass
class _State:
    """What is known of a module whose methods are wrapped."""

    # The keys that the model does not let accelerate move.
    skipped: Collection[str]
    # Whether its tensors are on several devices, or some that it may read are offloaded.
    is_cut: bool = False
    # What `_dispatch_of` gave when that was decided.
    dispatch: tuple[Any, ...] | None = None


def bridge(model: Model) -> Model:
    """Makes a model run under any device map, in `forward`, `generate` and training, and returns it.

    Call it before or after the model is dispatched. In the code of a module that the map cuts, the operands of each
    operation are moved to one device, and an offloaded weight is loaded when it is read. A write goes to the tensor
    that is written. Modules that are whole run as they are. Call it again after moving a part by hand.

    A write to an offloaded weight, or a gradient for one, would be lost, so it raises `OffloadError`. A tensor that a
    module keeps or returns stays one value with its caller's, and a write that cannot be carried between the two raises
    `LostWriteError`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"`bridge` takes a torch.nn.Module, and not a {type(model).__name__}; "
            "of a pipeline, bridge each model that it holds"
        )
    skipped = skipped_keys(model)
    kept = vars(model).get(KEPT) or Kept()
    for module in (model, *_trunk(model)):
        vars(module)[KEPT] = kept
        _watch(module, skipped).dispatch = None
        # A later dispatch is noticed here, since its hook comes before the wrapper of `forward`.
        call = partial(_call_module, module, module._call_impl)
        vars(module).setdefault("_call_impl", call)
    if hooks(model):
        _arrange(model, skipped, kept)
    return model


def _call_module(module: nn.Module, call: Method, /, *args: Any, **kwargs: Any) -> Any:
    if thread.is_outermost():
        _refresh(module)
    return call(*args, **kwargs)


def _refresh(module: nn.Module) -> None:
    state: _State = vars(module)["_shard_lint_bridge"]
    if state.dispatch != _dispatch_of(module):
        _arrange(module, state.skipped, vars(module)[KEPT])


def skipped_keys(model: nn.Module) -> frozenset[str]:
    """The arguments that the model does not let accelerate move, as transformers or diffusers lists them."""
    keys = getattr(model, "_skip_keys_device_placement", None)
    return _as_keys(keys or getattr(model, "_skip_keys", None))


def _as_keys(keys: str | Collection[str] | None) -> frozenset[str]:
    return frozenset([keys] if isinstance(keys, str) else keys or ())


def _trunk(module: nn.Module) -> Iterator[nn.Module]:
    """The parts that a user may call first, such as an encoder. The layers in its lists are left out."""
    for child in module.children():
        if (
            not isinstance(child, nn.ModuleList)
            and next(child.children(), None) is not None
        ):
            yield child
            yield from _trunk(child)


def _methods(module: nn.Module) -> set[str]:
    """The methods that the model's authors wrote, without those that its library gives to every model."""
    names = {name for name in _MAIN_METHODS if hasattr(type(module), name)}
    for cls in type(module).__mro__:
        is_library = cls.__module__.startswith("torch.") or cls.__module__.endswith(
            ".modeling_utils"
        )
        if issubclass(cls, nn.Module) and not is_library:
            names |= {
                name
                for name in vars(cls)
                if not name.startswith("__")
                and not hasattr(nn.Module, name)
                and inspect.isfunction(inspect.getattr_static(type(module), name))
            }
    return names


def _watch(module: nn.Module, skipped: Collection[str]) -> _State:
    """Wraps the module's own methods, once. accelerate's hook stays outside, so that a new hook keeps the wrapper."""
    attributes = vars(module)
    if "_shard_lint_bridge" not in attributes:
        attributes["_shard_lint_bridge"] = _State(skipped)
        for name in _methods(module):
            slot = "_old_forward" if name == "forward" and hooks(module) else name
            method = getattr(module, slot)
            wrapper = partial(_call_method, module, method, name in _MAIN_METHODS)
            attributes[slot] = update_wrapper(wrapper, method)
        attributes["_replicate_for_data_parallel"] = partial(_replica, module)
    state: _State = attributes["_shard_lint_bridge"]
    return state


def _maker(wrapper: Any) -> str | None:
    """The Python module that made a wrapper, if it is a `partial`, as ours and accelerate's are."""
    is_partial = isinstance(wrapper, partial)
    return getattr(wrapper.func, "__module__", None) if is_partial else None


def _replica(module: nn.Module) -> nn.Module:
    """`DataParallel` copies a module's attributes, and the wrappers among them would call the original."""
    replica = nn.Module._replicate_for_data_parallel(module)
    for name, value in vars(module).items():
        if _maker(value) == __name__:
            del vars(replica)[name]
    return replica


def _call_method(
    module: nn.Module, method: Method, is_main: bool, /, *args: Any, **kwargs: Any
) -> Any:
    state: _State = vars(module)["_shard_lint_bridge"]
    # Methods such as `tie_weights` must see the weights as they are.
    is_outermost = thread.is_outermost()
    is_run = (
        not is_outermost or is_main or any(True for _ in tensors_in((args, kwargs)))
    )
    if is_run and is_outermost:
        _refresh(module)
    if is_run and state.is_cut:
        run = partial(calls.run_cut, module, method, state.skipped, args, kwargs)
    elif is_outermost:
        run = partial(method, *args, **kwargs)
    else:
        return method(*args, **kwargs)
    return calls.in_step(module, run)


def _dispatch_of(module: nn.Module) -> tuple[Any, ...]:
    """Changes when the model is dispatched, since that gives a new hook to every module with weights."""
    weighted = (part for part in module.modules() if any(own_tensors(part)))
    return tuple(hooks(next(weighted, module)))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _arrange(
    module: nn.Module, skipped: Collection[str], kept: Kept
) -> set[torch.device]:
    """Wraps the modules that are cut, and the `forward` of those that are not. Gives the devices that it is on."""
    _unwrap_forward(module)
    vars(module)[KEPT] = kept
    children = [(child, _arrange(child, skipped, kept)) for child in module.children()]
    inner = {device for _, devices in children for device in devices}
    hook = offloading_hook(module)
    own = {tensor.device for _, tensor in own_tensors(module)}
    # A module's own weights are loaded for its `forward`, and its children's are not.
    devices = inner | own | ({META} if hook else set())
    is_cut = META in inner or (not hook and len(devices) > 1)

    if is_cut or "_shard_lint_bridge" in vars(module):
        state = _watch(module, skipped)
        state.is_cut, state.dispatch = is_cut, _dispatch_of(module)
    if is_cut:
        for child, found in children:
            if len(found) == 1 and META not in found and not hooks(child):
                _wrap_forward(child, calls.run_on, None, child.forward, skipped)
    _replace_hooks(module, devices)
    return devices


def _replace_hooks(module: nn.Module, devices: set[torch.device]) -> None:
    """Moves the arguments in the stead of accelerate's hooks, which lose what a module writes to them."""
    found = hooks(module)
    if not found or any(type(it).__name__ != "AlignDevicesHook" for it in found):
        return
    loading = offloading_hook(module)
    hook, forward = loading or found[-1], module._old_forward
    if hook.execution_device is None:
        return
    if _maker(module.forward) != type(hook).__module__:
        # Something has wrapped the hook since, as mixed precision does, and that must still run.
        if hook.io_same_device:
            return
        forward = module.forward
    elif loading:
        forward = partial(calls.with_weights, module, loading, forward)
    run = calls.run_and_return if hook.io_same_device and not loading else calls.run_on
    # If one key of the map is inside another, the hooks under the inner key have the outer one's device.
    is_placed = len(devices) == 1 and META not in devices
    device = next(iter(devices)) if is_placed else torch.device(hook.execution_device)
    _wrap_forward(module, run, device, forward, _as_keys(hook.skip_keys))


def _wrap_forward(
    module: nn.Module,
    run: Method,
    device: torch.device | None,
    forward: Method,
    skipped: Collection[str],
) -> None:
    wrapper = partial(_call_forward, module, run, device, forward, skipped)
    vars(module)["forward"] = update_wrapper(wrapper, module.forward)


def _unwrap_forward(module: nn.Module) -> None:
    for slot in ("forward", "_old_forward"):
        wrapper: Any = vars(module).get(slot)
        if isinstance(wrapper, partial) and wrapper.func is _call_forward:
            vars(module)[slot] = vars(wrapper)["__wrapped__"]


def _call_forward(
    module: nn.Module,
    run: Method,
    device: torch.device | None,
    forward: Method,
    skipped: Collection[str],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if device is None:
        device = next(
            it for part in module.modules() for _, it in own_tensors(part)
        ).device
    return calls.in_step(
        module, partial(run, device, module, forward, skipped, args, kwargs)
    )
