#!/bin/bash
# Hands off the work of real agent clients. Each runs offline against a scripted model, and its
# edits, a file made by its shell and a file outside the repository must arrive in a second clone.
# So must the work of a resumed session and its subagent, and both clones must have both records.
# The first clone must then go back to the moment before the shell command, return, and undo both turns.
#
# usage: LEFTOFF=target/debug/leftoff scripts/clients/run.sh [HARNESS[:MODEL]...]
#   CLIENTS  the npm prefix of the clients, which are installed there if it has none
#   HOOKS    project (default) or user, for `leftoff install`; run, for `leftoff run --harness`
#   KEEP     set it to keep the homes, clones and logs
# Needs Linux, git, jq, node, npm, ip, for Pi micromamba, and the right to make a network namespace.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
leftoff=$(realpath "$(command -v "${LEFTOFF:-leftoff}")")
clients=$(realpath -m "${CLIENTS:-$here/../../target/clients}")
hooks=${HOOKS:-project}
case $hooks in
  project | user) all=(claude codex gemini opencode copilot pi) ;;
  run) all=(claude opencode copilot pi) ;;
  *) echo "HOOKS must be project, user or run" >&2 && exit 2 ;;
esac
[ $# -gt 0 ] || set -- "${all[@]}"

if [ ! -d "$clients/node_modules" ]; then
  npm install --prefix "$clients" --ignore-scripts @anthropic-ai/claude-code@2.1.358 \
    @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5 @github/copilot@1.0.102
fi

if [[ " $* " == *" pi"[\ :]* && ! -d $clients/node ]]; then
  npm install --prefix "$clients" --ignore-scripts @earendil-works/pi-coding-agent@1.12.0
  micromamba create --yes --quiet --prefix "$clients/node" --channel conda-forge nodejs=22
fi

namespace=(unshare --net)
[ "$(id -u)" = 0 ] || namespace+=(--map-root-user)

# Runs a command in the clone of machine $1, with that machine's home and no other settings.
on() {
  local machine=$world/$1
  shift
  (cd "$machine/clone" && env -i PATH="$PATH:/usr/sbin:/sbin" HOME="$machine/home" PWD="$PWD" \
    SHELL=/bin/bash LANG=C.UTF-8 TERM=dumb LEFTOFF_TASK="$task" LEFTOFF_STORE="$world/store" "$@")
}

# Whether machine $1 has all that the client was told to write.
has_the_work() {
  diff <(printf '%s\n' hello beta from-shell resumed delegated delegated outside) \
    <(cd "$world/$1" && cat clone/{new,existing,shell,resumed,delegated}.txt home/notes/{delegated,outside}.txt)
}

# Whether machine $1 knows of two runs, with the right titles, statuses and files.
has_the_records() {
  local id
  diff - <(for id in $(on "$1" "$leftoff" log --json | jq -r '.[].id'); do
    on "$1" "$leftoff" show "$id" --json | jq -r '[.title, .harness, .status, .changed_files[]?] | join(" ")'
  done) <<END
resume-work $harness completed delegated.txt resumed.txt
begin-work $harness completed existing.txt new.txt shell.txt
END
}

goes_back() {
  local before saved
  before=$(on first "$leftoff" timeline --json |
    jq -er 'map(select(.reason == "command" and (.label | contains("shell.txt"))))[0].id')
  saved=$(on first "$leftoff" rewind "$before" --json | jq -er .saved)
  diff <(printf '%s\n' existing.txt new.txt) <(cd "$world/first/clone" && printf '%s\n' *.txt)
  on first "$leftoff" rewind "$saved"
  has_the_work first
}

# Each turn is undone in turn, and what the user has typed since stays.
undoes() {
  echo mine >"$world/first/clone/mine.md"
  on first "$leftoff" undo
  on first "$leftoff" undo
  diff <(echo '?? mine.md') <(on first git status --short -- '*.txt' '*.md')
  [ ! -e "$world/first/home/notes/outside.txt" ]
}

hand_off() {
  local harness=${1%%:*} wrapper=() machine arrived=''
  git init -q "$world/origin"
  echo alpha >"$world/origin/existing.txt"
  git -C "$world/origin" add .
  git -C "$world/origin" -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm Start
  for machine in first second; do
    mkdir -p "$world/$machine/home"
    git clone -q "$world/origin" "$world/$machine/clone"
  done

  case $hooks in
    project) on first "$leftoff" install "$harness" ;;
    user) on first "$leftoff" install "$harness" --user ;;
    run) wrapper=("$leftoff" run --harness "$harness" --title PROMPT --) ;;
  esac
  on first "${namespace[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
    node "$here/drive.mjs" "$clients" "$1" "${wrapper[@]}"
  has_the_work first
  echo "The client did its work."

  # The snapshot is taken by a detached process, which may outlast the client.
  for _ in {1..20}; do
    on second "$leftoff" restore --outside && has_the_work second &&
      has_the_records first && has_the_records second && arrived=yes && break
    sleep 0.5
  done
  [ -n "$arrived" ]
  goes_back
  undoes
}

root=$(realpath "$(mktemp -d)")
trap 'if [ -n "${KEEP:-}" ]; then echo "kept $root"; else rm -rf "$root"; fi' EXIT
status=0
for choice; do
  world=$(mktemp -d "$root/${choice%%:*}.XXXX")
  task=clients-$$-${world##*/}
  # As a job, because a function that is called as a condition goes on after an error.
  hand_off "$choice" >"$world/log" 2>&1 &
  if wait $!; then
    echo "ok    $choice"
  else
    echo "FAIL  $choice"
    tail -n 40 "$world/log"
    status=1
  fi
done
exit $status
