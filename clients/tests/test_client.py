"""The installed Python client, with the program that came in its wheel."""

from __future__ import annotations

import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from threading import Event

import leftoff
from leftoff.types import RunEvent


class Machines(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.root, ignore_errors=True)
        self.source, self.target = self.machine("source"), self.machine("target")
        self.file = Path(self.source.path, "a.txt")
        self.file.write_text("one\n")
        script = (
            "git init -q; git add .; git -c user.name=D -c user.email=d@example.com commit -qm 1"
        )
        subprocess.run(["sh", "-ec", script], cwd=self.source.path, check=True)

    def machine(self, name: str) -> leftoff.Workspace:
        project = self.root / name / "my project"
        project.mkdir(parents=True)
        env: dict[str, str | None] = dict.fromkeys(set(os.environ) - {"PATH"})
        env["HOME"] = str(project.parent)
        return leftoff.Workspace(project, task="job", store=str(self.root / "store"), env=env)

    def test_every_command_has_a_method(self) -> None:
        program = Path(sys.executable).with_name("leftoff")
        self.assertTrue(program.samefile(leftoff.program_path()))
        text = subprocess.check_output([sys.executable, "-m", "leftoff", "--help"], text=True)
        commands = set(re.findall(r"^  ([a-z-]+)", text.split("Options:")[0], re.MULTILINE))
        self.assertIn("snapshot", commands)
        methods = {name.split("_")[0] for name in dir(leftoff.Workspace)}
        self.assertEqual({name.split("-")[0] for name in commands} - methods, set())

    def test_work_is_handed_off(self) -> None:
        self.file.write_text("two\n")
        self.assertFalse(self.source.status()["behind"])
        self.source.snapshot(dry_run=True)
        self.assertEqual(self.source.tasks(), [])
        manifest = self.source.snapshot()
        assert manifest is not None
        self.assertTrue(self.target.restore(dry_run=True)["dry_run"])
        self.assertEqual(self.target.restore()["snapshot"], manifest["id"])
        self.assertEqual(Path(self.target.path, "a.txt").read_text(), "two\n")
        self.assertEqual([listed["id"] for listed in self.target.list()], [manifest["id"]])
        self.assertEqual(self.target.list(task="other"), [])

    def test_values_stay_values(self) -> None:
        label = "--json 'quoted' é"
        taken = self.source.checkpoint(message=label)
        self.assertEqual(self.source.timeline(limit=1)[0]["label"], label)
        self.source.begin("-n", title="-x")
        self.file.write_text("two\n")
        Path(self.source.path, "-b").write_text("new\n")
        self.assertEqual(self.source.end("-n", exit_code=-1)["changed_files"], ["-b", "a.txt"])
        self.source.rewind(taken["id"], ["-b"])
        self.assertEqual(sorted(os.listdir(self.source.path)), [".git", "a.txt"])
        self.assertIn("+two", self.source.diff(taken["id"], paths=self.file)["diff"])
        with self.assertRaises(leftoff.Error) as raised:
            self.source.rewind("--dry-run")
        self.assertEqual(raised.exception.kind, "usage")
        self.assertNotEqual(self.source.key_new(), self.source.key_new())
        self.assertIn("complete", self.source.completions("bash"))

    def test_errors_have_kinds(self) -> None:
        with self.assertRaises(leftoff.Error) as raised:
            self.target.restore()
        self.assertEqual((raised.exception.kind, raised.exception.exit_code), ("no_snapshot", 1))
        self.source.snapshot()
        self.target.restore()
        self.file.write_text("theirs\n")
        Path(self.target.path, "a.txt").write_text("mine\n")
        self.source.snapshot()
        with self.assertRaises(leftoff.Error) as raised:
            self.target.restore()
        error = pickle.loads(pickle.dumps(raised.exception))
        self.assertEqual(error.kind, "conflict")
        self.assertEqual([Path(it["path"]).name for it in error.conflicts], ["a.txt"])

    def test_what_is_done_in_part_raises_with_its_result(self) -> None:
        note = self.root / "source/note"
        note.write_text("outside\n")
        self.source.declare(note)
        self.source.snapshot()
        with self.assertRaises(leftoff.Incomplete) as raised:
            self.target.restore()
        self.assertEqual(raised.exception.exit_code, 3)
        self.assertEqual(len(raised.exception.result["outside"]), 1)

    def test_a_run_tells_its_events_and_can_be_stopped(self) -> None:
        stop, events = Event(), []

        def note(event: RunEvent) -> None:
            events.append(event["event"])
            if event["event"] == "stored" and event["complete"]:
                stop.set()

        agent = ["sh", "-c", "echo two >> a.txt; exec sleep 300"]
        result = self.source.run(agent, checkpoint_interval="100ms", on_event=note, stop=stop)
        self.assertEqual((result["exit_code"], result["handoff"]["status"]), (143, "complete"))
        self.assertEqual(set(events), {"checkpoint", "stored"})
        self.assertEqual(self.source.run(["sh", "-c", "exit 7"])["exit_code"], 7)
        with self.assertRaises(leftoff.Error) as raised:
            self.source.run("./nothing")
        self.assertEqual(raised.exception.kind, "not_started")


def mistakes(workspace: leftoff.Workspace) -> None:
    """Never called. The type checker fails if it finds nothing to ignore."""
    workspace.restore(dry_run="yes")  # type: ignore
    workspace.restore()["nothing"]  # type: ignore
    workspace.end("job", status="nonsense")  # type: ignore
    workspace.download()  # type: ignore


if __name__ == "__main__":
    unittest.main()
