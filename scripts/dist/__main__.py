"""Packs PROGRAM with its clients into OUT, by way of the folder WORK. scripts/dist.sh calls this."""

import sys
from pathlib import Path

import packages
from description import Description

program, work, out = (Path(argument).resolve() for argument in sys.argv[1:])
if not program.is_file():
    sys.exit(f"dist.sh: there is no program at {program}; check LEFTOFF_PROGRAM")
description = Description.of(program)
print(packages.wheel(program, description, out))
print(packages.npm_program(program, description, work / "program", out))
print(packages.npm_client(description, work / "client", out))
