#!/usr/bin/env bash
# Runs every benchmark beside its peer, and prints the table of docs/figures.md. Use a quiet machine.
#
# PYTHON names an interpreter that has torch, transformers and accelerate. By default one is set up under target/.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${PYTHON:-}" ]; then
  python3 -m venv target/peers
  target/peers/bin/pip install --quiet torch transformers accelerate >&2
  PYTHON=target/peers/bin/python
fi
cargo bench --quiet --workspace --bench '*' --no-run
cargo build --quiet --release --example generate

echo '| work | peer | ours | peer | ours / peer |'
echo '|---|---|--:|--:|--:|'
cargo bench --quiet --workspace --bench '*'
"$PYTHON" scripts/benchmark_offload.py
PYTHONPATH=python "$PYTHON" scripts/benchmark_bridge.py
python3 scripts/benchmark_virtual_gpus.py
ecosystem/check.py --time | grep '^|'
