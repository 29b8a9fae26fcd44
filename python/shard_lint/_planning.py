"""Plans a device map for a PyTorch model."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _budgets, _program
from ._describe import describe
from ._errors import DoesNotFit, PlanError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger("shard_lint")

Json = dict[str, Any]
Strategy = Literal["auto", "balanced", "balanced_low_0", "sequential", "fastest"]


def device_map(
    model: torch.nn.Module,
    max_memory: Mapping[Any, int | str] | None = None,
    *,
    strategy: Strategy = "auto",
    headroom: float | None = None,
    length: int | None = None,
    batch: int | None = None,
    all_logits: bool = False,
    train: bool = False,
    optimizer: Literal["adamw", "sgd"] | None = None,
    recompute: bool | None = None,
    lora_rank: int | None = None,
    lora_targets: Sequence[str] | None = None,
    dtype: torch.dtype | None = None,
    quantization_config: Any = None,
    keep_quantized: bool | None = None,
    bridged: bool | None = None,
) -> dict[str, int | str]:
    """Plans where each part of a model goes, as a `device_map` for `from_pretrained` or accelerate's `dispatch_model`.

    Nothing is offloaded while the GPUs alone are enough, layers stay whole, and a tied weight is kept once.
    The planner's notes, such as its estimate of speed, go to the logger `shard_lint` at the level INFO.

    Args:
        model: The model, usually on the meta device. It is not changed.
        max_memory: The budget of each device, in bytes or with a unit, as in `{0: "24GiB", "cpu": "64GiB",
            "disk": "1TB"}`. Only these devices are used. By default they are the free memory of each GPU and of the
            host, and not the disk.
        strategy: "auto" and "balanced" make the fullest GPU as empty as it can be, "balanced_low_0" spares the first
            GPU, "sequential" fills the GPUs in turn, and "fastest" takes the least time on cards that the planner knows.
        headroom: The share of each GPU to keep free. By default it is 0, or 0.1 if neither `max_memory` nor `length`
            is given.
        length: Leave room for sequences of this many tokens: their cache, activations and logits.
        batch: Leave room for this many sequences. By default it is one.
        all_logits: Leave room for the logits of every position, as a plain call makes and `generate` does not.
        train: Leave room for training the weights that require a gradient. It needs `length`.
        optimizer: The optimizer that will train them. By default it is AdamW.
        recompute: Whether training will use gradient checkpointing. By default, whether the model has it on.
        lora_rank: Leave room for LoRA adapters of this rank that will be added later, and train only those.
        lora_targets: The layers that will get them, as in `["q_proj", "v_proj"]`. By default, every linear layer in
            a stack.
        dtype: The type that the model will be loaded in, if that is not the one it was built in.
        quantization_config: The quantization that it will be loaded with, if its checkpoint is not quantized.
        keep_quantized: Whether FP8 or MXFP4 weights will stay packed. By default, whether they would on this machine.
        bridged: Whether the loaded model will go through `bridge`, so that the map need not avoid its joins.
            By default, whether this model has.

    Returns:
        A GPU's number, "cpu" or "disk" for each part of the model.

    Raises:
        DoesNotFit: There is no such map. The error lists changes that would be enough.
        PlanError: An argument is wrong, or the planner cannot be run.
    """
    train = bool(train or optimizer or recompute or lora_rank)
    description = describe(
        model,
        dtype=dtype,
        quantization_config=quantization_config,
        keep_quantized=keep_quantized,
        train=train and lora_rank is None,
    )
    python = description["python"]
    if bridged is not None:
        python["bridged"] = bridged
    for note in python["notes"]:
        warnings.warn(note, stacklevel=2)
    python["notes"] = []
    if headroom is None and max_memory is None and length is None:
        headroom = 0.1
    if recompute is None:
        recompute = train and _is_checkpointing(model)
    if isinstance(lora_targets, str):
        lora_targets = [lora_targets]
    options = {
        "strategy": strategy,
        "headroom": headroom,
        "length": length,
        "batch": batch,
        "all_logits": all_logits,
        "train": train,
        "optimizer": optimizer,
        "recompute": recompute,
        "lora_rank": lora_rank,
        "lora_targets": ",".join(lora_targets or ()) or None,
    }
    budgets = _budgets.free(model) if max_memory is None else _budgets.given(max_memory)
    try:
        places, notes = _plan(description, budgets, options)
    except DoesNotFit as error:
        if _has_packed_layers(description):
            error.cause += "\nlayers in this quantization cannot be offloaded"
        raise
    # A note on the numbering of the GPUs is dropped, since our numbers are torch's own.
    for kind, note in notes:
        if kind == "warning":
            warnings.warn(note, stacklevel=2)
        elif kind == "info":
            logger.info("%s", note)
    return places


def _is_checkpointing(model: torch.nn.Module) -> bool:
    return any(vars(it).get("gradient_checkpointing") for it in model.modules())


def _has_packed_layers(description: Json) -> bool:
    layers = (it for it in description["units"] if it["stack"])
    is_quantized = "quantization_config" in (description["config"] or ())
    return is_quantized and any(it["resident"] for it in layers)


def _plan(description: Json, budgets: dict[str, str], options: Json) -> _program.Answer:
    named = _budgets.with_cards(budgets)
    try:
        return _program.plan(description, named, options)
    except PlanError as error:
        is_final = isinstance(error, DoesNotFit) or options["strategy"] == "fastest"
        if is_final or named == budgets:
            raise
    # The planner may not know these cards, and only the estimate of speed needs it to.
    return _program.plan(description, budgets, options)
