"""The name, size and kind of each tensor of a model, as it will be once the model is loaded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._quantization import Quantization
from ._skeleton import is_from
from ._units import join

if TYPE_CHECKING:
    from torch.nn import Module


@dataclass
class Tensor:
    """`shape` is that of the weight before it is packed, and `converting` is the room that packing it takes."""

    key: str
    shape: tuple[int, ...]
    bytes: int
    kind: str
    resident: bool = False
    converting: int = 0


class Tensors:
    """Finds what is known of a tensor from the tensor itself. All the holders of a tied weight get one answer."""

    def __init__(self, model: Module, dtype: Any, marks_trainable: bool) -> None:
        import torch

        self._model = model
        self._found: dict[int, Tensor] = {}
        built = _prevailing_dtype(model)
        self.dtype = dtype or built
        for name, value in [*model.named_parameters(), *model.named_buffers()]:
            is_weight = isinstance(value, torch.nn.Parameter)
            kind = "weight" if is_weight else "buffer"
            if marks_trainable and is_weight and value.requires_grad:
                kind = "trainable"
            size = _bytes_held(value)
            if is_weight and value.dtype == built != self.dtype:
                size = value.numel() * self.dtype.itemsize
            shape = getattr(getattr(value, "quant_state", None), "shape", None)
            self._found[id(value)] = Tensor(
                name, tuple(shape or value.shape), size, kind
            )
        self._keep_in_float32()
        for target, source in _undone_ties(model):
            self._found[id(target)] = self[source]

    def __getitem__(self, value: Any) -> Tensor:
        return self._found[id(value)]

    def _keep_in_float32(self) -> None:
        import torch

        if self.dtype.itemsize >= 4:
            return
        for module in self._model.modules():
            names = list(getattr(module, "_keep_in_fp32_modules_strict", None) or ())
            if self.dtype == torch.float16 or is_from(type(module), "diffusers"):
                names += getattr(module, "_keep_in_fp32_modules", None) or ()
            if not names:
                continue
            pattern = "|".join(re.escape(it).replace(r"\*", ".*") for it in names)
            # diffusers matches whole parts of a name, and transformers any piece of it.
            if is_from(type(module), "diffusers"):
                pattern = rf"(^|\.)({pattern})(\.|$)"
            for name, value in module.state_dict(keep_vars=True).items():
                if (
                    id(value) in self._found
                    and value.is_meta
                    and value.is_floating_point()
                    and re.search(pattern, name)
                ):
                    self[value].bytes = max(self[value].bytes, 4 * value.numel())

    def pack(
        self, quantization: Quantization, layers: str, keep: bool | None
    ) -> str | None:
        """Gives the weights of a model with plain layers their sizes under a quantization. It may return a note.

        `keep` says whether weights that need kernels stay packed. With `None`, this machine decides.
        """
        method, expands = (
            quantization.method,
            quantization.method == "compressed-tensors",
        )
        if quantization.needs_kernels:
            expands = not (quantization.stays_packed_here() if keep is None else keep)
        lists = (
            getattr(it, "_keep_in_fp32_modules", None) for it in self._model.modules()
        )
        kept = {name for names in lists for name in names or ()}
        subject = f"the size of weights under the quantization `{method}`"
        stored = expanded = 0
        for value, shape in quantization.targets(
            self._model, kept, self._head(), layers
        ):
            tensor, packed = self[value], quantization.packed_bytes(shape)
            if packed is None:
                return f"{subject} is not known, so they are counted unpacked"
            tensor.kind = "weight"
            if expands:
                if method == "compressed-tensors":
                    tensor.bytes += quantization.groups_in(shape) * self.dtype.itemsize
                stored, expanded = stored + packed, expanded + tensor.bytes
            else:
                tensor.converting = (
                    tensor.bytes if quantization.packs_as_it_loads else 0
                )
                tensor.bytes, tensor.resident = (
                    packed,
                    not quantization.can_be_offloaded,
                )
        if not quantization.is_exact and quantization.bits:
            return f"{subject} is estimated from its {quantization.bits} bits"
        if not expanded:
            return None
        note = f"transformers expands {size_text(stored)} of quantized weights to {size_text(expanded)}"
        if not quantization.needs_kernels:
            return note
        need = (
            "a GPU of compute capability 8.9"
            if method == "fp8"
            else "Triton and the `kernels` package"
        )
        fix = (
            "" if keep is None else ". If it will have that, add `keep_quantized=True`"
        )
        return f"{note}, since it keeps them packed only with {need}{fix}"

    def read_packed(self, quantization: Quantization) -> str | None:
        """Corrects the sizes of a model that is already loaded in its quantization. It may return a note."""
        for module in self._model.modules():
            own = dict(
                [
                    *module.named_parameters(recurse=False),
                    *module.named_buffers(recurse=False),
                ]
            )
            for name, value in own.items():
                tensor = self[value]
                if "qweight" in own:
                    tensor.kind, tensor.resident = "weight", True
                if (
                    quantization.method == "compressed-tensors"
                    and name in ("weight", "weight_packed")
                    and hasattr(module, "in_features")
                ):
                    # It is expanded in the first forward pass.
                    tensor.shape = (module.out_features, module.in_features)
                    tensor.bytes = (
                        module.out_features * module.in_features * self.dtype.itemsize
                    )
                elif is_from(type(value), "bitsandbytes"):
                    tensor.resident = True
        if quantization.is_exact and quantization.method != "mxfp4":
            return None
        return (
            f"the quantization `{quantization.method}` may keep weights outside the model's parameters and buffers, "
            "and those are not counted; plan the model on the meta device, before it is loaded"
        )

    def _head(self) -> list[str]:
        """The modules that transformers leaves in floats by default: the head, the last one, and those that are tied."""
        if is_from(type(self._model), "diffusers"):
            return []
        model = (
            self._model.get_base_model()
            if hasattr(type(self._model), "get_base_model")
            else self._model
        )
        named = list(model.named_parameters(remove_duplicate=False))
        holders = Counter(self[value].key for _, value in named)
        head = getattr(_embedding(model, "output"), "weight", None)
        names = [
            name
            for name, value in named
            if holders[self[value].key] > 1 or value is head
        ]
        names += [name for name, _ in named[-1:] if name.endswith(".weight")]
        return [name.rpartition(".")[0].removesuffix(".base_layer") for name in names]


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.2f} {unit}"
        size /= 1024
    return f"{size:.2f} TiB"


def _prevailing_dtype(model: Module) -> Any:
    """The type that the model computes in: that of most of its floats of 16 bits or more."""
    import torch

    counts = Counter[Any]()
    for value in model.parameters():
        if value.is_floating_point() and value.element_size() > 1:
            counts[value.dtype] += value.numel()
    return counts.most_common(1)[0][0] if counts else torch.get_default_dtype()


def _bytes_held(value: Any) -> int:
    """A quantized tensor may stand for others, or carry its scales beside it."""
    import torch

    if hasattr(value, "__tensor_flatten__"):
        return sum(
            _bytes_held(getattr(value, it)) for it in value.__tensor_flatten__()[0]
        )
    state = getattr(value, "quant_state", None)
    holders = (state, getattr(state, "state2", None))
    beside = [getattr(it, name, None) for it in holders for name in ("absmax", "code")]
    held = filter(torch.is_tensor, [value, getattr(value, "SCB", None), *beside])
    return sum(it.numel() * it.element_size() for it in held)


def _undone_ties(model: Module) -> Iterator[tuple[Any, Any]]:
    """Each weight that loading will tie to another, with that other. `init_empty_weights` parts such pairs."""
    named = dict(model.named_parameters(remove_duplicate=False))
    for prefix, module in model.named_modules():
        if "all_tied_weights_keys" in vars(module):
            names = module.all_tied_weights_keys.items()
            pairs = [
                (named.get(join(prefix, a)), named.get(join(prefix, b)))
                for a, b in names
            ]
        elif getattr(vars(module).get("config"), "tie_word_embeddings", False):
            # transformers 4 has no such table.
            ends = (_embedding(module, "output"), _embedding(module, "input"))
            pairs = [
                (getattr(ends[0], "weight", None), getattr(ends[1], "weight", None))
            ]
        else:
            continue
        for target, source in pairs:
            if target is None or source is None:
                continue
            if target.is_meta and source.is_meta and target.shape == source.shape:
                yield target, source


def _embedding(model: Module, end: str) -> Any:
    try:
        return getattr(model, f"get_{end}_embeddings")()
    except (AttributeError, NotImplementedError):
        return None
