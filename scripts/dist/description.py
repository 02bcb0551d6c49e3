"""What the program says of its commands and their output, in the form that both clients need."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

# These share their caller's terminal, and go on until the agent ends or they are stopped.
ATTACHED = {"resume", "run", "watch"}
# The clients give these options themselves.
RESERVED = {"json", "verbose", "result-file", "events-file"}


@dataclass
class Argument:
    name: str
    help: str
    place: str
    value: str
    choices: list[str]
    required: bool
    repeats: bool


@dataclass
class Output:
    """What a command gives back, with `option` or else as a rule."""

    option: Argument | None
    # One of json, text, result (a run's result file) and exit (an exit code).
    how: str
    schema: Schema


@dataclass
class Command:
    name: str
    help: str
    arguments: list[Argument]
    # The rule comes last.
    outputs: list[Output]

    @property
    def how(self) -> str:
        return self.outputs[-1].how

    def placed(self, *places: str) -> list[Argument]:
        return [argument for argument in self.arguments if argument.place in places]


@dataclass
class Description:
    version: str
    options: list[Argument]
    commands: list[Command]
    types: dict[str, Schema]

    @staticmethod
    def of(program: Path) -> Description:
        schema, grammar = (
            json.loads(subprocess.check_output([program, "schema", *options]))
            for options in ([], ["--commands"])
        )
        options = _arguments(grammar["global"])
        commands = [_command(command, schema["properties"]) for command in grammar["commands"]]
        types = {name: _plain(it, schema["$defs"]) for name, it in schema["$defs"].items()}
        return Description(grammar["version"], options, commands, types)


def _arguments(listed: list[dict[str, Any]]) -> list[Argument]:
    return [Argument(**argument) for argument in listed if argument["name"] not in RESERVED]


def _command(syntax: dict[str, Any], printed: dict[str, Schema]) -> Command:
    name, arguments = syntax["name"], _arguments(syntax["arguments"])
    if name in ATTACHED and name in printed:
        # Its JSON is what it prints in place of starting anything.
        printed = {**printed, f"{name} --print": printed[name]}
    outputs = [
        Output(argument, "json", printed[f"{name} --{argument.name}"])
        for argument in arguments
        if f"{name} --{argument.name}" in printed
    ]
    if any(argument["name"] == "result-file" for argument in syntax["arguments"]):
        outputs.append(Output(None, "result", printed["run --result-file"]))
    elif name in ATTACHED:
        outputs.append(Output(None, "exit", {"type": "integer"}))
    elif name in printed:
        outputs.append(Output(None, "json", printed[name]))
    else:
        outputs.append(Output(None, "text", {"type": "string"}))
    return Command(name, syntax["help"], arguments, outputs)


def choices_of(schema: Schema) -> list[Schema]:
    """The members of a union, or nothing."""
    if isinstance(schema.get("type"), list):
        return [{**schema, "type": kind} for kind in schema["type"]]
    if "enum" in schema:
        return [{"const": value} for value in schema["enum"]]
    return [*schema.get("oneOf", []), *schema.get("anyOf", [])]


def _plain(schema: Schema, types: dict[str, Schema]) -> Schema:
    """Gives the fields that stand beside a union or a reference to each of its members."""
    if "properties" in schema and "$ref" in schema:
        target = types[schema["$ref"].rpartition("/")[2]]
        return _plain(_joined(schema, target), types)
    members = [*schema.get("oneOf", []), *schema.get("anyOf", [])]
    if not members:
        return schema
    members = [_joined(schema, it) if "properties" in schema else it for it in members]
    about = schema.get("description", "")
    return {"description": about, "anyOf": [_plain(member, types) for member in members]}


def _joined(outer: Schema, inner: Schema) -> Schema:
    return {
        **inner,
        "type": "object",
        "properties": {**outer["properties"], **inner.get("properties", {})},
        "required": outer.get("required", []) + inner.get("required", []),
    }


def words_of(name: str) -> list[str]:
    return name.replace("-", " ").replace("_", " ").split()


def capitalised(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in words_of(name))
