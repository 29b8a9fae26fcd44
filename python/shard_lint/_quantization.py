"""Tells from a quantization's config which weights it packs, and into how many bytes.

The quantization's own package is never asked, since it is often absent where a plan is made.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.nn import Module

# Our mark on a config that the caller gave, whose checkpoint is not yet quantized.
_AS_IT_LOADS = "_as_it_loads"
_EXACT = ("bitsandbytes", "gptq", "awq", "fp8", "mxfp4", "compressed-tensors")
_SKIP_LISTS = ("llm_int8_skip_modules", "modules_to_not_convert", "skip_modules")


def settings_of(config: Any, given: Any = None) -> dict[str, Any]:
    """The quantization that a model will load with. A checkpoint's own wins over the one that the caller gives."""
    if isinstance(config, Mapping):
        stored = config.get("quantization_config")
    else:
        holders = (config, getattr(config, "text_config", None))
        found = (getattr(it, "quantization_config", None) for it in holders)
        stored = next(filter(None, found), None)
    own, asked = _as_dict(stored), _as_dict(given)
    if not own:
        return asked and asked | {_AS_IT_LOADS: True}
    return own | {"dequantize": True} if asked.get("dequantize") else own


def _as_dict(value: Any) -> dict[str, Any]:
    return dict(value.to_dict() if hasattr(value, "to_dict") else value or {})


@dataclass(frozen=True)
class Quantization:
    settings: Mapping[str, Any]

    @property
    def method(self) -> str:
        method = self.settings.get("quant_method")
        if self.settings.get("load_in_4bit") or self.settings.get("load_in_8bit"):
            return "bitsandbytes"
        return str(getattr(method, "value", method)).lower()

    @property
    def is_exact(self) -> bool:
        """Whether its layout is known. Otherwise sizes are estimates."""
        return self.method in _EXACT

    @property
    def packs_as_it_loads(self) -> bool:
        return bool(self.settings.get(_AS_IT_LOADS))

    @property
    def needs_kernels(self) -> bool:
        """Whether transformers expands it where the GPUs or the kernels are wanting."""
        return self.method in ("fp8", "mxfp4") and not self.packs_as_it_loads

    @property
    def can_be_offloaded(self) -> bool:
        """Most methods keep their weights in buffers, which accelerate leaves on the GPU, or refuse such a map."""
        return self.needs_kernels

    def stays_packed_here(self) -> bool:
        """Asks transformers whether this machine has what the method needs."""
        try:
            from transformers.quantizers import AutoHfQuantizer

            quantizer = AutoHfQuantizer.from_config(
                dict(self.settings), pre_quantized=True
            )
            quantizer.validate_environment(device_map={"": 0})
        except (ImportError, RuntimeError, TypeError, ValueError):
            return False
        return not getattr(quantizer.quantization_config, "dequantize", False)

    @property
    def bits(self) -> int | None:
        """The bits of a packed weight, or the most if they differ."""
        if self.method in ("fp8", "fbgemm_fp8"):
            return 8
        schemes = [group.get("weights") or {} for group in self._groups()]
        stated = [
            self.settings,
            self.settings.get("quant_config", {}).get("weight_quant_params", {}),
            *schemes,
        ]
        numbers = [
            it[key]
            for it in stated
            for key in ("bits", "nbits", "num_bits")
            if it.get(key)
        ]
        types = json.dumps(
            [
                self.settings.get(key)
                for key in ("weights", "weights_dtype", "quant_type")
            ],
            default=str,
        )
        numbers += re.findall(r"(?i)(?:int|float|fp)([1-8])(?!\d)", types)
        return max(map(int, numbers), default=None)

    def _groups(self) -> Iterable[Mapping[str, Any]]:
        groups = (self.settings.get("config_groups") or {}).values()
        return [group for group in groups if isinstance(group, Mapping)]

    def targets(
        self, model: Module, kept: Iterable[str], head: Iterable[str], layers: str
    ) -> Iterator[tuple[Any, tuple[int, ...]]]:
        """The parameters that it packs, each with its shape as outputs by inputs.

        `kept` are modules that the model wants in floats, `head` are those that are left alone unless the config
        has a list of its own, and `layers` is the heaviest stack.
        """
        listed = next(
            (
                self.settings[key]
                for key in _SKIP_LISTS
                if self.settings.get(key) is not None
            ),
            None,
        )
        skipped = [*kept, *(listed or ())]
        if self.method == "gptq":
            dynamic = self.settings.get("dynamic") or {}
            skipped += [it.removeprefix("-:") for it in dynamic if it.startswith("-:")]
        elif self.method == "compressed-tensors":
            skipped += [
                it.removeprefix("re:") for it in self.settings.get("ignore") or ()
            ]
        elif listed is None or self.method == "awq":
            skipped += head
        is_skipped = _matcher(skipped)
        for name, module in _own_modules(model):
            if is_skipped(name) or (
                self.method == "gptq" and not self._is_in_block(name, layers)
            ):
                continue
            if name.endswith(".experts") and self.method in (
                "fp8",
                "mxfp4",
                "gptq",
                "awq",
                "compressed-tensors",
            ):
                own = module.parameters(recurse=False)
                yield from ((it, tuple(it.shape)) for it in own if it.dim() == 3)
            elif self.method != "mxfp4" and self._is_linear(module):
                shape = tuple(module.weight.shape)
                yield module.weight, shape[::-1] if _is_transposed(module) else shape

    def _is_in_block(self, name: str, layers: str) -> bool:
        inside = [
            it
            for step in self.settings.get("modules_in_block_to_quantize") or ()
            for it in step
        ]
        return name.startswith(f"{layers}.") and (
            not inside or name.endswith((*inside, ".experts"))
        )

    def _is_linear(self, module: Module) -> bool:
        from torch import nn

        if _is_transposed(module):
            return self.method in ("bitsandbytes", "gptq")
        if self.method in ("bitsandbytes", "fp8"):
            return type(module) is nn.Linear
        return isinstance(module, nn.Linear)

    def packed_bytes(self, shape: tuple[int, ...]) -> int | None:
        """The bytes of a weight with its scales, or `None` if the config does not tell."""
        *lists, rows, columns = shape
        count, settings = rows * columns, self.settings
        if self.method == "bitsandbytes" and not settings.get("load_in_4bit"):
            size = (
                2 if settings.get("llm_int8_has_fp16_weight") else 1
            ) * count + 4 * rows
        elif self.method == "bitsandbytes":
            # Each block of 64 has a scale. Double quantization keeps those in 8 bits, with a table of 256 floats.
            blocks = _parts(count, 64)
            is_double = settings.get("bnb_4bit_use_double_quant")
            scales = (
                blocks + 4 * _parts(blocks, 256) + 1024 if is_double else 4 * blocks
            )
            size = _parts(count, 2) + scales + 64
        elif self.method == "mxfp4":
            size = 17 * _parts(count, 32)
        elif self.method == "fp8":
            high, wide = settings.get("weight_block_size") or (rows, columns)
            size = count + 4 * _parts(rows, high) * _parts(columns, wide)
        elif (bits := self.bits) is None:
            return None
        else:
            # A group has a scale of 16 bits and a zero point. GPTQ also has the group's number for each input.
            groups = self.groups_in(shape) // math.prod(lists)
            zeros = bits if self.is_exact else 16
            size = _parts(count * bits + groups * (16 + zeros), 8)
            size += 4 * columns if self.method == "gptq" else 0
        return size * math.prod(lists)

    def groups_in(self, shape: tuple[int, ...]) -> int:
        """How many groups of a weight have a scale each."""
        stated = [
            self.settings,
            *(group.get("weights") or {} for group in self._groups()),
        ]
        sizes = [it["group_size"] for it in stated if it.get("group_size")]
        size = min(sizes, default=-1 if self.is_exact else 32)
        return math.prod(shape[:-1]) * (_parts(shape[-1], size) if size > 0 else 1)


def _is_transposed(module: Module) -> bool:
    """transformers' `Conv1D` is a linear layer that stores its weight as inputs by outputs."""
    return type(module).__name__ == "Conv1D"


def _parts(whole: int, part: int) -> int:
    return -(-whole // part)


def _matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a module is one that the patterns name, or is inside one.

    The libraries and their versions read these as prefixes, suffixes or regular expressions. Any of those counts here,
    since a layer that is wrongly left in floats only costs room.
    """
    plain, expressions = set(), []
    for pattern in patterns:
        plain.add(pattern.strip("."))
        if not re.fullmatch(r"[\w.]*", pattern):
            try:
                expressions.append(re.compile(pattern))
            except re.error:
                continue

    def matches(name: str) -> bool:
        parts = name.split(".")
        spans = (
            ".".join(parts[start:end])
            for end in range(len(parts) + 1)
            for start in range(end)
        )
        return not plain.isdisjoint(spans) or any(it.match(name) for it in expressions)

    return matches


def _own_modules(module: Module, name: str = "") -> Iterator[tuple[str, Module]]:
    """The modules under the names that they had before PEFT wrapped them, and with no adapter."""
    children = dict(module.named_children())
    if hasattr(type(module), "get_base_model"):
        yield from _own_modules(module.get_base_model(), name)
    elif wrapped := children.keys() & {"base_layer", "original_module"}:
        yield from _own_modules(children[wrapped.pop()], name)
    else:
        yield name, module
        for key, child in children.items():
            yield from _own_modules(child, f"{name}.{key}" if name else key)
