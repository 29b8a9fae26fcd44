"""One copy of candle-transformers, and the drivers of its families."""

import json
import os
import re
import subprocess
import time
from pathlib import Path
from typing import Any

import corpus
from corpus import CannotRun, Family
from fixing import ROOT
from program import DRIVERS, TARGET, Program, update

DRIVER = re.compile(r'#\[cfg\(feature = "(\w+)"\)\]\npub fn \1\(')


def driven() -> set[str]:
    """The families that have a driver."""
    return {
        name
        for file in DRIVERS.rglob("*.rs")
        for name in DRIVER.findall(file.read_text())
    }


class Workspace(Program):
    """It builds only the families that it is asked for."""

    def __init__(self, name: str, source: Path, known: dict[str, Family]) -> None:
        super().__init__(name)
        self.source = source
        self.known = known
        self.is_stock = name.startswith("stock")

    def build(self, modules: set[str]) -> dict[str, str]:
        """Builds these modules and their drivers. Those that fail are left out, and returned with their errors."""
        broken: dict[str, str] = {}
        while True:
            self.write(modules - broken.keys())
            errors = self.compile()
            if not errors:
                return broken
            blamed: dict[str, str] = {}
            for error in errors:
                if name := self.blame(error["spans"]):
                    blamed[name] = blamed.get(name, "") + error["rendered"]
            if not blamed:
                raise CannotRun(
                    "the build failed outside any family\n"
                    + "".join(e["rendered"] for e in errors)
                )
            broken |= blamed
            for name in modules - broken.keys():
                if (
                    needed := corpus.with_dependencies([name], self.known)
                    & blamed.keys()
                ):
                    broken[name] = f"it needs {', '.join(sorted(needed))}"

    def passes_own_tests(self) -> bool:
        return self.simulate("test", "--package", corpus.CRATE).returncode == 0

    def seconds_to_check(self) -> float:
        """The elapsed time of `cargo check` on the crate alone, with no cache."""
        (self.crate / "src/lib.rs").touch()
        manifest = str(self.crate / "Cargo.toml")
        command = [
            "cargo",
            "check",
            "--quiet",
            "--manifest-path",
            manifest,
            "--target-dir",
            str(TARGET),
        ]
        environment = os.environ | {"CARGO_INCREMENTAL": "0", "RUSTC_WRAPPER": ""}
        start = time.monotonic()
        if (
            subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode
            != 0
        ):
            raise CannotRun(f"the {self.name} crate does not compile")
        return time.monotonic() - start

    def write(self, modules: set[str]) -> None:
        """Brings the workspace up to date, with only these modules of `models`. Unchanged files keep their times."""
        for file in self.source.rglob("*"):
            if file.is_file():
                text = file.read_text()
                if file == self.source / corpus.INDEX:
                    text = corpus.declaring_only(text, modules)
                update(self.crate / file.relative_to(self.source), text)
        names = sorted(driven() & modules)
        table = ",\n".join(f'("{name}", families::{name})' for name in names)
        update(self.folder / "drivers.rs", f"[{table}]\n")
        self.write_manifest(
            DRIVERS / "Cargo.toml.in",
            enabled=json.dumps(names + ["stock"] * self.is_stock),
            features="\n".join(f"{name} = []" for name in sorted(driven())),
        )

    def blame(self, spans: list[dict[str, Any]]) -> str | None:
        """The family in whose source or driver an error lies."""
        span = next((span for span in spans if span["is_primary"]), spans[0])
        while span["expansion"]:
            span = span["expansion"]["span"]
        file = self.folder / span["file_name"]
        if not file.is_relative_to(DRIVERS):
            return corpus.family_of(span["file_name"])
        above = "".join(
            file.read_text().splitlines(keepends=True)[: span["line_start"]]
        )
        return next(reversed(DRIVER.findall(above)), None)
