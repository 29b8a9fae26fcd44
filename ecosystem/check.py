#!/usr/bin/env python3
"""Fixes a copy of candle-transformers with `cargo shard-lint --fix`, and runs its models on virtual GPUs.

The same is then done for the moshi crate.

Exit 0: all is well. 1: something failed. 2: the check could not be made.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import corpus
import fixing
import moshi
import records
import verdict
from corpus import CannotRun, Family
from fixing import Fixed
from verdict import Outcome, Verdict
from workspace import Workspace, driven

# One or two of each kind, all of them small.
QUICK = [
    "bert",
    "dinov2",
    "llama",
    "llava",
    "mamba",
    "mistral",
    "mixtral",
    "quantized_llama",
    "quantized_mistral",
    "quantized_qwen3_moe",
    "qwen3_moe",
    "stable_diffusion",
    "t5",
    "whisper",
]
START = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--quick",
        action="store_true",
        help="fix, build and run a few families, and not the unchanged crate",
    )
    mode.add_argument(
        "--family",
        action="append",
        metavar="NAME",
        help="build and run only this family; repeatable",
    )
    mode.add_argument(
        "--moshi",
        action="store_true",
        help="check only the moshi crate",
    )
    mode.add_argument(
        "--time",
        action="store_true",
        help="time `cargo check` of the fixed and the unchanged crate",
    )
    mode.add_argument(
        "--write",
        action="store_true",
        help="rewrite the results in the manual and the snapshot, instead of checking them",
    )
    return parser.parse_args()


def drive(
    workspace: Workspace, modules: set[str], names: list[str]
) -> dict[str, list[Outcome]]:
    """Each family's outcomes. An error of the compiler is one."""
    say(f"building {workspace.name}")
    broken = workspace.build(modules)
    names = [name for name in names if name not in broken]
    say(f"running {len(names)} families of {workspace.name}")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        outcomes = dict(zip(names, pool.map(workspace.drive, names), strict=True))
    for name, error in broken.items():
        outcomes[name] = [
            {"model": "", "plan": "any", "error": f"does not compile: {error}"}
        ]
    return outcomes


def modules_for(chosen: set[str], known: dict[str, Family]) -> set[str]:
    # The crate's files outside `models` use the tracing wrappers.
    return corpus.with_dependencies(chosen | {"with_tracing"}, known)


def judge_families(
    stock: Workspace | None, fixed: Workspace, fix: Fixed, chosen: set[str]
) -> dict[str, Verdict]:
    known = fixed.known
    modules = modules_for(chosen, known)
    names = sorted(chosen & driven())
    before = drive(stock, modules, names) if stock else {}
    after = drive(fixed, modules, names)
    verdicts = {}
    for name in sorted((chosen - corpus.SUPPORT) | after.keys()):
        used = {None, *corpus.with_dependencies([name], known)}
        findings = [
            found for found in fix.findings if corpus.family_of(found.file) in used
        ]
        if name in after:
            verdicts[name] = verdict.judge(after[name], before.get(name, []), findings)
        else:
            verdicts[name] = verdict.undriven(known[name])
    return verdicts


def compare_times(stock: Workspace, fixed: Workspace) -> None:
    for workspace in (stock, fixed):
        workspace.write(set(workspace.known))
        workspace.seconds_to_check()
    rounds = [(stock.seconds_to_check(), fixed.seconds_to_check()) for _ in range(5)]
    before, after = (median(side) for side in zip(*rounds, strict=True))
    ratio = median(ours / peer for peer, ours in rounds)
    print(
        "| `cargo check` of candle-transformers after `--fix` | the unchanged crate "
        f"| {1e3 * after:.0f} ms | {1e3 * before:.0f} ms | {ratio:.3f} |"
    )


def choose(arguments: argparse.Namespace, known: dict[str, Family]) -> set[str]:
    chosen = set(QUICK if arguments.quick else arguments.family or known)
    if unknown := chosen - known.keys():
        raise CannotRun(
            f"no family is named {', '.join(sorted(unknown))}; {records.MODELS.name} lists them"
        )
    return chosen


def check_moshi(scratch: Path) -> list[str]:
    return [f"moshi: {failure}" for failure in moshi.check(scratch, say)]


def check(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Everything that failed."""
    if arguments.moshi:
        return check_moshi(scratch)
    source = corpus.locate()
    known = corpus.families(source)
    chosen = choose(arguments, known)
    is_complete = chosen == known.keys()
    suffix = "" if is_complete else "-subset"
    stock, fixed = (
        Workspace(name + suffix, scratch / name, known) for name in ("stock", "fixed")
    )
    for workspace in (stock, fixed):
        fixing.copy(source, workspace.source, modules_for(chosen, known))
    fix = fixing.fix(fixed.source)
    say(f"--fix: {fix.summary}; {len(fix.findings)} findings are left")
    for found in fix.findings:
        print(f"  {found.file}:{found.line}: {found.lint}: {found.message}")
    failures = [] if fix.is_settled else ["a second --fix changed the crate again"]
    if arguments.time:
        compare_times(stock, fixed)
        return failures

    verdicts = judge_families(None if arguments.quick else stock, fixed, fix, chosen)
    say(verdict.summary(verdicts))
    if failing := [name for name, found in verdicts.items() if found.failures]:
        say(f"failing: {', '.join(failing)}")
    failures += [
        f"{name}: {failure}"
        for name, found in verdicts.items()
        for failure in found.failures
    ]
    if not is_complete:
        return failures + records.check_statuses(verdicts)
    failures += records.check_all(verdicts, arguments.write)
    failures += (
        [] if fixed.passes_own_tests() else ["the fixed crate fails its own tests"]
    )
    failures += [] if fixed.drivers_pass_clippy() else ["clippy rejects the drivers"]
    return failures + check_moshi(scratch)


def main() -> int:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            failures = check(arguments, Path(scratch))
    except CannotRun as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    for failure in failures:
        print(f"FAILED {failure}")
    say("failed" if failures else "passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
