#!/usr/bin/env bash
# Checks that leftoff, installed as its users would, hands off a workspace away from the checkout.
#
#   scripts/package.sh [--debug]
#       builds it from `cargo package` output, and from the last commit with `cargo install --git`
#   scripts/package.sh --archive PROGRAM TARGET DIR
#       packs a program that was built for TARGET, with its completions, manual and licence notices,
#       as DIR/leftoff-TARGET.tar.gz
#
# Set CARGO_TARGET_DIR to reuse built dependencies.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}
[[ $CARGO_TARGET_DIR == /* ]] || CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR

# Has the program $1 carry a commit, a staged edit and a new file to a machine that has nothing.
hands_off() {
  local world
  world=$(mktemp -d "$work/world.XXXX")
  mkdir -p "$world"/{first,second}/project
  env -i PATH="$PATH" LEFTOFF="$1" LEFTOFF_TASK="package-$$" LEFTOFF_STORE="$world/store" \
    bash -eus "$world" <<'END'
export HOME=$1/first && cd "$HOME/project"
git init -q
echo one >a.txt && git add a.txt
git -c user.name=test -c user.email=test@example.com commit -qm Start
echo two >>a.txt && git add a.txt
echo three >b.txt
"$LEFTOFF" snapshot
state=$(git status --porcelain=v2 --branch && cat a.txt b.txt)
export HOME=$1/second && cd "$HOME/project"
"$LEFTOFF" restore
test "$(git status --porcelain=v2 --branch && cat a.txt b.txt)" = "$state"
# Only its time of birth tells a new folder from the one that held the work.
cd .. && mv project old && mkdir project && cd project
"$LEFTOFF" run --restore -- test -e b.txt
END
}

from_packages() {
  local crate name names=() patches=()
  for crate in "$root"/crates/*/Cargo.toml; do
    names+=("--package=$(sed -n '2s/name = "\(.*\)"/\1/p' "$crate")")
  done
  # The build below is the verification.
  cargo package --manifest-path "$root/Cargo.toml" "${names[@]}" --no-verify --allow-dirty \
    --target-dir "$work"
  for crate in "$work"/package/*.crate; do
    name=$(basename "${crate%-*}")
    mkdir -p "$work/crates/$name"
    tar -xzmf "$crate" -C "$work/crates/$name" --strip-components 1
    test -s "$work/crates/$name/LICENSE-MIT"
    test -s "$work/crates/$name/LICENSE-APACHE"
    # They are not in a registry yet.
    [[ $name == leftoff ]] || patches+=(--config "patch.crates-io.$name.path='$work/crates/$name'")
  done
  (cd "$work/crates/leftoff" && cargo update --workspace "${patches[@]}" &&
    cargo install --path . --locked --root "$work/packaged" "${patches[@]}" "$@")
  hands_off "$work/packaged/bin/leftoff"
  echo "ok    from cargo package"
}

from_git() {
  (cd "$work" && cargo install --git "file://$root" leftoff --locked --root "$work/cloned" "$@")
  hands_off "$work/cloned/bin/leftoff"
  echo "ok    from cargo install --git"
}

archive() {
  local program=$1 name=leftoff-$2 folder=$work/leftoff-$2
  mkdir -p "$folder/completions" "$3"
  cp "$program" "$folder/leftoff"
  cp -R "$root"/{LICENSE-*,README.md,CHANGELOG.md,docs} "$folder"
  "$root/scripts/notices.sh" "$2" "$folder/notices"
  "$folder/leftoff" completions bash >"$folder/completions/leftoff.bash"
  "$folder/leftoff" completions fish >"$folder/completions/leftoff.fish"
  "$folder/leftoff" completions zsh >"$folder/completions/_leftoff"
  "$folder/leftoff" man --out "$folder/man1"
  hands_off "$folder/leftoff"
  tar -czf "$3/$name.tar.gz" -C "$work" "$name"
  echo "ok    $3/$name.tar.gz"
}

case $#:${1:-} in
  0: | 1:--debug)
    # A package does not take the workspace's profiles along.
    export CARGO_PROFILE_DEV_DEBUG=false
    from_packages "$@"
    from_git "$@"
    ;;
  4:--archive) archive "$2" "$3" "$4" ;;
  *) echo "usage: package.sh [--debug] | --archive PROGRAM TARGET DIR" >&2 && exit 2 ;;
esac
