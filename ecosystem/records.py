"""Writes the families' results into the manual and the snapshot, or compares them with what is there."""

import re
from pathlib import Path

from corpus import CannotRun
from fixing import ROOT
from program import update
from verdict import FAILS, Verdict, totals

MODELS = ROOT / "docs/models.md"
FIGURES = ROOT / "docs/figures.md"
SNAPSHOT = ROOT / "snapshots/ecosystem.tsv"
MARKED = re.compile(r"(?s)(.*<!-- families -->\n)(.*)(<!-- /families -->.*)")


def split(page: Path) -> tuple[str, str, str]:
    """The text before a page's generated table, the table, and the text after it."""
    if not (found := MARKED.fullmatch(page.read_text())):
        raise CannotRun(
            f"{page.name} needs the lines `<!-- families -->` and `<!-- /families -->` around its table"
        )
    return found[1], found[2], found[3]


def with_table(page: Path, header: list[str], rows: list[list[str]]) -> str:
    before, _, after = split(page)
    lines = (
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n"
        for row in [header, ["---"] * len(header), *rows]
    )
    return before + "".join(lines) + after


def texts(verdicts: dict[str, Verdict]) -> dict[Path, str]:
    """What each file should hold."""
    families = sorted(verdicts.items())
    statuses = [
        [name, it.status, "yes" if it.is_compared else "", "; ".join(it.notes)]
        for name, it in families
    ]
    counts = [
        [status, f"{count} of {len(verdicts)}"]
        for status, count in totals(verdicts).items()
    ]
    sizes = "".join(
        f"{name}\t{it.units or '-'}\t{it.bytes_per_token or '-'}\n"
        for name, it in families
    )
    return {
        MODELS: with_table(
            MODELS, ["family", "status", "same values", "notes"], statuses
        ),
        FIGURES: with_table(FIGURES, ["status", "families"], counts),
        SNAPSHOT: "family\tunits\tbytes per token\n" + sizes,
    }


def check_all(verdicts: dict[str, Verdict], rewrite: bool) -> list[str]:
    """What is out of date, after a run of every family."""
    failures = []
    for file, text in texts(verdicts).items():
        if rewrite:
            update(file, text)
        elif not file.exists() or file.read_text() != text:
            failures.append(f"{file.name} is out of date: run with --write")
    return failures


def check_statuses(verdicts: dict[str, Verdict]) -> list[str]:
    """So that a subset also fails when a family that ran is now refused, or is no longer split."""
    listed = dict(re.findall(r"(?m)^\| (\w+) \| ([^|]*?) \|", split(MODELS)[1]))
    return [
        f"{name}: `{found.status}`, but {MODELS.name} says `{listed.get(name)}`"
        for name, found in verdicts.items()
        if found.status not in (listed.get(name), FAILS)
    ]
