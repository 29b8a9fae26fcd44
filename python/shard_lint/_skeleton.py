"""Builds the model that `from_pretrained` would load, on the meta device and from its config alone."""

from __future__ import annotations

import copy
import importlib.util
import inspect
import os
import re
import textwrap
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from ._errors import PlanError
from ._files import HUB_OPTIONS, Files
from ._quantization import settings_of

if TYPE_CHECKING:
    from torch.nn import Module

_PIPELINE = """\
a pipeline's own code joins the results of its models, so it cannot be split as a whole. Load it without its large \
model, and then that model into the memory that is left:
    pipe = DiffusionPipeline.from_pretrained(name, transformer=None).to("cuda:0")
    pipe.transformer = shard_lint.from_pretrained(diffusers.AutoModel, name, subfolder="transformer")
Write `unet` for `transformer` if that is the model's name"""


def skeleton(
    cls: type | str | None, name: str | os.PathLike[str], /, **options: Any
) -> Module:
    """The model that `cls.from_pretrained(name, **options)` gives, with no memory behind its tensors.

    `cls` is a class of transformers or diffusers, an Auto class, or the name of either. With `None` it is the class
    that the config names. A quantized model keeps its plain layers, and its config tells how they will be packed.
    """
    name = os.fspath(name)
    if not os.path.isdir(name) and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise PlanError(f"{name} is neither a folder nor a Hub id such as owner/name")
    try:
        return _build(cls, Files(name, options), options)
    except PlanError:
        raise
    except Exception as error:
        # A constructor may raise anything at a config that it does not like.
        raise PlanError(f"cannot build the model of {name}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """The libraries explain themselves in some types of error. Any other needs its line, and a guess at the fix."""
    text = textwrap.shorten(str(error), 400)
    if isinstance(error, (ImportError, OSError, ValueError)):
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{os.path.basename(frame.filename)}:{frame.lineno} raises {type(error).__name__}: {text}. "
        "Its config.json may lack a setting, or be for another version of the library"
    )


def library(name: str) -> Any:
    """Imports a package that a description needs, or says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise PlanError(
            f"this model needs {name}, which cannot be imported ({error}); run `pip install {name}`"
        ) from error


def torch_dtype(dtype: Any) -> Any:
    """A floating-point type of torch, from itself or from its name."""
    torch = library("torch")
    found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype) or not found.is_floating_point:
        raise PlanError(
            f"`dtype` must be a floating-point type such as torch.bfloat16, and not {dtype!r}"
        )
    return found


def is_from(cls: type, package: str) -> bool:
    """Whether the class, or one that it derives from, belongs to the package."""
    return any(base.__module__.partition(".")[0] == package for base in cls.__mro__)


def _build(cls: type | str | None, files: Files, options: dict[str, Any]) -> Module:
    if (
        isinstance(cls, type)
        and "Pipeline" in cls.__name__
        and is_from(cls, "diffusers")
    ):
        raise PlanError(_PIPELINE)
    stated = files.json("config.json")
    is_of_diffusers = (
        is_from(cls, "diffusers")
        if isinstance(cls, type)
        else "_class_name" in (stated or ())
    )
    # With no PEFT, transformers passes over an adapter that lies beside a model.
    reads_adapter = not is_of_diffusers and (
        stated is None or importlib.util.find_spec("peft")
    )
    if reads_adapter and files.json("adapter_config.json") is not None:
        return _adapted(cls, files, options, has_base=files.is_local and bool(stated))
    if stated is None and not options.get("config") and not options.get("gguf_file"):
        raise PlanError(_no_config(files))
    build = _of_diffusers if is_of_diffusers else _of_transformers
    return build(cls, files, stated or {}, options)


def _no_config(files: Files) -> str:
    if files.json("model_index.json") is not None:
        return f"{files.name} is a diffusers pipeline; name one of its models, such as its folder `transformer` or `unet`"
    if files.is_local:
        return f"{files.name} has no config.json, which is needed to build the model"
    return f"{files.name} is not a folder, and no config.json of that name is on the Hub or in its cache"


def _adapted(
    cls: type | str | None, files: Files, options: dict[str, Any], *, has_base: bool
) -> Module:
    """transformers loads an adapter's base model, and then adds the adapter to it."""
    adapter = library("peft").PeftConfig.from_pretrained(
        files.name, **_pick(options, (*HUB_OPTIONS, "subfolder"))
    )
    if not has_base:
        if not adapter.base_model_name_or_path:
            raise PlanError(
                f"the adapter in {files.name} names no base model; set `base_model_name_or_path` in its adapter_config.json"
            )
        files = Files(adapter.base_model_name_or_path, options)
    model = _of_transformers(cls, files, files.json("config.json") or {}, options)
    adapter.inference_mode = False
    with library("torch").device("meta"):
        model.add_adapter(adapter)
    return model


def _of_transformers(
    cls: type | str | None,
    files: Files,
    stated: Mapping[str, Any],
    options: dict[str, Any],
) -> Module:
    transformers = library("transformers")
    is_trusted = bool(options.get("trust_remote_code"))
    maker: Any = cls
    if not isinstance(cls, type):
        maker = _named_class(transformers, cls, files.name, stated, is_trusted)
    is_auto = not issubclass(maker, transformers.PreTrainedModel)
    if is_auto and not hasattr(maker, "from_config"):
        raise PlanError(f"{maker.__name__} is not a model of transformers or diffusers")
    config, rest = _config(transformers, maker, is_auto, files, stated, options)
    dtype = _dtype(transformers, config, files, options)
    # transformers 4 also takes bitsandbytes' two switches by themselves.
    switches = {
        key: True for key in ("load_in_4bit", "load_in_8bit") if options.get(key)
    }
    quantization = settings_of(config, options.get("quantization_config") or switches)
    own_code = (getattr(config, "auto_map", None) or {}).get(maker.__name__)
    if is_auto and is_trusted and own_code:
        # `from_config` would fetch this code too, but not from the revision that the caller trusts.
        fetch = library(
            "transformers.dynamic_module_utils"
        ).get_class_from_dynamic_module
        source = _pick(options, (*HUB_OPTIONS, "subfolder", "code_revision"))
        maker, is_auto = fetch(own_code, files.name, **source), False

    # Any fast attention has the weights and the memory of the default, whose package is always there.
    asked = options.get("attn_implementation") or config._attn_implementation
    attention = "eager" if asked == "eager" else None

    def construct(maker: Any, config: Any, **arguments: Any) -> Module:
        config = copy.deepcopy(config)
        parts = (getattr(config, it, None) for it in getattr(config, "sub_configs", ()))
        for part in (config, *filter(None, parts)):
            setattr(part, "dtype" if "dtype" in vars(part) else "torch_dtype", dtype)
            part._attn_implementation = attention
        return _on_meta(lambda: maker(config, **arguments), dtype)

    if is_auto:
        model = construct(maker.from_config, config, trust_remote_code=False)
        maker, config = type(model), model.config
    # What the config does not take goes to the constructor, as `add_pooling_layer` does.
    arguments = _pick(rest, tuple(inspect.signature(maker).parameters))
    if arguments or not is_auto:
        model = construct(maker, config, **arguments)
    model.tie_weights()
    if quantization:
        model.config.quantization_config = quantization
    return model


def _named_class(
    transformers: Any,
    name: str | None,
    model: str,
    stated: Mapping[str, Any],
    is_trusted: bool,
) -> type:
    names = [name] if name else stated.get("architectures") or []
    remote = {
        reference.rpartition(".")[2]: auto
        for auto, reference in stated.get("auto_map", {}).items()
        if auto.startswith("AutoModel") and isinstance(reference, str)
    }
    for candidate in names:
        own = remote.get(candidate, "") if is_trusted else ""
        found = getattr(transformers, own or candidate, None)
        if isinstance(found, type):
            return found
    if not is_trusted and not _is_built_in(transformers, stated):
        raise PlanError(_needs_code(transformers, model, stated))
    if not name and is_trusted and remote:
        found = getattr(transformers, max(remote.values(), key=len), None)
        if isinstance(found, type):
            return found
    problem = (
        f"transformers {transformers.__version__} has no class `{names[0]}`"
        if names
        else f"the config of {model} names no class under `architectures`"
    )
    raise PlanError(
        f"{problem}; give the class that will load it, as in `--class AutoModelForCausalLM`"
    )


def _is_built_in(transformers: Any, stated: Mapping[str, Any]) -> bool:
    return (
        "model_type" not in stated
        or stated["model_type"] in transformers.CONFIG_MAPPING
    )


def _needs_code(transformers: Any, model: str, stated: Mapping[str, Any]) -> str:
    return (
        f"transformers {transformers.__version__} does not know the model type `{stated['model_type']}`. "
        f"If {model} brings its own code and you trust it, allow that with `trust_remote_code=True`"
        + (
            ""
            if "auto_map" in stated
            else ", and see that its config has an `auto_map`"
        )
        + ". Otherwise upgrade transformers"
    )


def _config(
    transformers: Any,
    cls: Any,
    is_auto: bool,
    files: Files,
    stated: Mapping[str, Any],
    options: Mapping[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """The config with the user's overrides, and the options that it does not take."""
    ours = (
        "config",
        "dtype",
        "torch_dtype",
        "quantization_config",
        "trust_remote_code",
    )
    rest = {key: value for key, value in options.items() if key not in ours}
    given = options.get("config") or files.name
    if not isinstance(given, (str, os.PathLike)):
        return given, rest
    if is_auto:
        rest["trust_remote_code"] = bool(options.get("trust_remote_code"))
        if not rest["trust_remote_code"] and not _is_built_in(transformers, stated):
            raise PlanError(_needs_code(transformers, files.name, stated))
    reader = transformers.AutoConfig if is_auto else cls.config_class
    config, rest = reader.from_pretrained(given, return_unused_kwargs=True, **rest)
    return config, rest


def _dtype(
    transformers: Any, config: Any, files: Files, options: Mapping[str, Any]
) -> Any:
    torch = library("torch")
    dtype = options.get("dtype") or options.get("torch_dtype")
    if dtype is None and int(transformers.__version__.partition(".")[0]) >= 5:
        dtype = "auto"
    if isinstance(dtype, Mapping):
        dtype = dtype.get("")
    if dtype == "auto":
        dtype = vars(config).get("dtype") or vars(config).get("torch_dtype")
    elif dtype is None:
        dtype = torch.get_default_dtype()
    if dtype is None:
        stored = {} if options.get("gguf_file") else files.tensors(first_shard=True)
        dtype = next(
            (it.float_type for it in stored.values() if it.float_type), "float32"
        )
    return torch_dtype(dtype)


def _of_diffusers(
    cls: type | str | None,
    files: Files,
    stated: dict[str, Any],
    options: dict[str, Any],
) -> Module:
    diffusers, torch = library("diffusers"), library("torch")
    name = cls.__name__ if isinstance(cls, type) else cls
    is_auto = name in (None, "AutoModel")
    if is_auto and "_class_name" not in stated:
        # A pipeline's text encoder, whose class is in the pipeline's index.
        index = Files(files.name, options | {"subfolder": None}).json(
            "model_index.json"
        )
        _, name = (index or {}).get(options.get("subfolder") or "", (None, "AutoModel"))
        return _of_transformers(name, files, stated, options)
    if is_auto:
        cls = name = stated["_class_name"]
    maker: Any = cls if isinstance(cls, type) else getattr(diffusers, str(name), None)
    has_own_code = is_auto and "AutoModel" in stated.get("auto_map", ())
    if has_own_code and options.get("trust_remote_code"):
        source = _pick(options, (*HUB_OPTIONS, "subfolder", "trust_remote_code"))
        construct = partial(diffusers.AutoModel.from_config, files.name, **source)
    elif diffusers.ModelMixin in getattr(maker, "__mro__", ()):
        overrides = _pick(options, tuple(inspect.signature(maker).parameters))
        construct = partial(maker.from_config, stated, **overrides)
    else:
        fix = "if you trust the model's own code, allow that with `trust_remote_code=True`"
        raise PlanError(
            f"diffusers {diffusers.__version__} has no model `{name}`; "
            + (fix if has_own_code else "check the name, or upgrade diffusers")
        )
    dtype = options.get("dtype") or options.get("torch_dtype")
    # diffusers takes anything else, "auto" too, for float32.
    model = _on_meta(
        construct, dtype if isinstance(dtype, torch.dtype) else torch.float32
    )
    if quantization := settings_of(stated, options.get("quantization_config")):
        model.register_to_config(quantization_config=quantization)
    return model


def _on_meta(construct: Callable[[], Module], dtype: Any) -> Module:
    torch = library("torch")
    with _default_dtype(torch, dtype):
        try:
            with torch.device("meta"):
                return construct()
        except (RuntimeError, NotImplementedError):
            # The constructor reads a tensor's values, so only its parameters can be left empty.
            with library("accelerate").init_empty_weights(include_buffers=False):
                return construct()


@contextmanager
def _default_dtype(torch: Any, dtype: Any) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _pick(options: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}
