#!/usr/bin/env python3
"""Time leftoff beside the fastest plain git that does the same work.

usage: compare.py REPO [SCENARIO...]

REPO is any git repository; it is cloned, never changed. linux-corpus.sh makes a large one.
Each figure is the median wall time of whole processes, contenders interleaved, page cache warm.
`floor` is the program in scripts/bench/floor, which makes only the system calls that the work needs.
`checkpoint` times jj too, if it is on PATH. `turn-claude` needs the clients that
scripts/clients/run.sh installs, or their npm prefix in $CLIENTS.
"""

from __future__ import annotations

import json
import os
import random
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from machine import ROOT, Laps, Machine, Session, chosen, expect, program, row, scratch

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
(unset -f git; unset "${!GIT_@}"; eval "$AGENT")
refresh; git diff-index --cached --no-renames --raw -p $before > ../diff"""
)
TUNED_MARK = TUNED + "refresh; git write-tree > ../mark"
TUNED_REWIND = TUNED + "refresh; git read-tree -m -u $(git write-tree) $(cat ../mark)"

# The git commands of one snapshot of OpenCode 1.19.5, without its own work between them.
OPENCODE = r"""snapshots=$PWD/../opencode
own() { git --git-dir "$snapshots" --work-tree . "$@"; }
if ! test -d "$snapshots"; then
  own init -q
  own config feature.manyFiles true
  own config index.threads true
  echo "$PWD/.git/objects" > "$snapshots/objects/info/alternates"
  cp .git/index "$snapshots"
fi
git rev-parse --git-path info/exclude
own diff-files --name-only -z -- . > ../edited &
own ls-files --full-name --others --exclude-standard -z -- . > ../new
wait $!
cat ../edited ../new | git check-ignore --no-index --stdin -z || true
git rev-parse --git-path info/exclude
sed -z 's/^/:(top,literal)/' ../edited ../new |
  own add --all --sparse --pathspec-from-file=- --pathspec-file-nul
own write-tree > ../opencode.mark"""

RESET = "git reset -q --hard $START; git clean -qfd; sync"
CHANGES = "git ls-files -z --modified --others --exclude-standard | sort -z | xargs -0 -r sha1sum"

SCAN, LIST, KEEP = ("scan", "../../tracked"), ("list", "../../tracked"), ("keep", "../../changed")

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
    laps = Laps()
    for number in range(rounds + 1):
        before_round()
        for name in random.Random(number).sample(list(contenders), len(contenders)):
            before_each()
            with laps(name):
                contenders[name]()
    return {name: laps.medians()[name] for name in contenders}


class Bench:
    def __init__(self, folder: Path, repo: Path) -> None:
        self.folder, self.repo = folder, repo
        self.source = self.clone("source")
        self.texts = self.source.texts()
        self.source.sh("git ls-files -z > ../../tracked")
        build = ["cargo", "build", "--quiet", "--release", "--package", "leftoff-floor"]
        subprocess.run([*build, "--target-dir", ROOT / "target/floor"], cwd=ROOT, check=True)

    def floor(self, machine: Machine, *steps: str) -> Action:
        return lambda: machine.call(ROOT / "target/floor/release/floor", *steps)

    def clone(self, name: str) -> Machine:
        machine = Machine(self.folder, name).clone(self.repo)
        machine.env["START"] = machine.sh("git rev-parse HEAD").decode().strip()
        return machine

    @cached_property
    def target(self) -> Machine:
        return self.clone("target")

    def start_afresh(self) -> None:
        self.source.env["LEFTOFF_TASK"] = str(uuid.uuid4())
        self.source.sh(RESET + "; sleep 1; git status -s; rm -rf ../tuned")

    def restore_target(self) -> None:
        self.target.leftoff("restore", "--task", self.source.env["LEFTOFF_TASK"])

    def check_handoff(self) -> None:
        self.target.sh(RESET)
        self.restore_target()
        expect(self.source.sh(CHANGES) == self.target.sh(CHANGES), "the restored files differ")

    def edit(self, modified: int, new: int, binary_bytes: int = 0, *others: Machine) -> None:
        """Change the same files on every call, to content that no contender has seen."""
        mark, binary = uuid.uuid4().hex.encode(), os.urandom(binary_bytes)
        pick = random.Random(1)
        edited = pick.sample(self.texts, min(modified, len(self.texts)))
        models = pick.choices(self.texts, k=new)
        made = [model.with_name(f"new_{number}.txt") for number, model in enumerate(models)]
        for ws in [machine.ws for machine in (self.source, *others)]:
            for path in edited:
                with (ws / path).open("ab") as file:
                    file.write(mark + b"\n")
            for path, model in zip(made, models, strict=True):
                (ws / path).write_bytes(mark + (ws / model).read_bytes()[:20_000])
            if binary:
                (ws / "model.dat").write_bytes(binary)
        changed = sorted(map(os.fsencode, edited + made)) + [b"model.dat"] * bool(binary)
        (self.folder / "changed").write_bytes(b"".join(path + b"\0" for path in changed))
        os.sync()

    def handoff(
        self, modified: int, new: int, binary_bytes: int = 0, scan: tuple[str, ...] = SCAN
    ) -> Times:
        contenders: dict[str, Action] = {
            "git": lambda: self.source.sh(TUNED_HANDOFF),
            "leftoff": lambda: self.source.leftoff("snapshot"),
            "floor": self.floor(self.source, *scan, *(KEEP if modified else ())),
        }
        times = race(contenders, lambda: self.edit(modified, new, binary_bytes))
        self.check_handoff()
        return times

    def checkpoint(self) -> Times:
        """Saving 20 edited and 30 new files on this machine, with no watcher."""
        source = self.source
        start = source.json("checkpoint")["id"]
        contenders: dict[str, Action] = {
            "git": lambda: source.sh(TUNED_MARK),
            "leftoff": lambda: source.leftoff("checkpoint"),
            "opencode": lambda: source.sh(OPENCODE),
        }
        # jj writes to the repository, so it has a clone of its own with the same edits.
        jj = [self.clone("jj")] if shutil.which("jj") else []
        if jj:
            jj[0].sh("jj git init --colocate")
            contenders["jj"] = lambda: jj[0].call("jj", "util", "snapshot")
        times = race(contenders, lambda: self.edit(20, 30, 0, *jj))

        saved = source.json("timeline", "--limit", "1")[0]["id"]
        expect(source.leftoff("diff", start, saved).count(b"\n+++ ") == 50, "leftoff missed files")
        expect(not source.leftoff("diff", saved), "leftoff missed the last edit")
        source.sh("cmp ../mark ../opencode.mark")
        for machine in jj:
            names = machine.sh("jj diff --ignore-working-copy --name-only").splitlines()
            expect(len(names) == 50, "jj missed files")
        return times

    def watched_handoff(self) -> Times:
        with subprocess.Popen(
            [program(), "watch"], cwd=self.source.ws, env=self.source.env
        ) as watch:
            try:
                time.sleep(2)
                return self.handoff(20, 30, scan=())
            finally:
                watch.terminate()

    def agent_command(self, then: str = "") -> str:
        """A shell command that edits 20 files. Git's side finds it in $AGENT."""
        edited = random.Random(2).sample(self.texts, 20)
        (self.source.root / "edits").write_bytes(b"\0".join(map(os.fsencode, edited)))
        self.source.env["AGENT"] = "echo $$ | xargs -0 -a ../edits tee -a > /dev/null" + then
        return self.source.env["AGENT"]

    def check_record(self, run: str | None = None) -> None:
        record = self.source.json("show", run or self.source.json("log")[0]["id"])
        expect(len(record["changed_files"]) == 20, "the record is wrong")

    def turn(self, then: str = "") -> Times:
        """A hooked turn with one shell command, and then its parts. Both sides run the command."""
        source, command = self.source, self.agent_command(then)
        session, laps = Session(source), Laps()
        contenders: dict[str, Action] = {
            "git": lambda: source.sh(TUNED_RECORD),
            "leftoff": lambda: session.turn(command, laps),
        }
        session.send("SessionStart")
        times = race(contenders, before_each=lambda: time.sleep(2))
        self.check_record()
        session.send("SessionEnd")
        time.sleep(2)
        return times | laps.medians()

    def turn_of_claude(self) -> Times:
        """How much longer the parts of a real client's turn take with hooks than without."""
        source, command = self.source, self.agent_command()
        clients = Path(os.environ.get("CLIENTS", ROOT / "target/clients")).resolve()
        expect(clients.is_dir(), "no clients: run scripts/clients/run.sh, or set CLIENTS")
        offline = ["unshare", "-rn", "sh", "-c", 'PATH=$PATH:/sbin ip link set lo up && "$@"', "sh"]
        timer = ["node", str(ROOT / "scripts/clients/turns.mjs"), str(clients), command]
        bare = json.loads(source.call(*offline, *timer))
        source.leftoff("install", "claude", "--user")
        hooked = json.loads(source.call(*offline, *timer))
        source.leftoff("uninstall", "claude", "--user")
        self.check_record()
        times = race({"git": lambda: source.sh(TUNED_RECORD)})
        waits = {part: hooked[part] - bare[part] for part in bare}
        return times | {"leftoff": sum(waits.values())} | waits | {"unhooked": sum(bare.values())}

    def rewind(self) -> Times:
        """Saving the present, and taking back 50 files."""
        source = self.source
        source.sh(TUNED_MARK)
        mark = source.json("checkpoint")["id"]

        def spoil() -> None:
            expect(not source.sh(CHANGES), "the files were not taken back")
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
            "floor": self.floor(source, *(LIST if first else SCAN), "run", agent, *SCAN),
        }
        times = race(contenders, lambda: source.sh(forget))
        self.check_record(run)
        return times

    def restore(self) -> Times:
        self.edit(2000, 5000)
        self.source.sh(TUNED_HANDOFF)
        self.source.leftoff("snapshot")
        target, patch = self.target, self.source.root / "tuned.patch"
        target.env["FROM"] = str(self.source.ws)
        contenders: dict[str, Action] = {
            "git": lambda: target.call("git", "apply", "--whitespace=nowarn", patch),
            "leftoff": self.restore_target,
            "floor": self.floor(target, *SCAN, "put", "../../changed"),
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
        expect(source.declarations.read_text().count('"file"') > 200, "edits were not declared")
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
    "checkpoint": Bench.checkpoint,
    "rewind": Bench.rewind,
    # Last, since they leave a watcher that would speed up the others.
    "turn": Bench.turn,
    "turn-commit": lambda bench: bench.turn("; git add -A; git commit -qm more"),
    "turn-claude": Bench.turn_of_claude,
}


def main() -> None:
    expect(sys.argv[1:], str(__doc__))
    names = chosen(sys.argv[2:], SCENARIOS, __doc__)
    with scratch() as folder:
        bench = Bench(folder, Path(sys.argv[1]).resolve())
        for name in names:
            bench.start_afresh()
            times = SCENARIOS[name](bench)
            print(f"{name:20} {times['git'] / times['leftoff']:5.2f}x  {row(times)}", flush=True)


if __name__ == "__main__":
    main()
