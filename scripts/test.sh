#!/usr/bin/env bash
# Runs every test: values on the CPU, then placement on virtual GPUs.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo test --workspace --locked
cargo shard-lint simulate --gpus 4x24GiB -- test --locked --package shardable-tests --features cuda --test gpu --test differential
cargo shard-lint simulate --gpus 4x24GiB -- test --locked --package shardable-models --features cuda --lib
