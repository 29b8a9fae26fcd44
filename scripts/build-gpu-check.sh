#!/usr/bin/env bash
# Builds the real-GPU check with the real CUDA toolkit. The build needs no GPU.
#
# It uses the toolkit at CUDA_HOME, or installs CUDA 13.0 from conda-forge with micromamba.
#
# The argument is the compute capability of the GPUs that will run it, such as 90 for an H100; CUDA_COMPUTE_CAP also
# gives it. If they differ, give the lowest: candle's quantized kernels run only on that GPU and on later ones of its
# generation.
set -euo pipefail
cd "$(dirname "$0")/.."

export CUDA_COMPUTE_CAP=${1:-${CUDA_COMPUTE_CAP:-}}
if [ $# -gt 1 ] || ! [[ $CUDA_COMPUTE_CAP =~ ^[0-9]{2,3}[a-z]?$ ]]; then
  echo "usage: $0 CAPABILITY, such as 80 for an A100, 89 for an RTX 4090 or 90 for an H100" >&2
  echo "\`nvidia-smi --query-gpu=compute_cap --format=csv\` shows it; leave out the dot" >&2
  exit 2
fi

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

cargo build --locked --release --package shardable-models --features cuda --example gpu-check
echo "built $CARGO_TARGET_DIR/release/examples/gpu-check"
