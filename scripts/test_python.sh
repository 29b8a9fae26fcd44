#!/usr/bin/env bash
# Builds the wheel, installs it beside the CPU build of torch, and tests it. Arguments go to pytest.
#
# PYTHON names an interpreter that has torch. By default one is set up under target/.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${PYTHON:-}" ]; then
  home="$PWD/target/pytorch"
  PYTHON="$home/bin/python"
  if ! "$PYTHON" -c 'import torch' 2>/dev/null; then
    rm -rf "$home"
    if command -v micromamba >/dev/null; then
      micromamba create --yes --quiet --prefix "$home" --channel conda-forge python=3.11 pytorch-cpu=2.13 pip
    else
      # On Linux this one brings several gigabytes of CUDA libraries that the tests do not use.
      python3 -m venv "$home"
      "$PYTHON" -m pip install --quiet 'torch==2.13.*'
    fi
  fi
fi
install() { "$PYTHON" -m pip install --quiet --root-user-action=ignore "$@"; }
install transformers==5.27.1 accelerate==1.16.0 diffusers==0.44.0 peft==0.22.0 bitsandbytes==0.51.0
install 'pytest>=8' 'maturin>=1.8,<2'

rm -rf target/wheel-to-test
"$PYTHON" -m maturin build --quiet --profile dev --out target/wheel-to-test
install --force-reinstall --no-deps target/wheel-to-test/*.whl
HF_HUB_OFFLINE=1 "$PYTHON" -m pytest --quiet -p no:cacheprovider "$@"
