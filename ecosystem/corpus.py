"""The source of candle-transformers, and its families."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

CRATE = "candle-transformers"
VERSION = "0.11.1"

INDEX = "src/models/mod.rs"

# Modules of `models` that hold no model.
SUPPORT = {"with_tracing", "llama2_c_weights"}


class CannotRun(Exception):
    """The check could not be made, which is not a finding."""


@dataclass(frozen=True)
class Family:
    """One module of `models`."""

    name: str
    uses: frozenset[str]
    """The other modules of `models` that it names, or that its driver needs."""
    has_constructor: bool


def locate(crate: str = CRATE, version: str = VERSION) -> Path:
    """A crate in cargo's cache, downloaded if need be."""
    home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    pattern = f"registry/src/*/{crate}-{version}"
    if not any(home.glob(pattern)):
        subprocess.run(
            ["cargo", "info", "--quiet", f"{crate}@{version}"],
            stdout=subprocess.DEVNULL,
            check=False,
        )
    for folder in home.glob(pattern):
        return folder
    raise CannotRun(f"cargo could not download {crate} {version}")


def family_of(file: str) -> str | None:
    """The module of `models` that a source file belongs to."""
    parts = PurePath(file).parts
    if "models" not in parts[:-1]:
        return None
    name = parts[len(parts) - parts[::-1].index("models")].removesuffix(".rs")
    return None if name == "mod" else name


def adds_methods(code: str, module: str) -> bool:
    """Whether the code has an inherent impl for a type that it imports from that module."""
    imported = re.findall(rf"use (?:crate::)?models::{module}::(\w+);", code)
    return any(f"impl {name} {{" in code for name in imported)


def families(crate: Path) -> dict[str, Family]:
    """Every module of `models`, by name."""
    texts: dict[str, str] = {}
    for file in sorted((crate / "src/models").rglob("*.rs")):
        if name := family_of(str(file.relative_to(crate))):
            code = re.sub(r"//.*", "", file.read_text())
            # In a family's folder, `super` is the family itself.
            is_nested = file.parent.name != "models" and file.name != "mod.rs"
            texts[name] = texts.get(name, "") + (
                code if is_nested else code.replace("super::", "models::")
            )
    found = {}
    for name, text in texts.items():
        paths = re.findall(r"models::(\w+|\{[^;]*)", text)
        uses = {
            word for path in paths for word in re.findall(r"\w+", path)
        } & texts.keys()
        uses |= {other for other in texts if adds_methods(texts[other], name)}
        if "quantized_var_builder" in text:
            # Its driver learns the tensors' shapes from the dense model.
            uses |= {name.removeprefix("quantized_")} & texts.keys()
        found[name] = Family(name, frozenset(uses - {name}), "Builder" in text)
    return found


def with_dependencies(names: Iterable[str], known: dict[str, Family]) -> set[str]:
    """These modules, and all that they need."""
    reached: set[str] = set()
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting.extend(known[name].uses)
    return reached


def declaring_only(index: str, modules: set[str]) -> str:
    """The text of `INDEX`, without the other modules."""
    return re.sub(
        r"(?m)^pub mod (\w+);",
        lambda line: line[0] if line[1] in modules else "",
        index,
    )
