#!/usr/bin/env bash
# Builds the real-GPU check with the real CUDA toolkit. The build needs no GPU.
#
# It uses the toolkit at CUDA_HOME, or installs CUDA 13.0 from conda-forge with micromamba.
# Set CUDA_COMPUTE_CAP to the oldest GPU that the binary must run on (80 by default).
set -euo pipefail
cd "$(dirname "$0")/.."

export CARGO_TARGET_DIR=$PWD/target/real-gpus
if [ -z "${CUDA_HOME:-}" ]; then
  toolkit=$CARGO_TARGET_DIR/toolkit
  if [ ! -x "$toolkit/bin/nvcc" ]; then
    command -v micromamba >/dev/null || { echo "set CUDA_HOME to a CUDA toolkit, or install micromamba" >&2; exit 2; }
    micromamba create --quiet --yes --prefix "$toolkit" --channel conda-forge cuda-version=13.0 cuda-nvcc-tools \
      cuda-nvcc-impl cuda-cudart-dev cuda-driver-dev cuda-cccl cuda-nvrtc-dev libcublas-dev libcurand-dev
  fi
  export CUDA_HOME=$toolkit/targets/$(uname -m)-linux NVCC=$toolkit/bin/nvcc PATH=$toolkit/bin:$PATH
fi
export CUDA_COMPUTE_CAP=${CUDA_COMPUTE_CAP:-80}

cargo build --locked --release --package shardable-models --features cuda --example gpu-check
echo "built $CARGO_TARGET_DIR/release/examples/gpu-check"
