"""Runs a model under a device map with no GPU, and lists the places where two devices meet."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .dispatch import dispatched
from .joins import Join

__all__ = ["Join", "check"]


def check(
    model: nn.Module,
    device_map: Mapping[str, Any],
    inputs: Any,
    *,
    method: str = "forward",
) -> list[Join]:
    """The joins that a model has under a device map: the operations that would fail there, each with its line.

    A copy of the model runs on the CPU under accelerate's hooks, while each tensor carries the number of a virtual GPU.
    The model itself is not changed. It must have its weights, on the CPU.

    `inputs` is a mapping of keyword arguments, a tuple of positional ones, or one tensor. They start on the first GPU.
    `method` is what to call, such as "generate". A run sees only the branches that these inputs take, so give labels
    too if you will train.
    """
    if not callable(getattr(model, method, None)):
        raise TypeError(f"{type(model).__name__} has no method `{method}` to check")
    with dispatched(model, device_map) as run, torch.no_grad():
        inputs = run.given(dict(inputs) if isinstance(inputs, Mapping) else inputs)
        call = run.model if method == "forward" else getattr(run.model, method)
        if isinstance(inputs, dict):
            call(**inputs)
        else:
            call(*(inputs if isinstance(inputs, (tuple, list)) else [inputs]))
    return run.joins.found()
