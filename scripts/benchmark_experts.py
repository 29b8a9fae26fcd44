"""Times the CPU product of experts beside llama.cpp's `ggml_mul_mat_id`, on the same weights, inputs and choices.

Usage: python scripts/benchmark_experts.py LIBRARIES [--types Q4_K ...] [--threads 1 2] [--rounds 11]
LIBRARIES is the folder with libggml-base.so and libggml-cpu.so, from a build of llama.cpp for this processor.
"""

import argparse
import ctypes
import json
import math
import os
import random
import statistics
import struct
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# Qwen3-30B-A3B. Its gate projection has the shape of the up projection.
EXPERTS, TOP, HIDDEN, INNER = 128, 8, 2048, 768
# So many weights take turns, to be much larger than the cache.
LAYERS = 4
# The number of tokens, and how many products are timed together.
BATCHES = {1: 96, 512: 1}
F32, I32 = 0, 26


@dataclass(frozen=True)
class Format:
    """ggml's number for a type, the weights and bytes of a block, and where its 16-bit floats are."""

    number: int
    weights: int
    size: int
    halves: tuple[int, ...]


FORMATS = {
    "Q4_K": Format(12, 256, 144, (0, 2)),
    "Q5_K": Format(13, 256, 176, (0, 2)),
    "Q6_K": Format(14, 256, 210, (208,)),
    "Q4_0": Format(2, 32, 18, (0,)),
    "Q5_0": Format(6, 32, 22, (0,)),
    "Q8_0": Format(8, 32, 34, (0,)),
    "F16": Format(1, 1, 2, (0,)),
    "BF16": Format(30, 1, 2, (0,)),
}


@dataclass(frozen=True)
class Weight:
    """A fused weight. The down projection is gated: it has an input row and a factor for each choice."""

    kind: str
    rows: int
    columns: int
    is_gated: bool

    def random_bytes(self) -> bytes:
        form = FORMATS[self.kind]
        count = self.rows * self.columns // form.weights
        experts = []
        for _ in range(EXPERTS):
            expert = bytearray(random.randbytes(count * form.size))
            for half in form.halves:
                # The high byte of an ordinary number, in both f16 and bf16.
                expert[half + 1 :: form.size] = b"\x34" * count
            experts.append(expert)
        return b"".join(experts)


@dataclass(frozen=True)
class Run:
    """The time of some products, and values from all over the last one's output."""

    seconds: float
    sample: list[float]


# For each product, the experts of each token.
Choices = list[list[int]]
Side = Callable[[Choices], Run]
SAMPLE_STEP, GATE = 97, 0.125


class Settings(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool)]


class Ggml:
    def __init__(self, folder: Path) -> None:
        ctypes.CDLL(str(folder / "libggml-base.so"), ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(folder / "libggml-cpu.so"))
        self.library.ggml_cpu_init()
        self.quiet = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)
        self.library.ggml_log_set(self.quiet, None)
        if not (self.library.ggml_cpu_has_avx2() or self.library.ggml_cpu_has_neon()):
            raise SystemExit("this llama.cpp has no AVX2 or NEON: build it natively")

    def __call__(self, name: str, *arguments: Any) -> int:
        """Calls a function whose integers and pointers all fit in a register."""
        function = getattr(self.library, name)
        function.restype = c_void_p
        wide = [c_size_t(it) if isinstance(it, int) else it for it in arguments]
        return int(function(*wide) or 0)

    def context(self, held: ExitStack) -> int:
        context = self("ggml_init", Settings(1 << 22, None, True))
        held.callback(self, "ggml_free", context)
        return context

    def allocate(self, context: int, kind: int, held: ExitStack) -> None:
        buffer = self("ggml_backend_alloc_ctx_tensors_from_buft", context, kind)
        held.callback(self, "ggml_backend_buffer_free", buffer)

    def fill(self, tensor: int, data: bytes) -> None:
        self("ggml_backend_tensor_set", tensor, data, 0, len(data))

    def load(
        self, weight: Weight, data: bytes, is_repacked: bool, held: ExitStack
    ) -> list[int]:
        """The layers, or none if llama.cpp does not repack this type here."""
        context = self.context(held)
        shape = (FORMATS[weight.kind].number, weight.columns, weight.rows, EXPERTS)
        layers = [self("ggml_new_tensor_3d", context, *shape) for _ in range(LAYERS)]
        if is_repacked:
            kind = self("_Z35ggml_backend_cpu_repack_buffer_typev")
        else:
            kind = self("ggml_backend_cpu_buffer_type")
        self.allocate(context, kind, held)
        # A tensor ends with the pointer to its repacked form and 8 bytes of padding, and has 32 bytes before it.
        extra = layers[0] + self("ggml_tensor_overhead") - 32 - 16
        if is_repacked and not c_void_p.from_address(extra).value:
            return []
        for layer in layers:
            self.fill(layer, data)
        return layers


def llama_cpp(
    ggml: Ggml,
    weight: Weight,
    layers: list[int],
    values: bytes,
    tokens: int,
    threads: int,
    held: ExitStack,
) -> Side:
    """All products are one graph, which is built and allocated before it is timed, as in a model."""
    backend = ggml("ggml_backend_cpu_init")
    held.callback(ggml, "ggml_backend_free", backend)
    ggml("ggml_backend_cpu_set_n_threads", backend, threads)
    context = ggml.context(held)
    each = TOP if weight.is_gated else 1
    rows = ggml("ggml_new_tensor_3d", context, F32, weight.columns, each, tokens)
    gates = ggml("ggml_new_tensor_3d", context, F32, 1, TOP, tokens)
    graph, ids = ggml("ggml_new_graph", context), []
    for index in range(BATCHES[tokens]):
        ids.append(ggml("ggml_new_tensor_2d", context, I32, TOP, tokens))
        output = ggml("ggml_mul_mat_id", context, layers[index % LAYERS], rows, ids[-1])
        if weight.is_gated:
            output = ggml("ggml_mul_inplace", context, output, gates)
        ggml("ggml_build_forward_expand", graph, output)
    ggml.allocate(context, ggml("ggml_backend_cpu_buffer_type"), held)
    ggml.fill(rows, values[: 4 * weight.columns * each * tokens])
    ggml.fill(gates, struct.pack("f", GATE) * TOP * tokens)
    result = ctypes.c_float * (weight.rows * TOP * tokens)

    def run(choices: Choices) -> Run:
        for tensor, experts in zip(ids, choices, strict=True):
            ggml.fill(tensor, array("i", experts).tobytes())
        start = time.perf_counter()
        ggml("ggml_backend_graph_compute", backend, graph)
        seconds = time.perf_counter() - start
        last = result.from_address(ggml("ggml_get_data", output))
        return Run(seconds, last[::SAMPLE_STEP])

    return run


def ours(
    binary: str, weight: Weight, folder: Path, threads: int, held: ExitStack
) -> Side:
    """`tests/benches/experts.rs`, which answers a line of choices with a `Run`."""
    settings = asdict(weight) | {
        "folder": str(folder),
        "layers": LAYERS,
        "gate": GATE,
        "sample_step": SAMPLE_STEP,
    }
    server = subprocess.Popen(
        [binary, "--serve", json.dumps(settings)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"CANDLE_NUM_THREADS": str(threads)},
    )
    held.enter_context(server)

    def run(choices: Choices) -> Run:
        assert server.stdin and server.stdout
        print(json.dumps(choices), file=server.stdin, flush=True)
        return Run(**json.loads(server.stdout.readline()))

    return run


def build() -> str:
    line = "cargo bench --quiet -p shardable-tests --bench experts --no-run --message-format json"
    messages = subprocess.check_output(line.split(), cwd=ROOT, text=True).splitlines()
    paths = (json.loads(message).get("executable") for message in messages)
    return str([path for path in paths if path][-1])


def compare(sides: list[Side], tokens: int, rounds: int) -> list[str]:
    """The median time of one product on each side, with our speed as a share of each peer's."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(1 + rounds):
        choices = [
            [it for _ in range(tokens) for it in random.sample(range(EXPERTS), TOP)]
            for _ in range(BATCHES[tokens])
        ]
        samples = []
        for index in random.sample(range(len(sides)), len(sides)):
            # The threads of the side before spin for a while.
            time.sleep(0.05)
            run = sides[index](choices)
            times[index].append(run.seconds / len(choices))
            samples.append(run.sample)
        for sample in samples[1:]:
            if not math.dist(sample, samples[0]) < 0.02 * math.hypot(*sample):
                raise SystemExit("the two products give different values")
    cells = [f"{1e3 * statistics.median(side[1:]):.3g} ms" for side in times]
    for index, side in enumerate(times[1:], 1):
        shares = [peer / own for peer, own in zip(side[1:], times[0][1:], strict=True)]
        cells[index] += f" ({statistics.median(shares):.0%})"
    return cells


def measure(
    ggml: Ggml, binary: str, weight: Weight, thread_counts: list[int], rounds: int
) -> None:
    with ExitStack() as loaded:
        folder = Path(loaded.enter_context(tempfile.TemporaryDirectory()))
        data, count = weight.random_bytes(), max(BATCHES) * TOP * INNER
        values = array("f", (random.gauss(0, 1) for _ in range(count))).tobytes()
        (folder / "weights").write_bytes(data)
        (folder / "input").write_bytes(values)
        forms = [ggml.load(weight, data, it, loaded) for it in (False, True)]
        for tokens in BATCHES:
            for threads in thread_counts:
                with ExitStack() as held:
                    sides = [ours(binary, weight, folder, threads, held)] + [
                        llama_cpp(ggml, weight, layers, values, tokens, threads, held)
                        for layers in forms
                        if layers
                    ]
                    cells = (compare(sides, tokens, rounds) + ["none"])[:3]
                shape = f"{weight.rows} × {weight.columns}"
                row = [weight.kind, shape, str(tokens), str(threads), *cells]
                print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("--types", nargs="+", choices=FORMATS, default=["Q4_K"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    ggml, binary = Ggml(options.libraries), build()
    print("| type | expert | tokens | threads | ours | llama.cpp | repacked |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for kind in options.types:
        for shape in (INNER, HIDDEN, False), (HIDDEN, INNER, True):
            measure(ggml, binary, Weight(kind, *shape), options.threads, options.rounds)


if __name__ == "__main__":
    main()
