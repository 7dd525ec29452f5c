#!/bin/sh
# One part of the GPU suite: doctor, a model's name, or kernels for all the rest. Leaves its log and outcome in $REPORTS.
set -u
part=$1
mkdir -p "$REPORTS" && cd "$(dirname "$0")/../.." || exit 1

case $part in
doctor) foxhunt doctor --require-gpu ;;
kernels) pytest --gpu --deselect tests/gpu/test_models.py tests/gpu ;;
*) pytest --gpu "tests/gpu/test_models.py::test_smoke[$part]" ;;
esac >"$REPORTS/$part.log" 2>&1
status=$?

cat "$REPORTS/$part.log"
echo "$status" >"$REPORTS/$part.status"
exit "$status"
