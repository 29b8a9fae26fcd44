"""Runs the planner, which is the program beside this package, and puts its answers in Python's words."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import DoesNotFit, PlanError, Remedy

# A device map, and the kind and the text of each note on it.
Answer = tuple[dict[str, int | str], list[tuple[str, str]]]

_NAME = "cargo-shard-lint"


def find() -> str:
    """The program: `SHARD_LINT` if that is set, or else the one in this environment's scripts, or on the PATH."""
    if named := os.environ.get("SHARD_LINT"):
        if found := shutil.which(named):
            return found
        raise PlanError(
            f"SHARD_LINT is {named}, which is not a program; set it to the path of {_NAME}, or unset it"
        )
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    for folder in (*(sysconfig.get_path("scripts", it) for it in schemes), None):
        if found := shutil.which(_NAME, path=folder):
            return found
    raise PlanError(
        f"{_NAME} is neither among this environment's scripts nor on the PATH; "
        "run `pip install --force-reinstall shard-lint`, or set SHARD_LINT to its path"
    )


def plan(
    description: Mapping[str, Any],
    budgets: Mapping[str, str],
    options: Mapping[str, Any],
) -> Answer:
    """Plans for transformers. `options` are the program's flags, spelled as keywords."""
    flags = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in options.items()
        if value is not None and value is not False
    ]
    with tempfile.TemporaryDirectory(prefix="shard-lint-") as folder:
        file = Path(folder, "model.json")
        file.write_text(json.dumps(description), encoding="utf-8")
        command = [find(), "shard-lint", "plan", str(file), "--format=transformers"]
        command += ["--message-format=json", f"--max-memory={json.dumps(budgets)}"]
        command += flags
        environment = os.environ | {"NO_COLOR": "1", "CARGO_TERM_COLOR": "never"}
        try:
            done = subprocess.run(
                command,
                capture_output=True,
                encoding="utf-8",
                env=environment,
                check=False,
            )
        except OSError as error:
            raise PlanError(f"cannot run {command[0]}: {error}") from error

    def reworded(text: str) -> str:
        return _in_keywords(text.replace(f"{file}: ", "").strip())

    try:
        answer = json.loads(done.stdout)
    except ValueError:
        # The program refused its arguments, or crashed. Its last paragraph only points to `--help`.
        message = done.stderr.removeprefix("error: ").rsplit("\n\n", 1)[0]
        failed = f"{command[0]} failed with status {done.returncode}"
        raise PlanError(reworded(message) or failed) from None
    if "output" in answer:
        notes = [(it["kind"], reworded(it["text"])) for it in answer["notes"]]
        return json.loads(answer["output"]), notes
    if not (facts := answer["error"]["does_not_fit"]):
        raise PlanError(reworded(answer["error"]["message"]))
    raise DoesNotFit(
        reworded(facts["cause"]),
        tuple(Remedy(reworded(it.pop("text")), **it) for it in facts["remedies"]),
        facts["device"],
        facts["needs"] + facts["headroom"],
        facts["has"],
    )


def _in_keywords(text: str) -> str:
    """Writes the program's flags and budgets as the arguments of `device_map`."""
    text = re.sub(
        r"\b(cpu|disk)=([\d.]+[KMGT]?i?B)\b", r'"\1": "\2" in `max_memory`', text
    )
    text = re.sub(r"`(\d+)=([^`,]+)`", r'`{\1: "\2"}`', text)
    flag = r"[`']?(?<![\w-])--([a-z][a-z-]*)(?: <[^>]*>| (\d+))?[`']?"

    def keyword(found: re.Match[str]) -> str:
        value = f"={found[2]}" if found[2] else ""
        return f"`{found[1].replace('-', '_')}{value}`"

    return re.sub(flag, keyword, text)
