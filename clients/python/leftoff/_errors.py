"""What a command raises when it does not exit with 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .types import Conflict, FailureKind


class Error(Exception):
    """A command failed. `kind` is stable, and the message and `hint` are for people."""

    def __init__(
        self,
        message: str,
        kind: FailureKind = "other",
        exit_code: int = 1,
        hint: str | None = None,
        conflicts: Sequence[Conflict] = (),
    ) -> None:
        super().__init__(message)
        self.kind: FailureKind = kind
        self.exit_code = exit_code
        self.hint = hint
        self.conflicts = list(conflicts)


class Incomplete(Error):
    """A command was done in part, or found damage. `result` is what it would have given back."""

    def __init__(self, message: str, exit_code: int = 3, result: Any = None) -> None:
        super().__init__(message, "other", exit_code)
        self.result = result
