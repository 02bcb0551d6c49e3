#!/bin/bash
# Proves with real agent clients that conversations travel. Each runs offline against a scripted
# model, and is judged by what that model is sent.
#
# usage: LEFTOFF=target/debug/leftoff scripts/clients/conversations.sh [CASE[:HARNESS]...]
#   travel    there and back, with a subagent and a secret; then both sides go on
#   change    each other client goes on from this one
#   rewind    a fork has the turns before the last
#   terminal  resumed at a terminal, compacted there, and resumed elsewhere
#   rights    what a plain copy of a transcript allows, `leftoff resume` does not
# CLIENTS and KEEP are as for run.sh, which installs the clients. This needs tmux too.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
leftoff=$(realpath "$(command -v "${LEFTOFF:-leftoff}")")
clients=$(realpath -m "${CLIENTS:-$here/../../target/clients}")
[ -d "$clients/node_modules" ] || { echo "$clients has no clients; run.sh installs them" >&2 && exit 2; }

namespace=(unshare --net)
[ "$(id -u)" = 0 ] || namespace+=(--map-root-user)

root=$(realpath "$(mktemp -d)")
trap 'if [ -n "${KEEP:-}" ]; then echo "kept $root"; else rm -rf "$root"; fi' EXIT
env -i PATH="$PATH:/usr/sbin:/sbin" LEFTOFF="$leftoff" CLIENTS="$clients" \
  "${namespace[@]}" sh -c 'ip link set lo up && exec "$@"' sh node "$here/conversations.mjs" "$root" "$@"
