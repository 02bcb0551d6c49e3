"""Starts the program and reads its answer."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from threading import Event
from typing import Any, Literal, Union

from ._errors import Error, Incomplete
from .types import RunEvent

Path = Union[str, "os.PathLike[str]"]
Value = Union[None, bool, int, Path, Sequence[Union[int, Path]]]

POLL_SECONDS = 0.1
USAGE = 2
log = logging.getLogger("leftoff")


@cache
def program_path() -> str:
    """The leftoff program that came with this package."""
    installed = distribution("leftoff")
    # `pip install --target` does not put it where its record says.
    listed = [str(file) for file in installed.files or [] if file.name == "leftoff"]
    for name in ["bin/leftoff", *listed]:
        path = os.path.normpath(str(installed.locate_file(name)))
        if os.path.isfile(path):
            return path
    raise Error("the leftoff program is gone; install this package again", "not_found")


def _words(value: Value) -> list[str]:
    if value is None:
        return []
    if isinstance(value, (str, os.PathLike)):
        return [os.fspath(value)]
    return [str(value)] if isinstance(value, int) else [word for it in value for word in _words(it)]


@dataclass
class Call:
    name: str
    options: Mapping[str, Value]
    positionals: Sequence[Value]
    # What goes after `--`, if the command has such an argument.
    last: Sequence[Value] | None = None

    def words(self, usual: Mapping[str, Value]) -> list[str]:
        """No value is ever taken for an option."""
        given = {name: value for name, value in self.options.items() if value is not None}
        words = self.name.split()
        for name, value in {**usual, **given}.items():
            if isinstance(value, bool):
                words += [f"--{name}"] * value
            else:
                words += [f"--{name}={word}" for word in _words(value)]
        before = [word for value in self.positionals for word in _words(value)]
        after = [word for value in self.last or [] for word in _words(value)]
        if self.last is None:
            before, after = [], before
        for word in before:
            if word.startswith("-"):
                raise Error(f"{word!r} would be taken for an option", "usage", USAGE)
        return [*words, *before, *(["--", *after] if after else [])]


class Client:
    def __init__(
        self,
        path: Path,
        options: Mapping[str, Value],
        env: Mapping[str, str | None] | None,
        program: Path | None,
    ) -> None:
        self.path = os.path.abspath(path)
        self._options, self._env, self._program = options, dict(env or {}), program

    def _call(
        self,
        how: Literal["json", "text", "exit", "result"],
        call: Call,
        input: str | None = None,
        stop: Event | None = None,
        on_event: Callable[[RunEvent], None] | None = None,
    ) -> Any:
        if how == "result":
            return self._run(call, stop, on_event)
        if how == "exit":
            return self._attach(call, {}, stop, lambda: None)
        pipe = subprocess.PIPE
        with self._start(call, {"json": True}, stdin=pipe, stdout=pipe, stderr=pipe) as process:
            try:
                printed, said = process.communicate((input or "").encode())
            finally:
                process.terminate()
        return _answer(how, process.returncode, printed.decode(), said.decode(errors="replace"))

    def _start(
        self, call: Call, own: Mapping[str, Value], **streams: Any
    ) -> subprocess.Popen[bytes]:
        words = [
            self._program or program_path(),
            "-C",
            self.path,
            *call.words({**self._options, **own}),
        ]
        env = {name: it for name, it in {**os.environ, **self._env}.items() if it is not None}
        return subprocess.Popen(words, env=env, **streams)

    def _attach(
        self, call: Call, own: Mapping[str, Value], stop: Event | None, look: Callable[[], None]
    ) -> int:
        """Lets the command share this process's streams, and gives its exit code."""
        process = self._start(call, own)
        try:
            while process.poll() is None and not (stop and stop.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
                look()
        finally:
            # It then stops the agent, and hands the work off within its grace period.
            process.terminate()
            process.wait()
        look()
        return process.returncode

    def _run(
        self, call: Call, stop: Event | None, on_event: Callable[[RunEvent], None] | None
    ) -> Any:
        with tempfile.TemporaryDirectory(prefix="leftoff-") as folder:
            result, events = os.path.join(folder, "result"), os.path.join(folder, "events")
            with open(events, "ab+") as lines:

                def look() -> None:
                    while (line := lines.readline()).endswith(b"\n"):
                        if on_event:
                            on_event(json.loads(line))
                    lines.seek(-len(line), os.SEEK_CUR)

                code = self._attach(
                    call, {"result-file": result, "events-file": events}, stop, look
                )
            if not os.path.exists(result):
                raise _unexplained(code, "")
            with open(result, "rb") as file:
                value = json.load(file)
        if "run" in value:
            return value
        if value["exit_code"] is None:
            # leftoff could not set itself up, and ran the agent bare.
            return {**value, "exit_code": code}
        raise Error(value["error"], value["kind"], code)


def _answer(how: str, code: int, printed: str, said: str) -> Any:
    if code == 0:
        for line in said.splitlines():
            log.warning("%s", line)
        return json.loads(printed) if how == "json" else printed
    try:
        value = json.loads(printed)
    except ValueError:
        raise _unexplained(code, said) from None
    if isinstance(value, dict) and {"kind", "error", "hint"} <= value.keys():
        raise Error(value["error"], value["kind"], code, value["hint"], value["conflicts"])
    raise Incomplete(said.strip() or f"leftoff exited with {code}; see `result`", code, value)


def _unexplained(code: int, said: str) -> Error:
    message = said.strip() or f"leftoff exited with {code}"
    if code < 0 or code > 128:
        return Error(message, "interrupted", code)
    return Error(message, "usage" if code == USAGE else "other", code)
