"""Runs `cargo shard-lint --fix` on a copy of the crate."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import corpus
from corpus import CannotRun

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Finding:
    """An error that the lint still reports after the fix."""

    file: str
    line: int
    lint: str
    message: str


@dataclass(frozen=True)
class Fixed:
    """What the fix did."""

    summary: str
    findings: list[Finding]
    is_settled: bool
    """Whether a second run changed nothing."""
    log: str
    """What the first run said."""


def copy_crate(source: Path, folder: Path) -> None:
    shutil.copytree(
        source, folder, ignore=shutil.ignore_patterns("Cargo.lock", ".cargo*")
    )


def copy(source: Path, folder: Path, modules: set[str]) -> None:
    """Copies the crate, with only these modules of `models`."""
    copy_crate(source, folder)
    for file in (folder / "src/models").rglob("*.rs"):
        if corpus.family_of(str(file.relative_to(folder))) not in {None, *modules}:
            file.unlink()
    index = folder / corpus.INDEX
    index.write_text(corpus.declaring_only(index.read_text(), modules))


def fix(folder: Path) -> Fixed:
    """Adds the dependency to the crate in `folder`, which is the only edit that is not the tool's, and fixes it."""
    with (folder / "Cargo.toml").open("a") as manifest:
        manifest.write(
            f"\n[dependencies.shardable]\npath = {json.dumps(str(ROOT / 'runtime'))}\n"
        )
    git(folder, "init")
    return fix_committed(folder)


def fix_committed(folder: Path) -> Fixed:
    """Commits the repository in `folder`, fixes its crate twice, and removes the history."""
    commit(folder)
    log = lint(folder, "--fix").stderr
    summary = git(folder, "diff", "--shortstat").strip()
    commit(folder)
    report = json.loads(lint(folder, "--fix", "--format", "json").stdout)
    is_settled = not git(folder, "diff", "--name-only")
    shutil.rmtree(folder / ".git")
    errors = (found for found in report["findings"] if found["level"] == "error")
    findings = [
        Finding(found["file"], found["line"], found["lint"], found["message"])
        for found in errors
    ]
    return Fixed(summary, findings, is_settled, log)


def lint(folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    command = [
        "cargo",
        "shard-lint",
        *options,
        "--manifest-path",
        str(folder / "Cargo.toml"),
    ]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=False
    )
    if done.returncode not in (0, 1):
        raise CannotRun(f"`{' '.join(command)}` failed:\n{done.stderr}")
    return done


def commit(folder: Path) -> None:
    git(folder, "add", "--all")
    git(
        folder,
        "commit",
        "--allow-empty",
        "--no-verify",
        "--no-gpg-sign",
        "--message",
        "Record the state",
    )


def git(folder: Path, *arguments: str) -> str:
    command = [
        "git",
        "-c",
        "user.name=check",
        "-c",
        "user.email=check@example.invalid",
        *arguments,
    ]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, check=True
    ).stdout
