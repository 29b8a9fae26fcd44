"""Times SmolLM2 in f32 on virtual GPUs that compute, beside the CPU device of the same binary.

The texts must be equal, and there must be no race. It prints two rows of the table of benchmarks.
"""

import re
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 5
CPU = "cpu=8GiB"
PLANS = {
    "split over four virtual GPUs": "4x1GiB",
    "offloaded to one virtual GPU of 200MiB": "0=200MiB,cpu=8GiB",
}


def generate(budgets: str) -> tuple[float, str]:
    """Seconds a token, without the load, and the text."""
    command = ["cargo", "shard-lint", "simulate", "--gpus", "4x1GiB", "--compute"]
    command += ["--deny-races", "--", "run", "--release", "--features", "cuda"]
    command += ["--package", "shardable-models", "--example", "generate", "--"]
    command += ["--prompt", "Once upon a time", "--dtype", "f32"]
    command += ["--max-memory", budgets]
    result = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=False
    )
    timing = re.search(r"(\d+) tokens in ([\d.]+) s", result.stderr)
    if timing is None or result.returncode != 0:
        sys.exit(f"generate failed:\n{result.stderr}")
    return float(timing[2]) / int(timing[1]), result.stdout


def main() -> None:
    for name, budgets in PLANS.items():
        rounds = [(generate(budgets), generate(CPU)) for _ in range(ROUNDS + 1)][1:]
        for (_, text), (_, expected) in rounds:
            if text != expected:
                sys.exit(f"the texts differ:\n{text}\n{expected}")
        ours = statistics.median(gpus[0] for gpus, _ in rounds)
        peer = statistics.median(cpu[0] for _, cpu in rounds)
        ratio = statistics.median(gpus[0] / cpu[0] for gpus, cpu in rounds)
        print(
            f"| One token of SmolLM2, {name} | the CPU device "
            f"| {1e3 * ours:.1f} ms | {1e3 * peer:.1f} ms | {ratio:.3f} |"
        )


if __name__ == "__main__":
    main()
