#!/usr/bin/env bash
# Writes the licence notices of all that is linked into leftoff for TARGET to the folder OUT.
#
# usage: scripts/notices.sh TARGET OUT
# Needs jq and, for a musl target, Debian's musl package.
set -euo pipefail

[[ $# == 2 ]] || { echo "usage: notices.sh TARGET OUT" >&2 && exit 2; }
target=$1
mkdir -p "$2"
out=$(cd "$2" && pwd)
cd "$(dirname "$0")/.."

linked=$(cargo tree --locked --package leftoff --target "$target" --edges normal,no-proc-macro --prefix none)
cargo metadata --locked --format-version 1 --filter-platform "$target" |
  jq -r --arg linked "$linked" '
    ($linked | split("\n") | map(split(" ")[:2])) as $linked
    | .packages[] | select(.source and ([.name, "v" + .version] | IN($linked[])))
    | (.manifest_path | rtrimstr("/Cargo.toml")),
      ([.name + " " + .version, .license, .repository, .authors[]] | map(values) | join(" | "))' |
  while read -r folder && read -r heading; do
    printf '\n======== %s\n' "$heading"
    # At any depth, since a crate may bundle a C library under a licence of its own.
    find "$folder" \( -name benches -o -name tests \) -prune -o -type f \
      \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'copyright*' -o -iname 'notice*' \) -print |
      sort | while read -r file; do
      printf '\n-------- %s\n\n' "${file#"$folder"/}"
      cat "$file"
    done
  done >"$out/crates.txt"
grep -q '^======== two-face ' "$out/crates.txt"

cargo run --quiet --locked --package leftoff-report --example grammar-notices >"$out/grammars.md"
cp "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$out/rust.html"
[[ $target != *-musl ]] || cp /usr/share/doc/musl/copyright "$out/musl.txt"
