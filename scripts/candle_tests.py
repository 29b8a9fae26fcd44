#!/usr/bin/env python3
"""Runs the GPU tests that candle-core and candle-nn ship, on virtual GPUs that compute.

They run from a temporary copy of the crates in cargo's cache. Exit 0: the tests that fail are those that
docs/figures.md names. 1: they are not. 2: the tests could not run.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = os.environ.get("CARGO_TARGET_DIR", "target")
PAGE = ROOT / "docs/figures.md"
CRATES = ["candle-core", "candle-nn"]
# Every test that opens a GPU has one of these in its name.
GPU_TESTS = ["gpu", "cuda", "allocates_twice"]
# The profile is the repository's, whose builds of the dependencies are reused.
WORKSPACE = f"""[workspace]
resolver = "3"
members = {json.dumps(CRATES)}

[profile.dev]
debug = false
"""
# Benchmarks and examples are not run, and their dependencies take long to build.
UNUSED = re.compile(
    r"(?m)^(\[\[(bench|example)\]\]|\[dev-dependencies\.(criterion|clap)\])\n(.+\n)*"
)
RESULT = re.compile(r"(?m)^test (\S+)(?: - should panic)? \.\.\. (ok|FAILED)$")


def copy_crates(folder: Path) -> None:
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
    for package in metadata["packages"]:
        if package["name"] in CRATES:
            copy = folder / package["name"]
            shutil.copytree(Path(package["manifest_path"]).parent, copy)
            manifest = copy / "Cargo.toml"
            manifest.write_text(UNUSED.sub("", manifest.read_text()))
    (folder / "Cargo.toml").write_text(WORKSPACE)
    shutil.copyfile(ROOT / "Cargo.lock", folder / "Cargo.lock")


def run(folder: Path, crate: str) -> dict[str, bool] | None:
    """Whether each GPU test passed, or None if some did not run to an end."""
    simulate = ["cargo", "shard-lint", "simulate", "--gpus", "2x8GiB", "--compute"]
    test = ["test", "--manifest-path", str(folder / crate / "Cargo.toml")]
    options = ["--features=cuda", "--tests", "--no-fail-fast", "--", *GPU_TESTS]
    done = subprocess.run(
        [*simulate, "--", *test, *options],
        cwd=ROOT,
        env=os.environ
        | {"CARGO_TARGET_DIR": str(ROOT / TARGET), "RUST_BACKTRACE": "0"},
        capture_output=True,
        text=True,
        check=False,
    )
    results = RESULT.findall(done.stdout)
    started = sum(map(int, re.findall(r"(?m)^running (\d+) test", done.stdout)))
    ignored = sum(map(int, re.findall(r"; (\d+) ignored;", done.stdout)))
    if not results or len(results) != started - ignored:
        print(done.stdout[-4000:], done.stderr[-4000:], sep="\n", file=sys.stderr)
        return None
    for output in re.findall(r"(?ms)^---- .*?(?=^failures:)", done.stdout):
        print(output, file=sys.stderr)
    print(f"{crate}: {sum(r == 'ok' for _, r in results)} of {len(results)} pass")
    return {name: True for name, _ in results} | {
        name: False for name, result in results if result != "ok"
    }


def main() -> int:
    # Always the same path, so that cargo can reuse its build.
    folder = ROOT / TARGET / "candle-tests"
    shutil.rmtree(folder, ignore_errors=True)
    failing: set[str] = set()
    try:
        copy_crates(folder)
        for crate in CRATES:
            if (results := run(folder, crate)) is None:
                print(f"error: the tests of {crate} did not run", file=sys.stderr)
                return 2
            failing |= {name.split("::")[-1] for name, ok in results.items() if not ok}
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    section = PAGE.read_text().partition("### candle's own tests")[2].partition("\n##")
    known = set(re.findall(r"(?m)^\| `(\w+)` \|", section[0]))
    for name in sorted(failing - known):
        print(f"FAILED {name}, which {PAGE.name} does not name")
    for name in sorted(known - failing):
        print(f"{name} passes: remove it from {PAGE.name}")
    return int(failing != known)


if __name__ == "__main__":
    sys.exit(main())
