#!/bin/sh
# One worker of the study $STUDY, whose folder is studies/$STUDY.
set -euf
foxhunt doctor
# shellcheck disable=SC2086 # $ARGUMENTS is a list, and -f keeps the shell from expanding its globs.
exec foxhunt train -m $ARGUMENTS "$@" "study.name=$STUDY" "study.storage=$STUDY_STORAGE" "out=studies/$STUDY"
