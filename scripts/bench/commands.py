#!/usr/bin/env python3
"""Time a day's commands on a repository, for each kind of store and of caller.

usage: commands.py REPO [SETTING...]

REPO is cloned, never changed. The far stores answer each request 50 ms late, and their round trips
in sequence are in brackets. `python` and `typescript` call through the clients that
`scripts/dist.sh $DIST` has built, with a folder as the store.
"""

from __future__ import annotations

import importlib
import json
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from far import Far
from machine import ROOT, Laps, Machine, Session, chosen, expect, scratch

ROUNDS = 3
Options = dict[str, Any]
Caller = Callable[[Machine, str, list[Any], Options], Any]


def command_line(machine: Machine, method: str, args: list[Any], options: Options) -> Any:
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    return machine.json(method, *filter(None, args), *flags)


def packages(pattern: str) -> list[Path]:
    found = list(Path(os.environ.get("DIST", ROOT / "dist")).resolve().glob(pattern))
    expect(found, "no packages: run `scripts/dist.sh dist`, or set DIST")
    return found


def only(machine: Machine) -> dict[str, str | None]:
    return {**dict.fromkeys(os.environ), **machine.env}


def python(machine: Machine) -> Caller:
    folder = machine.root / "python"
    machine.call(sys.executable, "-m", "zipfile", "-e", *packages("*.whl"), folder)
    machine.sh(f"chmod -R +x {folder}")
    sys.path.append(str(folder))
    client = importlib.import_module("leftoff")
    return lambda machine, method, args, options: getattr(
        client.Workspace(machine.ws, env=only(machine)), method
    )(*args, **options)


def typescript(machine: Machine) -> Caller:
    folder = machine.root / "typescript"
    machine.call("npm", "install", "--offline", "--prefix", folder, *packages("*.tgz"))
    argv = ["node", str(ROOT / "scripts/bench/caller.mjs"), str(folder)]
    node = subprocess.Popen(argv, env=machine.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(machine: Machine, method: str, args: list[Any], options: Options) -> Any:
        assert node.stdin and node.stdout
        options = {name.replace("dry_run", "dryRun"): value for name, value in options.items()}
        asked = {"ws": str(machine.ws), "env": machine.env, "method": method, "args": args}
        node.stdin.write(json.dumps(asked | {"options": options}).encode() + b"\n")
        node.stdin.flush()
        return json.loads(node.stdout.readline())

    return call


# Each has its caller, its far store and whether there is a key.
SETTINGS = {
    "folder": (None, None, False),
    "folder-key": (None, None, True),
    "far-s3": (None, Far.use_bucket, False),
    "far-s3-key": (None, Far.use_bucket, True),
    "far-git": (None, Far.use_git, True),
    "python": (python, None, False),
    "typescript": (typescript, None, False),
}


class Day:
    """An agent edits 20 files here, while someone edits their other ends there."""

    def __init__(self, here: Machine, there: Machine, files: list[Path], setting: str) -> None:
        self.here, self.there, self.files = here, there, files
        self.far, self.laps = Far(delay=0.05), Laps()
        self.round_trips: dict[str, int] = {}
        caller, use_store, has_key = SETTINGS[setting]
        self.caller = caller(here) if caller else command_line
        key = here.json("key", "new")["key"]
        for machine in (here, there):
            machine.sh("git reset -q --hard; git clean -qfd; sleep 1; git status -s; sync")
            machine.env.pop("LEFTOFF_KEY", None)
            machine.env |= {"LEFTOFF_KEY": key} if has_key else {}
            machine.env |= {"LEFTOFF_TASK": setting, "LEFTOFF_STORE": f"{here.store}-{setting}"}
            if use_store:
                use_store(self.far, machine)
        (here.root / "edits").write_bytes(b"\0".join(map(os.fsencode, files)))
        self.session = Session(here)
        self.session.turn("true", Laps(), "A first turn, for a rewind to go back to.")

    def call(self, machine: Machine, name: str, *args: str | None, **options: object) -> Any:
        self.far.round_trips = 0
        with self.laps(name):
            value = self.caller(machine, name.split()[0].rstrip(","), list(args), options)
        self.round_trips[name] = self.far.round_trips
        return value

    def round(self) -> None:
        here, there, call = self.here, self.there, self.call
        mark, first = uuid.uuid4().hex[:8], self.files[0]

        def has_mark(machine: Machine) -> bool:
            return (machine.ws / first).read_bytes().endswith(f"{mark}\n".encode())

        start = call(here, "checkpoint")["id"]
        self.session.turn(f"echo {mark} | xargs -0 -a ../edits tee -a", Laps(), mark)
        # The turn's own snapshot goes on behind it.
        while here.json("status")["unsent"]:
            time.sleep(0.2)
        time.sleep(0.5)
        (here.ws / f"{mark}.txt").write_text("later\n")
        run = call(here, "timeline", limit=30)[0]["run"]
        expect(call(here, "status")["unsent"], "status misses the work")
        expect(call(here, "diff", start)["diff"].count(f"+{mark}") == 20, "the diff is wrong")
        expect(len(call(here, "show", start)["changed_files"]) == 21, "show is wrong")
        shown = call(here, "show --conversation", run, conversation=True)
        expect(mark in str(shown["conversation"]), "the conversation is not shown")
        here.leftoff("declare", str(first))
        expect(call(here, "declare --list", None, list=True), "nothing is declared")
        call(here, "declare --remove", str(first), remove=True)
        expect(call(here, "snapshot --dry-run", dry_run=True)["travels"], "nothing would travel")
        snapshot = call(here, "snapshot")["id"]

        expect(len(call(there, "tasks")) == 1, "the task is not listed")
        expect(call(there, "status, behind")["behind"], "status misses the snapshot")
        for file in self.files:
            (there.ws / file).write_bytes(b"mine\n" + (there.ws / file).read_bytes())
        expect(len(call(there, "restore --merge", merge=True)["merged"]) == 20, "nothing merged")
        expect(has_mark(there), "the merge lost an edit")
        call(there, "resume --print", print=True, session=self.session.id)
        expect(mark in self.session.transcript(there).read_text(), "the session did not arrive")
        shown = call(there, "show --conversation, stored", run, conversation=True)
        expect(mark in str(shown["conversation"]), "the stored conversation is not shown")

        call(here, "undo", run)
        expect(not has_mark(here), "the undo left an edit")
        call(here, "rewind, to a snapshot", snapshot)
        expect(has_mark(here), "the snapshot did not come back")
        forked = call(here, "rewind --conversation", run, conversation=True)
        expect(forked["session"] and not has_mark(here), "the turn was not taken back")
        call(here, "rewind", forked["saved"])
        expect(has_mark(here), "the rewind was not taken back")


def main() -> None:
    expect(sys.argv[1:], str(__doc__))
    settings, repo = chosen(sys.argv[2:], SETTINGS, __doc__), Path(sys.argv[1]).resolve()
    table: dict[str, str] = {}
    with scratch() as folder:
        here, there = (Machine(folder, name).clone(repo) for name in ("here", "there"))
        texts = [path for path in here.texts() if 2000 < (here.ws / path).stat().st_size < 100_000]
        for setting in settings:
            day = Day(here, there, random.Random(1).sample(texts, 20), setting)
            for _ in range(ROUNDS + 1):
                day.round()
            for name, ms in day.laps.medians().items():
                trips = f" ({day.round_trips[name]})" if day.round_trips[name] else ""
                table[name] = table.get(name, "") + f"{ms:7.0f}{trips:5}"
    print(f"{'ms':28}" + "".join(f"{setting:>10}  " for setting in settings))
    for name, cells in table.items():
        print(f"{name:31}{cells}")


if __name__ == "__main__":
    main()
