"""Runs a GGUF file on llama.cpp under our flags, over two RPC servers on loopback, and compares it with the plan.

Usage: python scripts/check_llama_cpp.py --command BINARY --llama BUILD/bin MODEL.gguf
The model needs more than ten layers, and llama.cpp must be built with -DGGML_RPC=ON. A mixture of experts, such as the
one of write_small_mixture.py, is also run with some of its experts on the CPU.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"
UNITS = {"KiB": 2**-10, "MiB": 1.0, "GiB": 2.0**10}
MATRICES = ("gate", "up", "down")
PROMPT = [
    "--prompt",
    "The capital of France is",
    "--predict",
    "48",
    "--temp",
    "0",
    "--threads",
    "1",
    "--ignore-eos",
    "-no-cnv",
]
# llama.cpp's scheduler lists the operands of each device's part of the graph, cut to 20 characters. A weight that it
# had to copy there has the device's name before its own, and does not match.
PART = re.compile(r"## SPLIT #\d+: (\S+)")
OPERAND = re.compile(r" (blk\.(\d+)\.\S+) \( *\w+\) \[")


def start_server(llama: Path, running: ExitStack) -> str:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    line = [
        str(llama / "ggml-rpc-server"),
        "--host",
        HOST,
        "--port",
        str(port),
        "--threads",
        "1",
    ]
    server = running.enter_context(
        subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    )
    running.callback(server.terminate)
    while server.poll() is None:
        with socket.socket() as client:
            if client.connect_ex((HOST, port)) == 0:
                return f"{HOST}:{port}"
        time.sleep(0.1)
    raise SystemExit("the RPC server did not start")


def run(*line: str | Path) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        line,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        env=os.environ | {"GGML_SCHED_DEBUG": "2"},
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr[-2000:])
    return done


def plan_line(args: argparse.Namespace, servers: list[str]) -> list[str | Path]:
    options = ["--format=llama.cpp", f"--rpc={','.join(servers)}", "--length=256"]
    return [args.command, "plan", args.model, *options]


def experts_on_cpu(flags: list[str]) -> int:
    """The first layers whose experts the flags keep on the CPU."""
    return int(flags[flags.index("--n-cpu-moe") + 1]) if "--n-cpu-moe" in flags else 0


def tight_budgets(args: argparse.Namespace, servers: list[str]) -> str:
    """The largest two budgets under which the experts of five layers go to the CPU."""
    low, high = 0, 1 << 40
    while high - low > 1 << 16:
        middle = (low + high) // 2
        line = [*plan_line(args, servers), f"--max-memory=2x{middle}B,cpu=1TiB"]
        flags = run(*line).stdout.split()
        is_tight = experts_on_cpu(flags) >= 5 or "--tensor-split" not in flags
        low, high = (middle, high) if is_tight else (low, middle)
    return f"2x{low}B,cpu=1TiB"


def check_tensors(
    log: str, servers: list[str], layers: list[str], on_cpu: list[str]
) -> list[str]:
    """Each weight must be with its layer, unless its name starts with one of `on_cpu`. Returns their names."""
    devices = {f"RPC0[{server}]": f"RPC{n}" for n, server in enumerate(servers)}
    parts = PART.split(log)
    found = {
        (name, layer, devices.get(device, device))
        for device, part in zip(parts[1::2], parts[2::2])
        for name, layer in OPERAND.findall(part)
    }
    for name, layer, device in found:
        planned = "CPU" if name.startswith(tuple(on_cpu)) else layers[int(layer)]
        assert device == planned, f"{name} is on {device}, and not on {planned}"
    return [name for name, _, _ in found]


def layer_tensors(model: Path) -> set[str]:
    """The names in the file's header, cut as the scheduler cuts them."""
    with model.open("rb") as file:
        names = re.findall(rb"\0(blk\.\d+\.[\w.]+)", file.read(32 << 20))
    return {name[:20].decode() for name in names}


def check(
    args: argparse.Namespace,
    servers: list[str],
    budgets: str,
    pins: dict[str, str] | None = None,
) -> bool:
    """Returns whether the model has experts."""
    options = [
        f"--max-memory={budgets}",
        *[f"--layers={json.dumps(pins)}"] * bool(pins),
    ]
    plan = run(*plan_line(args, servers), *options)
    flags = plan.stdout.split()
    # Repacked weights are multiplied in another order, and an RPC server does not repack them.
    complete = [
        args.llama / "llama-completion",
        "--model",
        args.model,
        *PROMPT,
        "--no-repack",
    ]
    split = run(*complete, *flags, "--verbose")
    alone = run(*complete, *flags[flags.index("--ctx-size") :])
    print(f"{pins or budgets}:\n  {plan.stdout.strip()}")

    counts = [
        int(count) for count in flags[flags.index("--tensor-split") + 1].split(",")
    ]
    devices = dict(re.findall(r"layer +(\d+) assigned to device (\w+)", split.stderr))
    planned = ["CPU"] * (len(devices) - sum(counts)) + [
        f"RPC{n}" for n, count in enumerate(counts) for _ in range(count)
    ]
    assert list(devices.values()) == planned, devices
    if pins:
        on_cpu = [key for key in pins if key.startswith("blk.")]
    else:
        first = range(experts_on_cpu(flags))
        on_cpu = [f"blk.{n}.ffn_{it}_exps" for n in first for it in MATRICES]
    tensors = check_tensors(split.stderr, servers, planned, on_cpu)
    assert set(tensors) == layer_tensors(args.model)
    for server in servers:
        ((size, unit),) = re.findall(rf"{server} holds ([\d.]+) (\w+)", plan.stderr)
        held = float(
            re.findall(
                rf"\[{server}\] model buffer size = +([\d.]+) MiB", split.stderr
            )[-1]
        )
        expected = float(size) * UNITS[unit]
        print(f"  {server}: {held} MiB of weights, and the plan says {expected} MiB")
        assert abs(held / expected - 1) <= 0.03
    assert alone.stdout.strip() and split.stdout == alone.stdout, (
        split.stdout,
        alone.stdout,
    )
    print(
        f"  {len(devices)} layers and {len(tensors)} tensors are where they were planned, "
        f"and the text is that of one process: {split.stdout.strip()!r}"
    )
    return any("_exps" in name for name in tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--command", required=True, help="a built cargo-shard-lint")
    parser.add_argument(
        "--llama", required=True, type=Path, help="the folder of llama.cpp's programs"
    )
    args = parser.parse_args()
    with ExitStack() as running:
        servers = [start_server(args.llama, running) for _ in range(2)]
        split = {"0": "0-9", "1": "10-10"}
        check(args, servers, "2x1TiB", split)
        if check(args, servers, "2x1TiB", split | {"cpu": "0-4", "0": "5-9"}):
            check(args, servers, tight_budgets(args, servers))
            experts = [f"blk.{n}.ffn_{it}_exps" for n in (0, 10) for it in MATRICES]
            pins = dict.fromkeys([*experts, "blk.1.ffn_down_exps"], "cpu")
            check(args, servers, "2x1TiB", split | pins)


if __name__ == "__main__":
    main()
