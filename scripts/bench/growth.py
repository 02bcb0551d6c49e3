#!/usr/bin/env python3
"""Measure whether costs follow the change, and not the size of the workspace or of its past.

usage: growth.py [CASE...]

SCALE=0.01 makes each case a hundredth of its size.
"""

from __future__ import annotations

import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable

from far import Far
from machine import (
    COMMIT,
    Laps,
    Machine,
    Session,
    chosen,
    expect,
    fill,
    numbered,
    program,
    row,
    scratch,
)

ROUNDS = 5
WORDS = [f"{one}{two}" for one in "bdfgklmnprstvz" for two in ("an", "et", "ilo", "umber", "o")]


def scaled(size: int) -> int:
    return round(size * float(os.environ.get("SCALE", "1")))


def one_edit(source: Machine, target: Machine, folder: str) -> str:
    count, laps = scaled(50_000), Laps()
    edited = f"{folder}/{numbered(count // 2)}"
    os.sync()
    time.sleep(2)
    for number in range(ROUNDS + 1):
        for command in ("snapshot", "checkpoint"):
            (source.ws / edited).write_text(f"{command} {number}\n")
            with laps(command):
                source.leftoff(command)
    earlier, last = (it["id"] for it in reversed(source.json("timeline", "--limit", "2")))
    expect(b"+checkpoint %d" % ROUNDS in source.leftoff("diff", earlier, last), "an edit is lost")
    target.leftoff("restore")
    expect((target.ws / edited).read_text() == f"snapshot {ROUNDS}\n", "an edit was not stored")
    return f"{count} files: {row(laps.medians())}"


def without_git(source: Machine, target: Machine) -> str:
    fill(source.ws / "files", scaled(50_000))
    return one_edit(source, target, "files")


def declared(source: Machine, target: Machine) -> str:
    fill(source.ws / "build", scaled(50_000))
    source.sh(f"echo build > .gitignore; {COMMIT}; find build -type f | xargs {program()} declare")
    return one_edit(source, target, "build")


def large_file(source: Machine, target: Machine) -> str:
    """The bucket is in this process's memory."""
    size, far = scaled(2_000_000_000), Far(delay=0)
    far.use_bucket(source)
    far.use_bucket(target)
    source.sh(f"{COMMIT}; head -c {size} /dev/urandom > large")
    source.leftoff("snapshot")
    target.leftoff("restore")
    with (source.ws / "large").open("r+b") as file:
        file.seek(size // 2)
        file.write(os.urandom(1_000_000))
    source.leftoff("snapshot")
    far.bytes_sent = 0
    cost = target.cost(program(), "restore")
    source.call("cmp", "large", target.ws / "large")
    far.objects.clear()
    return f"1 MB of {size} bytes changed: {far.bytes_sent} bytes fetched, {cost}"


def wide_restore(source: Machine, target: Machine) -> str:
    count, origin = scaled(500_000), source.root / "origin"
    with (source.root / "stream").open("w") as stream:
        stream.writelines(f"blob\nmark :{n + 1}\ndata <<.\nfile {n}\n.\n" for n in range(5000))
        stream.write("commit refs/heads/main\ncommitter Dev <dev@example.com> 0 +0000\ndata 0\n")
        stream.writelines(f"M 644 :{n % 5000 + 1} {numbered(n)}\n" for n in range(count))
    source.sh(f"git init -q --bare {origin}; git -C {origin} fast-import --quiet < ../stream")
    cloned = source.cost("git", "clone", "-q", origin, ".")
    source.sh("echo edit > edited")
    source.leftoff("snapshot")
    restored = target.cost(program(), "restore")
    facts = f"git rev-parse HEAD; git status -s; cat edited {numbered(count - 1)}"
    expect(source.sh(facts) == target.sh(facts), "the restored files differ")
    return f"{count} files: git clone {cloned}, restore {restored}"


def commits(source: Machine, target: Machine) -> str:
    count, laps = scaled(500), Laps()
    fill(source.ws, 100)
    source.sh(f"{COMMIT}; git clone -q --bare . ../origin; git remote add origin ../origin")
    source.sh("git fetch -q")
    source.leftoff("snapshot")
    for number in range(count):
        source.sh(f"seq {number} {number + 200} >> {numbered(number % 100)}; git commit -qam more")
        with laps("snapshot"):
            source.leftoff("snapshot")
    target.leftoff("restore")
    expect(source.sh("git log") == target.sh("git fsck; git log"), "the commits differ")
    taken = laps.taken["snapshot"]
    first, last = statistics.median(taken[:9]), statistics.median(taken[-9:])
    return f"a snapshot after the first of {count} commits {first:.1f} ms, the last {last:.1f} ms"


def transcript(source: Machine, target: Machine) -> str:
    """An empty transcript comes first, for what a turn costs anyway."""
    source.sh(COMMIT)
    session, pick, results = Session(source, "--no-snapshot"), random.Random(1), []

    def prose(size: int) -> str:
        return " ".join(pick.choices(WORDS, k=size // 4))[:size]

    for size in (0, scaled(200_000_000)):
        stock = prose(1_000_000)
        for _ in range(size // 10_000):
            start = pick.randrange(990_000)
            session.say("assistant", stock[start : start + 10_000])
        laps, stored = Laps(), []
        for _ in range(ROUNDS + 1):
            before, reply = source.stored_bytes(), prose(10_000)
            session.turn("date +%N > file", laps, reply)
            with laps("snapshot"):
                source.leftoff("snapshot")
            stored.append(source.stored_bytes() - before)
        results.append(f"{size} bytes: {row(laps.medians())}, at most {max(stored[1:])} stored")
    target.leftoff("resume", "--print")
    expect(reply.encode() in session.transcript(target).read_bytes(), "the last turn is lost")
    return "\n".join(results)


def tags(source: Machine, target: Machine) -> str:
    """As in a project that tags each release on a branch, and later deletes the branch."""
    author = Machine(source.root.parent, "author")
    author.sh(f"""seq 100 > file; {COMMIT}
        for release in $(seq {scaled(400)}); do
          git checkout -q --detach main; head -c 6000 /dev/urandom > built
          git add built; git commit -qm release; git tag -am release v$release
        done; git checkout -q main; git clone -q --bare . ../origin""")
    source.call("git", "clone", "-q", f"file://{author.root}/origin", ".")
    source.sh("echo edit >> file")
    cost = source.cost(program(), "snapshot")
    target.leftoff("restore")
    facts = "git fsck; git show-ref --tags; git diff"
    expect(source.sh(facts) == target.sh(facts), "the tags or the edit differ")
    return f"{scaled(400)} tags: {source.stored_bytes()} bytes stored, {cost}"


def checkpoints(source: Machine, target: Machine) -> str:
    fill(source.ws, 20)
    source.sh(COMMIT)
    leftoff, file, ids, results = program(), source.ws / "file", list[str](), []
    for count in (100, scaled(10_000)):
        while len(ids) < count:
            file.write_text(str(len(ids)))
            ids.append(json.loads(source.call(leftoff, "checkpoint", "--json"))["id"])
        laps, middle = Laps(), count // 2
        for _ in range(ROUNDS + 1):
            file.write_text("spoilt\n")
            for command in (["checkpoint"], ["timeline"], ["status"], ["rewind", ids[middle]]):
                with laps(command[0]):
                    source.leftoff(*command)
            expect(file.read_text() == str(middle), "the rewind is wrong")
        expect(source.json("status")["timeline"]["checkpoints"] >= count, "checkpoints are lost")
        results.append(f"{count} checkpoints: {row(laps.medians())}")
    return "\n".join(results)


CASES: dict[str, Callable[[Machine, Machine], str]] = {
    "without-git": without_git,
    "declared": declared,
    "large-file": large_file,
    "wide-restore": wide_restore,
    "commits": commits,
    "transcript": transcript,
    "tags": tags,
    "checkpoints": checkpoints,
}


def main() -> None:
    for name in chosen(sys.argv[1:], CASES, __doc__):
        with scratch() as folder:
            result = CASES[name](Machine(folder, "source"), Machine(folder, "target"))
            for line in result.splitlines():
                print(f"{name:14}{line}", flush=True)


if __name__ == "__main__":
    main()
