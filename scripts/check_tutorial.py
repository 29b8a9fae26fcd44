#!/usr/bin/env python3
"""Follows docs/tutorial.md in a temporary folder, against the committed state of this checkout.

Each `sh` block is run, and the lines of each `text` block must be in what is printed. Any other block is written to the
last file that the text before it names.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCKS: list[tuple[str, str, str]] = re.findall(
    r"(.*?)^```(\w+)\n(.*?)^```\n",
    (ROOT / "docs/tutorial.md").read_text(),
    re.DOTALL | re.MULTILINE,
)


def steps(installs: bool, locks: bool) -> str:
    script = []
    for text, language, block in BLOCKS:
        if language == "text":
            continue
        if language != "sh":
            file = re.findall(r"`([\w/]+\.\w+)`:", text)[-1]
            script.append(
                f"mkdir -p {Path(file).parent}; printf %s {shlex.quote(block)} > {file}\n"
            )
        elif installs or not block.startswith("cargo install"):
            script.append(block)
    # With this checkout's versions, most of its builds are reused. A new user has no lock file.
    lock = f"cp {shlex.quote(str(ROOT / 'Cargo.lock'))} .\n" if locks else ""
    return "".join(script).replace("cd tiny\n", f"cd tiny\n{lock}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--install",
        action="store_true",
        help="install the command from git too, as the page says",
    )
    choice.add_argument(
        "--bin",
        type=Path,
        help="a folder with the command [default: this checkout's debug build]",
    )
    args = parser.parse_args()
    uses_checkout = not (args.install or args.bin)
    if uses_checkout:
        subprocess.run(
            ["cargo", "build", "--quiet", "--package=cargo-shard-lint"],
            cwd=ROOT,
            check=True,
        )
    with tempfile.TemporaryDirectory() as folder:
        programs = (
            Path(folder, "bin") if args.install else args.bin or ROOT / "target/debug"
        )
        author = {
            f"GIT_{role}_{key}": "tutorial"
            for role in ["AUTHOR", "COMMITTER"]
            for key in ["NAME", "EMAIL"]
        }
        environment = {
            **os.environ,
            **author,
            "SHARDABLE": ROOT.as_uri(),
            "PATH": f"{programs.resolve()}{os.pathsep}{os.environ['PATH']}",
            "CARGO_INSTALL_ROOT": folder,
            # `cargo install --git` would take this checkout's release builds for its own.
            "CARGO_TARGET_DIR": str(
                (Path(folder) if args.install else ROOT) / "target"
            ),
            "CARGO_PROFILE_DEV_DEBUG": "false",
        }
        # Cargo prefers an installed subcommand to one on the path, unless its own folder is on the path too.
        environment["PATH"] += os.pathsep + str(
            Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "bin")
        )
        script = (
            steps(args.install, locks=uses_checkout)
            + "sed -i 's/: 8/: 12/' checkpoint/config.json\n! cargo shard-lint plan --check\n"
        )
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
    print(done.stdout)
    if done.returncode:
        print("error: a step failed", file=sys.stderr)
        return 1
    shown = "".join(block for _, language, block in BLOCKS if language == "text")
    missing = [line for line in shown.splitlines() if line not in done.stdout]
    for line in missing:
        print(
            f"error: the tutorial shows, and no step printed: {line}", file=sys.stderr
        )
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
