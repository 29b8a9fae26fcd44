"""Records what llama.cpp's `llama-fit-params` reports for each model under our flags. See README.md."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import files
from architectures import MODELS, Model

HERE = Path(__file__).resolve().parent
# The length and the batch.
WORKLOADS = [(4096, 1), (32768, 1), (131072, 1), (8192, 4)]
NO_LIMIT = str(1 << 40)


def placements(depth: int) -> list[tuple[list[str], str]]:
    """The budgets of the GPUs, and the layers of each device."""
    quarter, half = depth // 4, depth // 2
    runs = f"0-{quarter - 1}", f"{quarter}-{half - 1}", f"{half}-{depth - 1}"
    return [
        ([], f"cpu=0-{depth - 1}"),
        (["1TiB"], f"0=0-{depth - 1}"),
        (["1TiB"] * 3, "0={},1={},2={}".format(*runs)),
        (["1TiB"] * 2, "cpu={},0={},1={}".format(*runs)),
        (["0", "1TiB", "1TiB"], "cpu={},1={},2={}".format(*runs)),
    ]


def with_experts_apart(depth: int) -> list[tuple[list[str], str]]:
    """The same, with the experts of some layers on the CPU."""
    half, last = depth // 2, depth - 1
    two = {"0": f"0-{half - 1}", "1": f"{half}-{last}"}

    def on_cpu(layers: str, *matrices: str) -> dict[str, str]:
        names = matrices or ("gate", "up", "down")
        return {f"blk.{layers}.ffn_{name}_exps": "cpu" for name in names}

    cases = [
        (["1TiB"], {"0": f"0-{last}"} | on_cpu("*")),
        (["1TiB"] * 2, two | on_cpu(f"0-{half + 1}")),
        (["1TiB"] * 2, two | on_cpu(f"{half}-{last}", "up", "down")),
        (["0", "1TiB"], {"1": f"0-{last}"} | on_cpu(f"0-{half}")),
    ]
    return [(gpus, json.dumps(layers)) for gpus, layers in cases]


def environment(gpus: int, library: Path) -> dict[str, str]:
    if gpus == 0:
        return {}
    return {
        "LD_PRELOAD": str(library),
        "GGML_VK_VISIBLE_DEVICES": ",".join("0" * gpus),
        "GGML_VK_DISABLE_GRAPH_OPTIMIZE": "1",
        "GGML_VK_SUBALLOCATION_BLOCK_SIZE": NO_LIMIT,
        "GGML_VK_FORCE_MAX_ALLOCATION_SIZE": NO_LIMIT,
        "GGML_VK_FORCE_MAX_BUFFER_SIZE": NO_LIMIT,
    }


def run(line: list[str | Path], variables: dict[str, str]) -> str:
    env = os.environ | variables
    done = subprocess.run(line, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{line}: {done.stderr[-2000:]}")
    return done.stdout


def measure(args: argparse.Namespace, model: Model, folder: Path) -> list[object]:
    path = folder / "model.gguf"
    files.write(path, model.metadata(), files.tensors(model))
    cases: list[object] = []
    depth = model.depth - ("nextn_predict_layers" in model.settings)
    apart = with_experts_apart(depth) if "expert_count" in model.settings else []
    for gpus, layers in placements(depth) + apart:
        budgets = ",".join([*gpus, "cpu=1TiB"])
        for length, batch in WORKLOADS:
            options = [
                f"--max-memory={budgets}",
                f"--layers={layers}",
                "--format=llama.cpp",
            ]
            options += [f"--length={length}", f"--batch={batch}"]
            flags = run([args.command, "plan", path, *options], {}).strip()
            line = [
                args.fit_params,
                "--model",
                path,
                "--fit-print",
                "on",
                *flags.split(),
            ]
            rows = run(
                line, environment(len(gpus), folder / "like_cuda.so")
            ).splitlines()
            sizes = [[int(size) for size in row.split()[1:]] for row in rows]
            cases.append([budgets, layers, length, batch, flags, sizes])
    return cases


def grouped(model: Model) -> list[object]:
    """Each tensor once, with the layers that have it."""
    groups: dict[str, list[int]] = {}
    for name, *rest in files.tensors(model):
        layer = re.match(r"blk\.(\d+)\.(.*)", str(name))
        layers = groups.setdefault(json.dumps([layer[2] if layer else name, *rest]), [])
        layers += [int(layer[1])] if layer else []
    return [[*json.loads(tensor), layers] for tensor, layers in groups.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", required=True, help="a built cargo-shard-lint")
    parser.add_argument("--fit-params", default="llama-fit-params")
    args = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run(
            [
                "cc",
                "-shared",
                "-fPIC",
                HERE / "like_cuda.c",
                "-o",
                folder / "like_cuda.so",
            ],
            {},
        )
        for name, model in MODELS.items():
            record = {
                "name": name,
                "metadata": model.metadata(),
                "tensors": grouped(model),
            }
            lines.append(
                json.dumps(
                    record | {"cases": measure(args, model, folder)},
                    separators=(",", ":"),
                )
            )
    (HERE / "measured.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
