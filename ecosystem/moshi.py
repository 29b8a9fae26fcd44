"""Adopts the published moshi crate as its authors would, and runs its two models."""

import json
import re
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path

import corpus
import fixing
import verdict
from fixing import ROOT, Fixed
from program import DRIVERS, Program, update
from verdict import Outcome

CRATE = "moshi"
VERSION = "0.6.4"
MODELS = ["LmModel", "Mimi"]
CANDLE = re.compile(r'(?m)^(\[dependencies\.candle[\w-]*\]\nversion = )"[^"]*"')


def copy(folder: Path) -> Path:
    """Copies the crate and raises its candle, which is the only edit that is not the tool's."""
    fixing.copy_crate(corpus.locate(CRATE, VERSION), folder)
    manifest = folder / "Cargo.toml"
    manifest.write_text(CANDLE.sub(r'\1"0.11"', manifest.read_text()))
    return folder


def adopt(folder: Path) -> Fixed:
    """Adopts candle-transformers, whose layers the crate holds, and then fixes the crate."""
    # So that it takes the versions that the drivers are built with.
    shutil.copyfile(ROOT / "Cargo.lock", folder / "Cargo.lock")
    fixing.git(folder, "init")
    fixing.commit(folder)
    fixing.lint(folder, "adopt", corpus.CRATE)
    return fixing.fix_committed(folder)


def drive(source: Path, is_stock: bool) -> dict[str, list[Outcome]]:
    """Each model's outcomes. An error of the compiler is one."""
    program = Program("moshi-stock" if is_stock else "moshi-fixed")
    for file in source.rglob("*"):
        if file.is_file() and file.name != "Cargo.lock":
            update(program.crate / file.relative_to(source), file.read_text())
    manifest = tomllib.loads((source / "Cargo.toml").read_text())
    patches = manifest.get("patch", {}).get("crates-io", {})
    program.write_manifest(
        DRIVERS / "moshi.toml.in",
        enabled=json.dumps(["stock"] * is_stock),
        patches="\n".join(
            f'{name} = {{ path = "{program.name}/{patch["path"]}" }}'
            for name, patch in patches.items()
        ),
    )
    if errors := program.compile():
        text = "".join(error["rendered"] for error in errors)
        failed = {"model": "", "plan": "any", "error": f"does not compile: {text}"}
        return {"": [failed]}
    return {model: program.drive(model) for model in MODELS}


def check(scratch: Path, say: Callable[[str], None]) -> list[str]:
    """Everything that failed."""
    say(f"running the unchanged {CRATE} {VERSION}")
    before = drive(copy(scratch / "moshi-stock"), is_stock=True)
    failures = [
        f"{verdict.label(run)}, on the unchanged crate: {run['error']}"
        for runs in before.values()
        for run in runs
        if run["error"]
    ]
    if failures:
        return failures

    say(f"adopting {corpus.CRATE}, and fixing {CRATE}")
    source = copy(scratch / "moshi-fixed")
    fix = adopt(source)
    print(fix.log.replace(f"{source}/", ""), end="")
    failures += [] if fix.is_settled else ["a second --fix changed the crate again"]
    failures += [
        f"{found.file.removeprefix(f'{source}/')}:{found.line}: {found.lint}: {found.message}"
        for found in fix.findings
    ]
    say(f"running the fixed {CRATE}")
    for model, runs in drive(source, is_stock=False).items():
        found = verdict.judge(runs, before.get(model, []), findings=[])
        say(f"{model or CRATE}: {found.status}; units: {found.units or 'unknown'}")
        failures += found.failures
        if found.status == verdict.WHOLE:
            failures.append(f"{'; '.join(found.notes)}, and must use all four GPUs")
    return failures
