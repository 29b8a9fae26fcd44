"""Plans, loads and bridges a model in one call."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._bridge import bridge
from ._errors import PlanError
from ._planning import Strategy, device_map
from ._skeleton import skeleton

# Each of these places the model in a way of its own.
_RIVALS = ("tp_plan", "tp_size", "device_mesh", "distributed_config", "parallel_config")


def from_pretrained(
    cls: Any,
    name: str | os.PathLike[str],
    /,
    *,
    max_memory: Mapping[Any, int | str] | None = None,
    strategy: Strategy = "auto",
    headroom: float | None = None,
    length: int | None = None,
    batch: int | None = None,
    all_logits: bool = False,
    train: bool = False,
    optimizer: Literal["adamw", "sgd"] | None = None,
    recompute: bool = False,
    lora_rank: int | None = None,
    lora_targets: Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Loads a model as `cls.from_pretrained(name, **options)` does, under a planned device map, and bridges it.

    The plan is made from the config, so a model that does not fit is refused before its weights are downloaded.
    The arguments from `max_memory` to `lora_targets` are those of `device_map`. They only leave room: it is still
    for the caller to add adapters and to turn on gradient checkpointing. Under bitsandbytes a new head stays in floats.

    Args:
        cls: A model class of transformers or diffusers, or an Auto class. A diffusers pipeline is refused: load its
            large model with `subfolder`, and give that to the pipeline.
        name: A folder or a Hub id, of a model or of an adapter.
        **options: Whatever `cls.from_pretrained` takes, such as `dtype`, `quantization_config` or `num_labels`.
            A budget for the disk may need `offload_folder`. A `device_map` that names a strategy, such as "auto", is taken as `strategy`.

    Returns:
        What `cls.from_pretrained` returns. The model's `hf_device_map` is the map.

    Raises:
        DoesNotFit: The model does not fit. The error lists changes that would be enough.
        PlanError: The model cannot be built from its config, or an argument is wrong.
    """
    if not isinstance(cls, type) or not hasattr(cls, "from_pretrained"):
        raise PlanError(
            f"the first argument must be a model's class, such as AutoModelForCausalLM, and not {cls!r}"
        )
    strategy = options.pop("device_map", None) or strategy
    if not isinstance(strategy, str):
        raise PlanError(
            "this function plans the device map; to use one of your own, load the model with it and call `bridge`"
        )
    if rival := next((key for key in _RIVALS if options.get(key) is not None), None):
        raise PlanError(
            f"`{rival}` places the model too, so it cannot go with a device map; leave it out"
        )
    empty = skeleton(cls, name, **options)
    if spared := _sparing_new_head(empty, options):
        options["quantization_config"] = spared
        empty = skeleton(cls, name, **options)
    places = device_map(
        empty,
        max_memory,
        strategy=strategy,
        headroom=headroom,
        length=length,
        batch=batch,
        all_logits=all_logits,
        train=train,
        optimizer=optimizer,
        recompute=recompute,
        lora_rank=lora_rank,
        lora_targets=lora_targets,
        bridged=True,
    )
    if hasattr(empty, "peft_config") and "disk" in places.values():
        raise PlanError(
            "transformers loses the weights of an adapter whose layers are on disk; "
            'give "cpu" a larger budget, or merge the adapter into its base model first'
        )
    with warnings.catch_warnings():
        # accelerate takes a key that names a parameter or a buffer, but warns that it names no module.
        warnings.filterwarnings("ignore", "The following device_map keys do not match")
        loaded = cls.from_pretrained(os.fspath(name), device_map=places, **options)
    model: Any = loaded[0] if isinstance(loaded, tuple) else loaded
    # transformers records only a map of several devices.
    if not hasattr(model, "hf_device_map"):
        model.hf_device_map = places
    bridge(model)
    return loaded


def _sparing_new_head(model: Any, options: Mapping[str, Any]) -> Any:
    """A copy of the caller's config of bitsandbytes that skips the head, if the checkpoint may lack that head.

    transformers would give it quantized layers with plain weights, which fail when they are called.
    """
    given = options.get("quantization_config")
    base = getattr(model, "base_model", model)
    if base is model or getattr(given, "llm_int8_skip_modules", ()) is not None:
        return None
    is_as_saved = type(model).__name__ in (model.config.architectures or ())
    if is_as_saved and not options.get("ignore_mismatched_sizes"):
        return None
    spared: Any = copy.copy(given)
    spared.llm_int8_skip_modules = [
        name for name, it in model.named_children() if it is not base
    ]
    return spared
