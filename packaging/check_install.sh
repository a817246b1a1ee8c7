#!/usr/bin/env bash
# Installs this tree as a user would, once from a wheel and once from a git URL, and tries each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
git init -q checkout
git -C checkout --work-tree "$root" add -A
git -C checkout -c user.name=check -c user.email=check@invalid commit -q --no-gpg-sign -m "Install this"
git -C checkout reset -q --hard
"${PYTHON:-python3}" -m venv venv
pip() { venv/bin/python -m pip -q --disable-pip-version-check "$@"; }

pip wheel --no-deps ./checkout
pip install --no-compile -c "$root/constraints.txt" onnxgraft-*.whl
"$root/packaging/try_program.sh" venv/bin/onnxgraft

pip uninstall -y onnxgraft
pip install -c "$root/constraints.txt" "git+file://$work/checkout"
rm -rf checkout
"$root/packaging/try_program.sh" venv/bin/onnxgraft
