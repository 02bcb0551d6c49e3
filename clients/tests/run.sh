#!/usr/bin/env bash
# Packs PROGRAM, installs the packages in a new venv and a new npm project, and tests them there.
#
# usage: clients/tests/run.sh PROGRAM
# Needs ruff and mypy on the PATH.
set -euo pipefail

[[ $# == 1 ]] || { echo "usage: run.sh PROGRAM" >&2 && exit 2; }
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Without its symbols, a debug build is packed in a third of the time.
cp "$1" "$work/leftoff"
strip "$work/leftoff"
LEFTOFF_PROGRAM=$work/leftoff "$root/scripts/dist.sh" "$work/dist"
mkdir "$work/project"
cd "$work/project"
cp "$root"/clients/tests/{test_client.py,client.test.mts} .

ruff check --no-cache "$root/clients" "$root/scripts/dist"
ruff format --no-cache --check "$root/clients" "$root/scripts/dist"
mypy --strict --cache-dir "$root/target/mypy-dist" "$root/scripts/dist"
python3 -m venv venv
venv/bin/pip install --quiet --no-index --disable-pip-version-check ../dist/*.whl
mypy --strict --cache-dir "$root/target/mypy-client" --python-executable venv/bin/python -p leftoff -m test_client
venv/bin/python test_client.py
venv/bin/pip install --quiet --no-index --disable-pip-version-check --target vendored ../dist/*.whl
PYTHONPATH=vendored python3 -m leftoff --version

tools=$root/clients/typescript/node_modules
"$tools/.bin/oxlint" --deny-warnings "$root/clients/typescript/src" client.test.mts
shellcheck "$root/clients/typescript/bin/leftoff"
echo '{"private": true}' >package.json
npm install --offline --ignore-scripts --no-audit --no-fund ../dist/*.tgz
"$tools/.bin/tsc" --strict --module nodenext --target es2022 --typeRoots "$tools/@types" --types node client.test.mts
node --test client.test.mjs
