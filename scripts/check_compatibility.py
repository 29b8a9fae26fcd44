#!/usr/bin/env python3
"""Checks today's code against the released commit: its API by cargo-semver-checks, and its behaviour by its own tests.

Those tests also open its stored plans, descriptions, profiles and snapshots. A test may fail only if
scripts/excused_tests.toml excuses it, with words that CHANGELOG.md has.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

RELEASE = "aee6f9d"
ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target/compatibility"
TREE = WORK / "tree"
ENVIRONMENT = {
    **os.environ,
    "CARGO_TARGET_DIR": str(WORK / "target"),
    "INSTA_UPDATE": "no",
}
# The planner is internal, but `shardable` re-exports its types.
LIBRARIES = [
    "shardable",
    "shardable-models",
    "shardable-planner",
    "shardable-simulator",
]
RELEASED_TESTS = ["tests", "cli/tests", "planner/tests", "snapshots"]


def unpack(commit: str, paths: list[str]) -> None:
    """Replaces these paths of the tree, or all of it. The files get today's time, so that cargo builds them again."""
    for path in paths or ["."]:
        shutil.rmtree(TREE / path, ignore_errors=True)
    TREE.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, *paths], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--touch"], cwd=TREE, input=archive, check=True)


def describe_api(commit: str) -> Path:
    """Gives a folder with rustdoc's JSON for each library."""
    unpack(commit, [])
    flags = "-Zunstable-options --output-format=json --document-private-items --document-hidden-items --cap-lints=allow"
    environment = {**ENVIRONMENT, "RUSTC_BOOTSTRAP": "1", "RUSTDOCFLAGS": flags}
    packages = [f"--package={name}" for name in LIBRARIES]
    subprocess.run(
        ["cargo", "doc", "--quiet", "--no-deps", "--lib", *packages],
        cwd=TREE,
        env=environment,
        check=True,
    )
    shutil.rmtree(WORK / commit, ignore_errors=True)
    return (WORK / "target/doc").rename(WORK / commit)


def api_is_kept() -> bool:
    tool = WORK / "tools/bin/cargo-semver-checks"
    if not tool.exists():
        install = [
            "cargo",
            "install",
            "--debug",
            "--locked",
            "cargo-semver-checks@0.51.0",
            f"--root={WORK / 'tools'}",
        ]
        subprocess.run(install, check=True)
    old, new = describe_api(RELEASE), describe_api("HEAD")
    codes = []
    for library in LIBRARIES:
        file = library.replace("-", "_") + ".json"
        sides = [f"--baseline-rustdoc={old / file}", f"--current-rustdoc={new / file}"]
        codes.append(
            subprocess.run(
                [tool, "semver-checks", "--release-type=minor", *sides], check=False
            ).returncode
        )
    return not any(codes)


def failing_tests() -> set[str]:
    unpack("HEAD", [])
    unpack(RELEASE, RELEASED_TESTS)
    on_cpu = "test --no-fail-fast -p shardable-tests -p shardable-planner -p cargo-shard-lint --test cpu --test it"
    on_gpus = "shard-lint simulate --gpus 4x24GiB -- test --no-fail-fast -p shardable-tests --features cuda --test gpu"
    failed: set[str] = set()
    for command in [on_cpu, on_gpus]:
        line = ["cargo", *command.split()]
        log = subprocess.run(
            line,
            cwd=TREE,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        ).stdout
        print(log)
        started, ended = (
            len(re.findall(rf"^{words}", log, re.MULTILINE))
            for words in [r"running \d+ tests", "test result:"]
        )
        if not 0 < started == ended:
            sys.exit(
                f"error: the released tests did not build, or did not finish: cargo {command}"
            )
        failed.update(re.findall(r"^test (\S+) \.\.\. FAILED", log, re.MULTILINE))
    return failed


def main() -> int:
    problems = [] if api_is_kept() else ["cargo-semver-checks found a break"]
    failed = failing_tests()
    groups = tomllib.loads((ROOT / "scripts/excused_tests.toml").read_text())
    excused = {test: words for words, tests in groups.items() for test in tests}
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text().split())
    problems += [
        f"{test} fails, and is not excused" for test in sorted(failed - excused.keys())
    ]
    problems += [
        f"{test} is excused, but does not fail"
        for test in sorted(excused.keys() - failed)
    ]
    problems += [
        f"the changelog lacks the excuse of {test}"
        for test, words in excused.items()
        if words not in changelog
    ]
    print(
        "\n".join(problems)
        or f"Compatible with {RELEASE}. Excused tests: {len(failed)}."
    )
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
