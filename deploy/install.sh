#!/bin/sh
# Installs the package beside torch, and fails unless that torch fits the image's hosts: install.sh PYTHON 12|13
set -eu
python=$1
case $2 in
12) driver=550 gpu="RTX A4000" ;;
13) driver=580 gpu="RTX 5090" ;;
*) echo "error: CUDA=$2 is not valid. Write 12 or 13." >&2 && exit 2 ;;
esac

cd "$(dirname "$0")/.."
"$python" -m pip install --quiet --no-cache-dir --constraint constraints.txt --editable '.[image]'
"$python" -c 'from foxhunt_lit.cli import main; main()' doctor --driver "$driver" --gpu "$gpu"
