#!/bin/sh
# Runs the cluster tests: run.sh [pytest options]. PYTHON names the interpreter.
cd "$(dirname "$0")/../.." || exit
exec tests/cluster/isolate.sh "${PYTHON:-.venv/bin/python}" -m pytest tests/cluster "$@"
