"""Hands a coding agent's workspace to another machine, and takes it back to any moment.

>>> import leftoff
>>> leftoff.Workspace("/work/app", task="fix-login").snapshot()
"""

from . import types
from ._commands import Workspace
from ._errors import Error, Incomplete
from ._process import program_path

__all__ = ["Error", "Incomplete", "Workspace", "program_path", "types"]
