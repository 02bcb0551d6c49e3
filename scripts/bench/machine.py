"""Scratch machines for timing the leftoff program, which $LEFTOFF names."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

GITCONFIG = """[user]
name = Dev
email = dev@example.com
[init]
defaultBranch = main
[gc]
auto = 0
"""


def program() -> str:
    built = Path(__file__).parents[2] / "target/release/leftoff"
    found = shutil.which(os.environ.get("LEFTOFF", str(built)))
    if not found:
        sys.exit("no leftoff program: run `cargo build --release`, or set LEFTOFF")
    return os.path.abspath(found)


class Machine:
    """Its own home, workspace and declarations file. Machines in one folder share a store."""

    def __init__(self, folder: Path, name: str) -> None:
        self.root = folder / name
        self.ws = self.root / "project"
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
            "LEFTOFF_STORE": str(folder / "store"),
            "LEFTOFF_TASK": str(uuid.uuid4()),
            "OZ_SNAPSHOT_DECLARATIONS_FILE": str(self.declarations),
        }
        if key := os.environ.get("LEFTOFF_KEY"):
            self.env["LEFTOFF_KEY"] = key

    def call(self, *argv: str | Path, stdin: bytes = b"") -> bytes:
        done = subprocess.run(
            argv, cwd=self.ws, env=self.env, input=stdin, capture_output=True, check=False
        )
        if done.returncode:
            sys.exit(f"{argv} exited {done.returncode}: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def sh(self, script: str) -> bytes:
        return self.call("bash", "-euc", script)

    def leftoff(self, *args: str) -> bytes:
        return self.call(program(), *args)
