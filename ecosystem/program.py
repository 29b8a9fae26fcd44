"""A cargo workspace under target/ that holds one copy of a crate, and a program that drives its models."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from corpus import CannotRun
from fixing import ROOT

TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
DRIVERS = ROOT / "ecosystem/drivers"
SECONDS_FOR_A_FAMILY = 600


class Program:
    """It shares the repository's target folder and lock file, and so its builds of candle."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = TARGET / "ecosystem" / name
        # Cargo tells packages apart by their paths from their workspaces' roots, so these must differ.
        self.crate = self.folder / name
        self.executable = ""

    def write_manifest(self, template: Path, **settings: str) -> None:
        root = json.dumps(str(ROOT))[1:-1]
        text = template.read_text().format(name=self.name, root=root, **settings)
        update(self.folder / "Cargo.toml", text)
        lock = (ROOT / "Cargo.lock").read_text()
        if update(self.folder / "inherited.lock", lock):
            update(self.folder / "Cargo.lock", lock)
            update(self.crate / "Cargo.lock", lock)

    def compile(self) -> list[dict[str, Any]]:
        """Builds the program, and gives the compiler's errors."""
        done = self.simulate(
            "build", "--message-format", "json", stdout=subprocess.PIPE
        )
        messages = [json.loads(line) for line in done.stdout.splitlines()]
        if done.returncode == 0:
            self.executable = next(
                found["executable"] for found in messages if found.get("executable")
            )
            return []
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
        if not errors:
            raise CannotRun(f"cargo could not build {self.name}")
        return errors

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

    def drivers_pass_clippy(self) -> bool:
        return (
            self.simulate("clippy", "--no-deps", "--", "-D", "warnings").returncode == 0
        )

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


def update(file: Path, text: str) -> bool:
    """Replaces a file atomically if its text differs, and tells whether it did."""
    if file.exists() and file.read_text() == text:
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(file.name + ".new")
    unfinished.write_text(text)
    unfinished.replace(file)
    return True
