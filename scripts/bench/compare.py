#!/usr/bin/env python3
"""Time leftoff beside the fastest plain git that does the same work, and jj if it is on PATH.

usage: compare.py REPO [SCENARIO...]

REPO is any git repository; it is cloned, never changed. linux-corpus.sh makes a large one.
Each figure is the median wall time of whole processes, contenders interleaved, page cache warm.
"""

from __future__ import annotations

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from machine import Machine, program

ROUNDS = 5

# A private index with the untracked cache, objects borrowed from the repository, and only changed
# paths read again.
TUNED = """export GIT_INDEX_FILE=$PWD/../tuned/index GIT_OBJECT_DIRECTORY=$PWD/../tuned/objects
export GIT_ALTERNATE_OBJECT_DIRECTORIES=$PWD/.git/objects
git() {
  command git -c feature.manyFiles=true -c status.showUntrackedFiles=all \
    -c core.compression=1 -c core.looseCompression=0 "$@"
}
test -f $GIT_INDEX_FILE || { mkdir -p $GIT_OBJECT_DIRECTORY; cp -p .git/index $GIT_INDEX_FILE; }
refresh() {
  git status --porcelain -z --no-renames | sed -zn 's/^.[^ ] //p' > ../changed
  test ! -s ../changed || git update-index --add --remove -z --stdin < ../changed
}
"""
TUNED_HANDOFF = TUNED + "refresh; git diff-index --cached --binary HEAD > ../tuned.patch"
TUNED_RECORD = (
    TUNED
    + """refresh; before=$(git write-tree)
eval "$AGENT"
refresh; git diff-index --cached --no-renames --raw -p $before > ../diff"""
)
TUNED_MARK = TUNED + "refresh; git write-tree > ../mark"
TUNED_REWIND = TUNED + "refresh; git read-tree -m -u $(git write-tree) $(cat ../mark)"
RESET = "git reset -q --hard; git clean -qfd; sync"
CHANGES = "git ls-files -z --modified --others --exclude-standard | sort -z | xargs -0 -r sha1sum"

Action = Callable[[], object]
Times = dict[str, float]


def nothing() -> None:
    pass


def race(
    contenders: dict[str, Action],
    before_round: Action = nothing,
    before_each: Action = nothing,
    rounds: int = ROUNDS,
) -> Times:
    """Medians in milliseconds, after one round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds + 1):
        before_round()
        for name in random.Random(number).sample(list(times), len(times)):
            before_each()
            start = time.perf_counter()
            contenders[name]()
            times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(taken[1:]) for name, taken in times.items()}


class Bench:
    def __init__(self, folder: Path, repo: Path) -> None:
        def clone(name: str) -> Machine:
            machine = Machine(folder, name)
            machine.call("git", "clone", "-q", repo, ".")
            machine.sh("sleep 1; git status -s; sync")
            return machine

        self.source, self.target = clone("source"), clone("target")
        names = self.source.call("git", "grep", "-Ilz", "").split(b"\0")[:-1]
        self.texts = [Path(os.fsdecode(name)) for name in names if b".git" not in name]
        # jj writes to the repository, so it has a clone of its own with the same edits.
        self.jj = clone("jj") if shutil.which("jj") else None
        if self.jj:
            self.jj.sh("jj git init --colocate; jj config set --repo snapshot.max-new-file-size 0")

    def start_afresh(self) -> None:
        self.source.env["LEFTOFF_TASK"] = self.target.env["LEFTOFF_TASK"] = str(uuid.uuid4())
        self.source.sh(RESET + "; sleep 1; git status -s; rm -rf ../tuned")
        if self.jj:
            self.jj.sh("jj restore")

    def check_handoff(self) -> None:
        """A time counts only if what was stored restores."""
        self.target.sh(RESET)
        self.target.leftoff("restore")
        if self.source.sh(CHANGES) != self.target.sh(CHANGES):
            sys.exit("the restored files differ")

    def edit(self, modified: int, new: int, binary_bytes: int = 0) -> None:
        """Change the same files on every call, to content that no contender has seen."""
        mark, binary = uuid.uuid4().hex.encode(), os.urandom(binary_bytes)
        for ws in [machine.ws for machine in (self.source, self.jj) if machine]:
            pick = random.Random(1)
            for path in pick.sample(self.texts, min(modified, len(self.texts))):
                with (ws / path).open("ab") as file:
                    file.write(mark + b"\n")
            for number, model in enumerate(pick.choices(self.texts, k=new)):
                content = mark + (ws / model).read_bytes()[:20_000]
                (ws / model).with_name(f"new_{number}.txt").write_bytes(content)
            if binary:
                (ws / "model.dat").write_bytes(binary)
        os.sync()

    def handoff(self, modified: int, new: int, binary_bytes: int = 0) -> Times:
        contenders: dict[str, Action] = {
            "git": lambda: self.source.sh(TUNED_HANDOFF),
            "leftoff": lambda: self.source.leftoff("snapshot"),
        }
        if jj := self.jj:
            contenders["jj"] = lambda: jj.call("jj", "util", "snapshot")
        times = race(contenders, lambda: self.edit(modified, new, binary_bytes))
        self.check_handoff()
        return times

    def watched_handoff(self) -> Times:
        with subprocess.Popen(
            [program(), "watch"], cwd=self.source.ws, env=self.source.env
        ) as watch:
            try:
                time.sleep(2)
                return self.handoff(20, 30)
            finally:
                watch.terminate()

    def agent_command(self) -> str:
        """A shell command that edits 20 files. Git's side finds it in $AGENT."""
        edited = random.Random(2).sample(self.texts, 20)
        (self.source.root / "edits").write_bytes(b"\0".join(map(os.fsencode, edited)))
        self.source.env["AGENT"] = "echo $$ | xargs -0 -a ../edits tee -a > /dev/null"
        return self.source.env["AGENT"]

    def check_record(self, run: str) -> None:
        if len(json.loads(self.source.leftoff("show", run, "--json"))["changed_files"]) != 20:
            sys.exit("the record is wrong")

    def turn(self) -> Times:
        """How long a hooked agent waits in a turn with one shell command."""
        source, command = self.source, self.agent_command()
        call = {"tool_name": "Bash", "tool_input": {"command": command}}

        def send(event: str, **fields: object) -> None:
            payload = {"hook_event_name": event, "session_id": "turns", "cwd": str(source.ws)}
            source.call(program(), "hook", "claude", stdin=json.dumps(payload | fields).encode())

        def with_leftoff() -> None:
            send("UserPromptSubmit", prompt="go")
            send("PreToolUse", **call)
            source.sh(command)
            send("PostToolUse", **call)
            send("Stop")

        contenders: dict[str, Action] = {
            "git": lambda: source.sh(TUNED_RECORD),
            "leftoff": with_leftoff,
        }
        send("SessionStart")
        times = race(contenders, before_each=lambda: time.sleep(2))
        self.check_record(json.loads(source.leftoff("log", "--json"))[0]["id"])
        send("SessionEnd")
        time.sleep(2)
        return times

    def rewind(self) -> Times:
        """Saving the present, and taking back 50 files."""
        source = self.source
        source.sh(TUNED_MARK)
        mark = json.loads(source.leftoff("checkpoint", "--json"))["id"]

        def spoil() -> None:
            if source.sh(CHANGES):
                sys.exit("the files were not taken back")
            self.edit(20, 30)

        contenders: dict[str, Action] = {
            "git": lambda: source.sh(TUNED_REWIND),
            "leftoff": lambda: source.leftoff("rewind", mark),
        }
        return race(contenders, before_each=spoil)

    def record(self, first: bool) -> Times:
        """A whole run that edits 20 files: the capture before, the capture after and the diff."""
        source, agent, run = self.source, self.agent_command(), ""

        def with_leftoff() -> None:
            nonlocal run
            run = uuid.uuid4().hex
            source.leftoff("run", "--no-snapshot", "--run", run, "--", "sh", "-c", agent)

        forget = "rm -rf ../tuned ~/.local; sync" if first else "true"
        contenders: dict[str, Action] = {
            "git": lambda: source.sh(TUNED_RECORD),
            "leftoff": with_leftoff,
        }
        times = race(contenders, lambda: source.sh(forget))
        self.check_record(run)
        return times

    def restore(self) -> Times:
        self.edit(2000, 5000)
        self.source.sh(TUNED_HANDOFF)
        self.source.leftoff("snapshot")
        target, patch = self.target, self.source.root / "tuned.patch"
        contenders: dict[str, Action] = {
            "git": lambda: target.call("git", "apply", "--whitespace=nowarn", patch),
            "leftoff": lambda: target.leftoff("restore"),
        }
        times = race(contenders, before_each=lambda: target.sh(RESET))
        self.check_handoff()
        return times

    def hook(self) -> Times:
        """Here the `git` column is `cat`: the cost of starting any process."""
        source, leftoff = self.source, program()

        def payload() -> bytes:
            written = {"file_path": f"{source.root}/{uuid.uuid4().hex}", "content": "x"}
            event = {"hook_event_name": "PostToolUse", "session_id": "s", "cwd": str(source.ws)}
            return json.dumps({**event, "tool_name": "Write", "tool_input": written}).encode()

        contenders: dict[str, Action] = {
            "git": lambda: source.call("/bin/cat", stdin=payload()),
            "leftoff": lambda: source.call(leftoff, "hook", "claude", stdin=payload()),
        }
        times = race(contenders, rounds=200)
        if source.declarations.read_text().count('"file"') <= 200:
            sys.exit("the edits were not declared")
        return times


SCENARIOS: dict[str, Callable[[Bench], Times]] = {
    "snapshot-clean": lambda bench: bench.handoff(0, 0),
    "snapshot-typical": lambda bench: bench.handoff(20, 30),
    "snapshot-watched": Bench.watched_handoff,
    "snapshot-heavy": lambda bench: bench.handoff(2000, 5000),
    "snapshot-large-file": lambda bench: bench.handoff(20, 30, 200_000_000),
    "record-first": lambda bench: bench.record(first=True),
    "record-again": lambda bench: bench.record(first=False),
    "restore-heavy": Bench.restore,
    "hook": Bench.hook,
    "rewind": Bench.rewind,
    # Last, since it leaves a watcher that would speed up the others.
    "turn": Bench.turn,
}


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= SCENARIOS.keys():
        sys.exit(f"{__doc__}\nScenarios: {', '.join(SCENARIOS)}")
    with tempfile.TemporaryDirectory(prefix="leftoff-bench-") as folder:
        bench = Bench(Path(folder).resolve(), Path(sys.argv[1]).resolve())
        for name in sys.argv[2:] or SCENARIOS:
            bench.start_afresh()
            times = SCENARIOS[name](bench)
            row = "  ".join(f"{who} {ms:8.1f} ms" for who, ms in times.items())
            print(f"{name:20} {times['git'] / times['leftoff']:5.2f}x  {row}", flush=True)


if __name__ == "__main__":
    main()
