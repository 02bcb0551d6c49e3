#!/usr/bin/env bash
# Builds a wheel and npm packages that hold leftoff for this machine's platform. It publishes nothing.
#
# usage: scripts/dist.sh DIR
#
# LEFTOFF_PROGRAM names a program that is built already, whose notices are in `notices` beside it.
# Needs python3 and npm; to build, also what scripts/notices.sh needs.
set -euo pipefail

[[ $# == 1 ]] || { echo "usage: dist.sh DIR" >&2 && exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tools=(python3 npm)
[[ -n ${LEFTOFF_PROGRAM:-} ]] || tools+=(cargo jq)
for tool in "${tools[@]}"; do
  command -v "$tool" >/dev/null || { echo "dist.sh: install $tool, and run this again" >&2 && exit 1; }
done
mkdir -p "$1"
npm install --prefix "$root/clients/typescript" --include=dev --ignore-scripts --no-audit --no-fund >&2

if [[ -z ${LEFTOFF_PROGRAM:-} ]]; then
  cargo install --path "$root/crates/cli" --locked --profile dist --no-track --root "$work"
  "$root/scripts/notices.sh" "${CARGO_BUILD_TARGET:-$(rustc --print host-tuple)}" "$work/bin/notices"
fi
python3 -B "$root/scripts/dist" "${LEFTOFF_PROGRAM:-$work/bin/leftoff}" "$work/packages" "$1"
