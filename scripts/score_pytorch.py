"""Scores `infer` on transformers or diffusers against the joins that were seen by running its models on virtual devices.

Usage: python scripts/score_pytorch.py --command BINARY SITE_PACKAGES OBSERVED.jsonl

Each row has a model's `file` and `class`, and its `joins_as_declared` and `joins_all_split`, each with a `file` and a `class`.
"""

import argparse
import json
import subprocess
from pathlib import Path

MODELS = {
    "transformers": "transformers/models/*/modeling_*.py",
    "diffusers": "diffusers/models/**/*.py",
}


def share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / whole:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("observed", type=Path)
    parser.add_argument(
        "--command", required=True, type=Path, help="a built cargo-shard-lint"
    )
    parser.add_argument("--verbose", action="store_true", help="list each disagreement")
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.observed.read_text().splitlines()]
    pattern = MODELS[Path(rows[0]["file"]).parts[0]]
    files = sorted(
        str(path.relative_to(args.library)) for path in args.library.glob(pattern)
    )
    line = [args.command.resolve(), "infer", "--format=json", *files]
    report = json.loads(
        subprocess.run(
            line, cwd=args.library, check=False, stdout=subprocess.PIPE
        ).stdout
    )

    joining = {it["name"] for it in report["structs"] if it["joins"]}
    seen = {join["class"] for row in rows for join in row["joins_all_split"]}
    roots = {(root["file"], root["name"]): root["exposed"] for root in report["roots"]}
    faulty, found, silent = 0, 0, 0
    details = [f"no join found in {name}" for name in sorted(seen - joining)]
    for row in rows:
        exposed = roots.get((row["file"], row["class"]), [])
        observed = {join["class"] for join in row["joins_as_declared"]}
        is_found = any(join["class"] in observed for join in exposed)
        faulty, found = faulty + bool(observed), found + is_found
        silent += not observed and not exposed
        if observed and not is_found:
            details.append(f"missed in {row['class']}: {sorted(observed)}")
        elif exposed and not observed:
            details.append(
                f"not observed in {row['class']}: {[(it['file'], it['line']) for it in exposed]}"
            )
    print(*details if args.verbose else [], sep="\n")
    print(
        f"classes that join when nothing is whole, found: {share(len(seen & joining), len(seen))}"
    )
    print(f"faulty models with a finding in the observed class: {share(found, faulty)}")
    print(f"other models with no exposed join: {share(silent, len(rows) - faulty)}")


if __name__ == "__main__":
    main()
