"""A cargo workspace under target/ that holds one copy of the crate and the drivers."""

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

TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
DRIVERS = ROOT / "ecosystem/drivers"
SECONDS_FOR_A_FAMILY = 600
DRIVER = re.compile(r'#\[cfg\(feature = "(\w+)"\)\]\npub fn \1\(')


def driven() -> set[str]:
    """The families that have a driver."""
    return {
        name
        for file in DRIVERS.rglob("*.rs")
        for name in DRIVER.findall(file.read_text())
    }


class Workspace:
    """It shares the repository's target folder and lock file, and so its builds of candle."""

    def __init__(self, name: str, source: Path, known: dict[str, Family]) -> None:
        self.name = name
        self.source = source
        self.known = known
        self.folder = TARGET / "ecosystem" / name
        # Cargo tells packages apart by their paths from their workspaces' roots, so these must differ.
        self.crate = self.folder / name
        self.is_stock = name.startswith("stock")
        self.executable = ""

    def build(self, modules: set[str]) -> dict[str, str]:
        """Builds these modules and their drivers. Those that fail are left out, and returned with their errors."""
        broken: dict[str, str] = {}
        while True:
            self.write(modules - broken.keys())
            done = self.simulate(
                "build", "--message-format", "json", stdout=subprocess.PIPE
            )
            messages = [json.loads(line) for line in done.stdout.splitlines()]
            if done.returncode == 0:
                self.executable = next(
                    found["executable"] for found in messages if found.get("executable")
                )
                return broken
            reports = [
                found["message"]
                for found in messages
                if found["reason"] == "compiler-message"
            ]
            errors = [
                report
                for report in reports
                if report["level"] == "error" and report["spans"]
            ]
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

    def drive(self, family: str) -> list[dict[str, Any]]:
        """Runs a family's driver in a process of its own. A crash is one more outcome."""
        try:
            done = self.execute(family)
        except subprocess.TimeoutExpired:
            return [
                {
                    "model": "",
                    "plan": "any",
                    "error": f"no end after {SECONDS_FOR_A_FAMILY} s",
                }
            ]
        outcomes = [
            json.loads(line)
            for line in done.stdout.splitlines()
            if line.startswith("{")
        ]
        if done.returncode != 0 or not outcomes:
            outcomes.append(
                {
                    "model": "",
                    "plan": "any",
                    "error": f"status {done.returncode}: {done.stderr[-600:]}",
                }
            )
        return outcomes

    def execute(self, argument: str) -> subprocess.CompletedProcess[str]:
        """Runs the drivers as `simulate` would, without a start of cargo for each family."""
        driver = next(
            folder
            for folder in Path(self.executable).parents
            if (folder / "toolkit").is_dir()
        )
        environment = os.environ | {
            "LD_LIBRARY_PATH": str(driver / "toolkit/driver"),
            "SHARDABLE_VIRTUAL_GPUS": str(80 << 30),
            "RUST_BACKTRACE": "0",
        }
        return subprocess.run(
            [self.executable, argument],
            env=environment,
            capture_output=True,
            text=True,
            timeout=SECONDS_FOR_A_FAMILY,
            check=False,
        )

    def passes_own_tests(self) -> bool:
        return self.simulate("test", "--package", corpus.CRATE).returncode == 0

    def drivers_pass_clippy(self) -> bool:
        return (
            self.simulate("clippy", "--no-deps", "--", "-D", "warnings").returncode == 0
        )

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
        settings = {
            "name": self.name,
            "root": json.dumps(str(ROOT))[1:-1],
            "enabled": json.dumps(names + ["stock"] * self.is_stock),
            "features": "\n".join(f"{name} = []" for name in sorted(driven())),
        }
        update(
            self.folder / "Cargo.toml",
            (DRIVERS / "Cargo.toml.in").read_text().format(**settings),
        )
        lock = (ROOT / "Cargo.lock").read_text()
        if update(self.folder / "inherited.lock", lock):
            update(self.folder / "Cargo.lock", lock)
            update(self.crate / "Cargo.lock", lock)

    def simulate(
        self, action: str, *options: str, stdout: int | None = None
    ) -> subprocess.CompletedProcess[str]:
        manifest = str(self.folder / "Cargo.toml")
        cargo = [action, "--manifest-path", manifest, *options]
        command = ["cargo", "shard-lint", "simulate", "--gpus", "4x80GiB", "--", *cargo]
        environment = os.environ | {
            "CARGO_TARGET_DIR": os.path.relpath(TARGET, ROOT),
            "ECOSYSTEM_DRIVERS": str(self.folder / "drivers.rs"),
        }
        return subprocess.run(
            command, cwd=ROOT, env=environment, stdout=stdout, text=True, check=False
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


def update(file: Path, text: str) -> bool:
    """Replaces a file atomically if its text differs, and tells whether it did."""
    if file.exists() and file.read_text() == text:
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(file.name + ".new")
    unfinished.write_text(text)
    unfinished.replace(file)
    return True
