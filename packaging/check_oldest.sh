#!/usr/bin/env bash
# Installs every dependency at its lower bound, and runs the tests with those. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m venv "$work"
"$work/bin/python" packaging/install.py --oldest --editable --extras test -q
# Before 1.27 onnxruntime cannot judge a model with overloads, and onnxgraft refuses to run one.
"$work/bin/python" -P -m pytest -n auto --maxprocesses 4 -p no:cacheprovider -k "not function_overloads" "$@"
