#!/usr/bin/env bash
# Installs the last commit as a user would, once from a wheel and once from a git URL, and tries each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
git clone -q "$root" checkout
"${PYTHON:-python3}" -m venv venv
pip() { venv/bin/python -m pip -q --disable-pip-version-check "$@"; }

pip wheel --no-deps ./checkout
pip install --no-compile -c "$root/constraints.txt" onnxgraft-*.whl
"$root/packaging/try_program.sh" venv/bin/onnxgraft

pip uninstall -y onnxgraft
pip install -c "$root/constraints.txt" "git+file://$work/checkout"
rm -rf checkout
"$root/packaging/try_program.sh" venv/bin/onnxgraft
