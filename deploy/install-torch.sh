#!/bin/sh
# Installs the tested version of torch, built for a major version of CUDA: install-torch.sh PYTHON 12|13
set -eu
python=$(command -v "$1")
case $2 in
12) build=cu126 ;;
13) build=cu130 ;;
*) echo "error: CUDA=$2 is not valid. Write 12 or 13." >&2 && exit 2 ;;
esac

# uv knows where each build is kept.
"$python" -m pip install --quiet --no-cache-dir uv
"$python" -m uv pip install --quiet --no-cache --python "$python" --torch-backend "$build" \
    --constraint "$(dirname "$0")/../constraints.txt" torch
