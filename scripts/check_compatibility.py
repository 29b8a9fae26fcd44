#!/usr/bin/env python3
"""Checks the API of the last commit against that of the released one, with cargo-semver-checks.

The files that the release stored are checked by ordinary tests: see cli/tests/fixtures/README.md.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

RELEASE = "aee6f9d"
ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target/compatibility"
TOOL = WORK / "tools/bin/cargo-semver-checks"
# The planner is internal, but `shardable` re-exports its types.
LIBRARIES = [
    "shardable",
    "shardable-models",
    "shardable-planner",
    "shardable-simulator",
]


def describe_api(commit: str) -> Path:
    """Gives a folder with rustdoc's JSON for each library. The tool would build it without the commit's Cargo.lock."""
    tree = WORK / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    # The files get today's time, so that cargo builds them again.
    subprocess.run(["tar", "--extract", "--touch"], cwd=tree, input=archive, check=True)
    environment = os.environ | {
        "CARGO_TARGET_DIR": str(WORK / "target"),
        "RUSTC_BOOTSTRAP": "1",
        "RUSTDOCFLAGS": "-Zunstable-options --output-format=json --cap-lints=allow "
        "--document-private-items --document-hidden-items",
    }
    packages = [f"--package={name}" for name in LIBRARIES]
    document = ["cargo", "doc", "--quiet", "--no-deps", "--lib", *packages]
    subprocess.run(document, cwd=tree, env=environment, check=True)
    shutil.rmtree(WORK / commit, ignore_errors=True)
    return (WORK / "target/doc").rename(WORK / commit)


def main() -> int:
    if not TOOL.exists():
        install = ["cargo", "install", "--debug", "--locked", f"--root={WORK}/tools"]
        subprocess.run([*install, "cargo-semver-checks@0.51.0"], check=True)
    old, new = describe_api(RELEASE), describe_api("HEAD")
    codes = []
    for library in LIBRARIES:
        file = library.replace("-", "_") + ".json"
        sides = [f"--baseline-rustdoc={old / file}", f"--current-rustdoc={new / file}"]
        check = [str(TOOL), "semver-checks", "--release-type=minor", *sides]
        codes.append(subprocess.run(check, check=False).returncode)
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
