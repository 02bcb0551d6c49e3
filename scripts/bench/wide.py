#!/usr/bin/env python3
"""Time leftoff's commands, with their peak memory, on workspaces that are large in one way each.

usage: wide.py [SHAPE...]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from machine import Machine, program

COMMIT = "git init -q; git add -A; git commit -q --allow-empty -m start"
THOUSAND_EDITS = """find . -name .git -prune -o -type f -size -1000k -print | head -500 > ../some
echo more | xargs -a ../some tee -a > /dev/null; mkdir made; cd made; seq 500 | split -l 1"""


def fill(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / str(number // 10_000) / str(number // 100) / f"{number}.txt"
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"file {number % 5000}\n")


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
    os.sync()
    start = time.perf_counter()
    argv = [program(), *args]
    child = subprocess.Popen(argv, cwd=machine.ws, env=machine.env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{args} failed")
    return f"{1000 * (time.perf_counter() - start):7.0f} ms {usage.ru_maxrss >> 10:4} MB"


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
    if not set(sys.argv[1:]) <= SHAPES.keys():
        sys.exit(f"{__doc__}\nShapes: {', '.join(SHAPES)}")
    for name in sys.argv[1:] or SHAPES:
        with tempfile.TemporaryDirectory(prefix="leftoff-bench-") as folder:
            source, target = (
                Machine(Path(folder).resolve(), side) for side in ("source", "target")
            )
            target.env["LEFTOFF_TASK"] = source.env["LEFTOFF_TASK"]
            SHAPES[name](source)
            for step, figures in steps(source, target):
                print(f"{name:18}{step:20}{figures}", flush=True)


if __name__ == "__main__":
    main()
