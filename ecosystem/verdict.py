"""Judges what a family's driver reported."""

from dataclasses import dataclass, field
from typing import Any

from corpus import Family
from fixing import Finding

Outcome = dict[str, Any]

RUNS = "runs"
WHOLE = "runs whole"
REFUSED = "refused"
NOT_DRIVEN = "not driven"
FAILS = "FAILS"

# From the loader's refusal of a plan that would make a type's `is_cpu()` untrue of some of its layers.
ONE_KIND = "asks one device whether it is a CPU"

# What one cached position of one layer takes in the small models: keys alone, two heads of eight floats.
SMALLEST_CACHE_ROW = 64

# These plans give the unchanged crate's bits on that device.
SAME_BITS = {"cpu": "cpu", "cpu from disk": "cpu", "one GPU": "one GPU"}
# Every plan is this close to one GPU, as a share of the largest output. The CPU rounds otherwise, and a split
# model's tables are made on it.
MOST_DISTANCE = 1e-4
MOST_DISTANCE_IN_16_BITS = 1e-2
# A quantized product rounds its input to 8 bits, and the CPU does that in another way.
MOST_DISTANCE_WITH_OTHER_ROUNDING = 3e-2


@dataclass
class Verdict:
    status: str
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    units: str = ""
    bytes_per_token: str = ""
    is_compared: bool = False


def undriven(family: Family) -> Verdict:
    return Verdict(
        NOT_DRIVEN,
        ["no driver" if family.has_constructor else "a config with no model"],
    )


def judge(
    fixed: list[Outcome], stock: list[Outcome], findings: list[Finding]
) -> Verdict:
    """`stock` is empty if the unchanged crate was not run. `findings` are in the family or in what it uses."""
    failures = [
        f"{label(run)}, on the unchanged crate: {run['error']}"
        for run in stock
        if run["error"]
    ]
    expected = {
        (run["model"], SAME_BITS[run["plan"]]): run["digest"]
        for run in reversed(stock + fixed)
        if run.get("digest") and run["plan"] in SAME_BITS
    }
    mixed = [
        run
        for run in fixed
        if run["plan"] == "dealt with cpu" and ONE_KIND in (run["error"] or "")
    ]
    for run in fixed:
        if run in mixed:
            continue
        if run["error"]:
            # The promise covers only what lints clean, but the fix must never harm a model on one device.
            if not findings or run["plan"] in ("cpu", "one GPU", "checkpoint", "any"):
                failures.append(f"{label(run)}: {run['error']}")
        elif run["digest"] != expected.get(
            (run["model"], SAME_BITS.get(run["plan"], "")), run["digest"]
        ):
            failures.append(f"{label(run)}: the outputs have changed")
        elif not findings and is_far(run):
            failures.append(
                f"{label(run)}: the outputs are {run['distance']:.1e} from those on one GPU"
            )
        elif not findings and (problem := growth(run) or overrun(run)):
            failures.append(f"{label(run)}: {problem}")
    if failures:
        return Verdict(FAILS, failures=failures)
    if findings:
        return Verdict(
            REFUSED,
            sorted(
                {
                    f"`{found.lint}` in {found.file.rpartition('models/')[2]}"
                    for found in findings
                }
            ),
        )

    balanced = [run for run in fixed if run["plan"] == "balanced"]
    dealt = [run for run in fixed if run["plan"] == "dealt"]
    narrow = [run for run in dealt if run["gpus"] < 4]
    notes = [f"{run['model'] or 'it'} {spread(run)}" for run in narrow]
    notes += ["the loader refuses to compute on both the CPU and a GPU"] * bool(mixed)
    notes += [
        f"{run['model'] or 'it'} has {run['children']} children that can live apart"
        for run in dealt
        if run["children"]
    ]
    for run in dealt:
        if run["decoding"] and run["decoding"]["growth"]:
            notes.append(
                f"{run['grows_with']} has an element for each position, and is copied"
            )
    return Verdict(
        WHOLE if len(narrow) == len(dealt) else RUNS,
        notes,
        units=", ".join(str(run["units"]) for run in dealt),
        bytes_per_token=", ".join(
            str(run["decoding"]["bytes"]) for run in balanced if run["decoding"]
        ),
        is_compared=any(run["distance"] is not None for run in dealt),
    )


def is_far(run: Outcome) -> bool:
    most = MOST_DISTANCE_IN_16_BITS if run["is_16_bit"] else MOST_DISTANCE
    if run["rounds_otherwise"]:
        most = MOST_DISTANCE_WITH_OTHER_ROUNDING
    return bool((run["distance"] or 0) > most)


def growth(run: Outcome) -> str | None:
    decoding = run["decoding"]
    if not decoding or not decoding["growth"]:
        return None
    if run["grows_with"] and decoding["link_growth"] < SMALLEST_CACHE_ROW:
        return None
    return (
        f"each decoded token copies {decoding['growth']} bytes more than the one before"
    )


def overrun(run: Outcome) -> str | None:
    """Names the GPU that is furthest above its planned peak, if any is. A virtual GPU rounds nothing."""
    excess = [peak["measured"] - peak["planned"] for peak in run["peaks"]]
    if max(excess, default=0) <= 0:
        return None
    gpu = excess.index(max(excess))
    peak = run["peaks"][gpu]
    return f"GPU {gpu} peaks at {peak['measured']} bytes, and its plan says {peak['planned']}"


def spread(run: Outcome) -> str:
    return "is one unit" if run["units"] == 1 else f"can use {run['gpus']} of the GPUs"


def label(run: Outcome) -> str:
    return ", ".join(filter(None, [run["model"], f"plan `{run['plan']}`"]))


def totals(verdicts: dict[str, Verdict]) -> dict[str, int]:
    """How many families have each status that occurs."""
    statuses = [verdict.status for verdict in verdicts.values()]
    return {
        status: statuses.count(status)
        for status in (RUNS, WHOLE, REFUSED, NOT_DRIVEN, FAILS)
        if status in statuses
    }


def summary(verdicts: dict[str, Verdict]) -> str:
    counts = [f"{status}: {count}" for status, count in totals(verdicts).items()]
    return f"{len(verdicts)} families; {', '.join(counts)}."
