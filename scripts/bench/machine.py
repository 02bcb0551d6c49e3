"""Scratch machines for timing the leftoff program, which $LEFTOFF names."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
COMMIT = "git init -q; git add -A; git commit -q --allow-empty -m start"

GITCONFIG = """[user]
name = Dev
email = dev@example.com
[init]
defaultBranch = main
[gc]
auto = 0
[http]
postBuffer = 100m
"""


def program() -> str:
    found = shutil.which(os.environ.get("LEFTOFF", str(ROOT / "target/release/leftoff")))
    if not found:
        sys.exit("no leftoff program: run `cargo build --release`, or set LEFTOFF")
    return os.path.abspath(found)


def expect(holds: object, otherwise: str) -> None:
    """A time counts only if the result is right."""
    if not holds:
        sys.exit(otherwise)


def chosen(words: list[str], known: Mapping[str, object], usage: str | None) -> list[str]:
    expect(set(words) <= known.keys(), f"{usage}\nChoose from: {' '.join(known)}")
    return words or list(known)


@contextmanager
def scratch() -> Iterator[Path]:
    # A detached snapshot may still be writing.
    with tempfile.TemporaryDirectory(prefix="leftoff-bench-", ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def numbered(number: int) -> str:
    """A path in a tree with 100 files in each folder."""
    return f"{number // 10_000}/{number // 100}/{number}.txt"


def fill(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / numbered(number)
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"file {number % 5000}\n")


class Laps:
    """Milliseconds, by name."""

    def __init__(self) -> None:
        self.taken: dict[str, list[float]] = {}

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.taken.setdefault(name, []).append(1000 * (time.perf_counter() - start))

    def medians(self) -> dict[str, float]:
        """The first of each only warms up."""
        return {name: statistics.median(taken[1:]) for name, taken in self.taken.items()}


def row(times: dict[str, float]) -> str:
    return "  ".join(f"{name} {ms:.1f} ms" for name, ms in times.items())


class Machine:
    """Its own home, workspace and declarations file. Those in one folder share a task."""

    def __init__(self, folder: Path, name: str) -> None:
        self.root = folder / name
        self.ws = self.root / "project"
        self.store = folder / "store"
        self.declarations = self.root / "declarations.jsonl"
        home = self.root / "home"
        home.mkdir(parents=True)
        self.ws.mkdir()
        (home / ".gitconfig").write_text(GITCONFIG)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "LEFTOFF_STORE": str(self.store),
            "LEFTOFF_TASK": folder.name,
            "OZ_SNAPSHOT_DECLARATIONS_FILE": str(self.declarations),
        }
        if key := os.environ.get("LEFTOFF_KEY"):
            self.env["LEFTOFF_KEY"] = key

    def call(self, *argv: str | Path, stdin: bytes = b"") -> bytes:
        done = subprocess.run(
            argv, cwd=self.ws, env=self.env, input=stdin, capture_output=True, check=False
        )
        expect(not done.returncode, f"{argv} exited {done.returncode}: {done.stderr!r}")
        return done.stdout

    def sh(self, script: str) -> bytes:
        return self.call("bash", "-euc", script)

    def leftoff(self, *args: str) -> bytes:
        return self.call(program(), *args)

    def json(self, *args: str) -> Any:
        return json.loads(self.leftoff(*args, "--json"))

    def cost(self, *argv: str | Path) -> str:
        """One run's time and peak memory. This needs GNU time."""
        os.sync()
        start = time.perf_counter()
        self.call("time", "-f", "%M", "-o", self.root / "peak", *argv)
        taken, peak = time.perf_counter() - start, int((self.root / "peak").read_text())
        return f"{1000 * taken:7.0f} ms {peak >> 10:4} MiB"

    def clone(self, repo: Path) -> Machine:
        self.call("git", "clone", "-q", repo, ".")
        self.sh("sleep 1; git status -s; sync")
        return self

    def texts(self) -> list[Path]:
        names = self.call("git", "grep", "-Ilz", "").split(b"\0")[:-1]
        return [Path(os.fsdecode(name)) for name in names if b".git" not in name]

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.store.rglob("*") if path.is_file())


class Session:
    """Stands in for Claude Code: it calls the hook and writes a transcript."""

    def __init__(self, machine: Machine, *hook_options: str) -> None:
        self.machine, self.hook_options, self.id = machine, hook_options, str(uuid.uuid4())
        self.last: str | None = None

    def transcript(self, machine: Machine) -> Path:
        key = "".join(letter if letter.isalnum() else "-" for letter in str(machine.ws))
        return machine.root / "home/.claude/projects" / key / f"{self.id}.jsonl"

    def send(self, event: str, **fields: object) -> None:
        payload = {"hook_event_name": event, "session_id": self.id, "cwd": str(self.machine.ws)}
        stdin = json.dumps(payload | fields).encode()
        self.machine.call(program(), "hook", "claude", *self.hook_options, stdin=stdin)

    def say(self, role: str, text: str) -> None:
        parent, self.last = self.last, str(uuid.uuid4())
        line = {
            "type": role,
            "uuid": self.last,
            "parentUuid": parent,
            "sessionId": self.id,
            "cwd": str(self.machine.ws),
            "timestamp": datetime.now(UTC).isoformat(),
            "message": {"role": role, "content": [{"type": "text", "text": text}]},
        }
        path = self.transcript(self.machine)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            print(json.dumps(line), file=file)

    def turn(self, command: str, laps: Laps, reply: str | None = None) -> None:
        """A turn with one shell command. With a reply, it is in the transcript too."""
        call = {"tool_name": "Bash", "tool_input": {"command": command}}
        with laps("prompt"):
            self.send("UserPromptSubmit", prompt="go")
        with laps("before"):
            self.send("PreToolUse", **call)
        with laps("command"):
            self.machine.sh(command)
        with laps("after"):
            self.send("PostToolUse", **call)
        if reply:
            self.say("user", "go")
            self.say("assistant", reply)
        with laps("stop"):
            self.send("Stop")
