#!/usr/bin/env python3
"""Time leftoff's commands, with their peak memory, on workspaces that are large in one way each.

usage: wide.py [SHAPE...]
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator

from machine import COMMIT, Machine, chosen, fill, program, scratch

THOUSAND_EDITS = """find . -name .git -prune -o -type f -size -1000k -print | head -500 > ../some
echo more | xargs -a ../some tee -a > /dev/null; mkdir made; cd made; seq 500 | split -l 1"""


def tracked(count: int) -> Callable[[Machine], None]:
    def make(machine: Machine) -> None:
        fill(machine.ws, count)
        machine.sh(COMMIT + "; git clone -q --bare . ../origin; git remote add origin ../origin")
        machine.sh("git fetch -q; sleep 1; git status -s")

    return make


def nested(machine: Machine) -> None:
    machine.sh(f"for n in $(seq 200); do (mkdir $n; cd $n; seq $n > f; {COMMIT}; date > f); done")


def ignored(machine: Machine) -> None:
    fill(machine.ws / "build", 1_000_000)
    machine.sh("echo build > .gitignore; " + COMMIT)


def declared(machine: Machine) -> None:
    fill(machine.ws / "build", 50_000)
    machine.sh(f"echo build > .gitignore; {COMMIT}; find build -type f | xargs {program()} declare")


def history(machine: Machine) -> None:
    commit = "commit refs/heads/main\ncommitter Dev <dev@example.com> {0} +0000\ndata 0\n"
    commit += "M 644 inline {1}\ndata <<.\n{0}\n.\n"
    stream = "".join(commit.format(number, number % 100) for number in range(20_000))
    machine.sh("git init -q")
    machine.call("git", "fast-import", "--quiet", stdin=stream.encode())
    machine.sh("git reset -q --hard")


def huge(machine: Machine) -> None:
    machine.sh(COMMIT + "; head -c 2000000000 /dev/urandom > model.bin")


SHAPES: dict[str, Callable[[Machine], None]] = {
    "20-files": tracked(20),
    "50k-files": tracked(50_000),
    "500k-files": tracked(500_000),
    "200-repositories": nested,
    "1m-ignored": ignored,
    "50k-without-git": lambda machine: fill(machine.ws, 50_000),
    "50k-declared": declared,
    "20k-unpushed": history,
    "2gb-file": huge,
}


def timed(machine: Machine, *args: str) -> str:
    return machine.cost(program(), *args)


def steps(source: Machine, target: Machine) -> Iterator[tuple[str, str]]:
    """A day's commands, in an order in which each has something to do."""
    run = ["run", "--no-snapshot", "--run"]
    edit = ["--", "sh", "-c", "echo $$ >> edited"]
    yield "first snapshot", timed(source, "snapshot")
    (source.ws / "edited").write_text("edit\n")
    yield "after an edit", timed(source, "snapshot")
    yield "unchanged", timed(source, "snapshot")
    yield "first run", timed(source, *run, "first", *edit)
    yield "next run", timed(source, *run, "next", *edit)
    yield "empty restore", timed(target, "restore")
    yield "restore again", timed(target, "restore")
    yield "snapshot there", timed(target, "snapshot")
    yield "run of 1,000 edits", timed(source, *run, "big", "--", "sh", "-c", THOUSAND_EDITS)
    for command in (
        ["diff", "big"],
        ["report", "--out", "../report.html"],
        ["undo", "big"],
        ["log"],
        ["list"],
        ["verify"],
        ["download", "--to", "../download"],
        ["declare", "--scan"],
        ["doctor"],
        ["gc"],
    ):
        yield command[0], timed(source, *command)


def main() -> None:
    for name in chosen(sys.argv[1:], SHAPES, __doc__):
        with scratch() as folder:
            source, target = Machine(folder, "source"), Machine(folder, "target")
            SHAPES[name](source)
            for step, figures in steps(source, target):
                print(f"{name:18}{step:20}{figures}", flush=True)


if __name__ == "__main__":
    main()
