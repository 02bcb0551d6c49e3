#!/usr/bin/env bash
# Runs the end-to-end tests with the oldest git that leftoff supports, and those about git's
# releases with a recent one. Both come from conda-forge. Arguments go to the first run, as filters.
set -euo pipefail
cd "$(dirname "$0")/.."

# Only git goes on the PATH, and none of the programs that are installed with it.
with_git() {
    local prefix=$PWD/target/gits/$1
    if [[ ! -x $prefix/alone/git ]]; then
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "git=$1" >&2
        mkdir -p "$prefix/alone"
        ln -sf ../bin/git "$prefix/alone/git"
    fi
    "$prefix/alone/git" --version
    PATH=$prefix/alone:$PATH cargo test --workspace --test e2e -- "${@:2}"
}

# These modules are about servers, documents or a disk, and ask nothing new of git.
with_git 2.34 --skip docs:: --skip folding:: --skip network:: --skip sign_ins:: --skip signed:: "$@"
with_git 2.56 gits::
