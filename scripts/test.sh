#!/usr/bin/env bash
# Runs every test: values on the CPU, placement and values on virtual GPUs, and then the Python package.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo test --workspace --locked
simulate() { cargo shard-lint simulate --gpus 4x24GiB --compute --deny-races -- "$@"; }
simulate test --locked --package shardable-tests --features cuda --test gpu --test differential
simulate test --locked --package shardable-models --features cuda --lib
check=(run --locked --package shardable-models --features cuda --example gpu-check -- --width 128)
cargo shard-lint simulate --gpus "4xRTX 4090" --compute --deny-races -- "${check[@]}"
scripts/test_python.sh
