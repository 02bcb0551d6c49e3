"""Writes the generated modules of the Python client."""

from __future__ import annotations

import json
import keyword
import textwrap

from description import (
    Argument,
    Command,
    Description,
    Output,
    Schema,
    capitalised,
    choices_of,
    words_of,
)

SCALARS = {"null": "None", "boolean": "bool", "integer": "int", "number": "float", "string": "str"}
VALUES = {"switch": "bool", "integer": "int", "path": "Path", "text": "str"}
CONTROLS = {
    "json": {},
    "text": {"input": "str"},
    "exit": {"stop": "Event"},
    "result": {"stop": "Event", "on_event": "Callable[[types.RunEvent], None]"},
}

TYPES = '''"""What the commands give back. Generated from `leftoff schema`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from typing_extensions import NotRequired, TypeAlias
'''
COMMANDS = '''"""A method for each command. Generated from `leftoff schema --commands`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from threading import Event
from typing import Literal, overload

from . import types
from ._process import Call, Client, Path


class Workspace(Client):
    """A folder that leftoff works in. An option given here holds for every call."""
'''


def modules(description: Description) -> dict[str, str]:
    types = Types()
    for name, schema in description.types.items():
        types.define(name, schema)
    methods = [_constructor(description.options)]
    for command in description.commands:
        for output in command.outputs:
            types.define(_name_of(command, output), output.schema)
        methods += _methods(command, description.options)
    body = textwrap.indent("\n\n".join(methods), "    ")
    return {
        "types.py": "\n\n".join([TYPES, *types.definitions]),
        "_commands.py": f"{COMMANDS}\n{body}\n",
    }


class Types:
    def __init__(self) -> None:
        self.definitions: list[str] = []

    def define(self, name: str, schema: Schema) -> None:
        if "properties" not in schema or choices_of(schema):
            alias = f"{name}: TypeAlias = {self.spell(name + 'Item', schema)!r}"
            self.definitions.append(
                "\n".join([alias, *_docstring(schema.get("description"))]) + "\n"
            )
            return
        fields, lines = {}, _docstring(schema.get("description"))
        for key, field in schema["properties"].items():
            spelt = self.spell(name + capitalised(key), field)
            fields[key] = spelt if key in schema.get("required", []) else f"NotRequired[{spelt}]"
            about = None if field is True else field.get("description")
            lines += [f"{key}: {fields[key]}", *_docstring(about)]
        if all(key == _identifier(key) for key in fields):
            body = textwrap.indent("\n".join(lines or ["pass"]), "    ")
            self.definitions.append(f"class {name}(TypedDict):\n{body}\n")
        else:
            self.definitions.append(f"{name} = TypedDict({name!r}, {fields!r})\n")

    def spell(self, name: str, schema: Schema | bool) -> str:
        """An object that has no name of its own is defined under `name`."""
        if isinstance(schema, bool):
            return "Any"
        if "$ref" in schema:
            return str(schema["$ref"].rpartition("/")[2])
        if "const" in schema:
            return f"Literal[{json.dumps(schema['const'])}]"
        if choices := choices_of(schema):
            names = (name.removesuffix("Item") + _tag(it, at) for at, it in enumerate(choices))
            return " | ".join(dict.fromkeys(map(self.spell, names, choices)))
        if "properties" in schema:
            self.define(name, schema)
            return name
        if schema.get("type") == "object":
            return f"dict[str, {self.spell(name, schema.get('additionalProperties', True))}]"
        if schema.get("type") == "array":
            items = {"anyOf": schema["prefixItems"]} if "prefixItems" in schema else schema["items"]
            return f"list[{self.spell(name, items)}]"
        return SCALARS[schema["type"]] if "type" in schema else "Any"


def _tag(member: Schema, place: int) -> str:
    fields = member.get("properties", {}).values()
    tags = (capitalised(it["const"]) for it in fields if it is not True and "const" in it)
    return next(tags, str(place + 1))


def _docstring(text: str | None) -> list[str]:
    escaped = (text or "").replace("\\", "\\\\").replace('"', '\\"')
    return [f'"""{escaped}"""'] if text else []


def _identifier(name: str) -> str:
    name = "_".join(words_of(name))
    return f"{name}_" if keyword.iskeyword(name) else name


def _name_of(command: Command, output: Output) -> str:
    return capitalised(f"{command.name} {output.option.name if output.option else ''} output")


def _parameter(argument: Argument, is_given: bool = False) -> str:
    spelt = VALUES[argument.value]
    if argument.value == "switch":
        spelt = "Literal[True]" if is_given else "bool = False"
    else:
        spelt = f"Literal{json.dumps(argument.choices)}" if argument.choices else spelt
        spelt += f" | Sequence[{spelt}]" if argument.repeats else ""
        spelt += "" if argument.required or is_given else " | None = None"
    return f"{_identifier(argument.name)}: {spelt}"


def _signature(name: str, parameters: list[str], result: str) -> str:
    listed = "".join(f"    {parameter},\n" for parameter in ["self", *parameters])
    return f"def {name}(\n{listed}) -> {result}:"


def _options(arguments: list[Argument]) -> str:
    return "{" + ", ".join(f"{it.name!r}: {_identifier(it.name)}" for it in arguments) + "}"


def _constructor(options: list[Argument]) -> str:
    own = ["env: Mapping[str, str | None] | None = None", "program: Path | None = None"]
    parameters = ['path: Path = "."', "*", *map(_parameter, options), *own]
    call = f"super().__init__(path, {_options(options)}, env, program)"
    return f"{_signature('__init__', parameters, 'None')}\n    {call}"


def _methods(command: Command, shared: list[Argument]) -> list[str]:
    name, options = _identifier(command.name), command.placed("option")
    options += [it for it in shared if all(it.name != own.name for own in command.arguments)]
    shaping = [output.option for output in command.outputs if output.option]
    controls = CONTROLS[command.how]

    def signature(given: Argument | None, without: list[Argument], result: str) -> str:
        parameters = [
            *(_parameter(argument) for argument in command.placed("positional", "last")),
            "*",
            *(_parameter(it, it is given) for it in options if it is given or it not in without),
            *(f"{control}: {spelt} | None = None" for control, spelt in controls.items()),
        ]
        return _signature(name, parameters, result)

    results = [f"types.{_name_of(command, output)}" for output in command.outputs]
    whole = signature(None, [], " | ".join(results))
    overloads = [signature(it.option, shaping, to) for it, to in zip(command.outputs, results)]

    how = repr(command.how)
    if shaping and command.how != "json":
        how = f"'json' if {' or '.join(_identifier(it.name) for it in shaping)} else {how}"
    positionals = ", ".join(_identifier(it.name) for it in command.placed("positional"))
    last = "".join(f", [{_identifier(it.name)}]" for it in command.placed("last"))
    call = f"Call({command.name!r}, {_options(options)}, [{positionals}]{last})"
    passed = "".join(f", {control}={control}" for control in controls)
    about = "".join(f"{_identifier(it.name)}: {it.help}\n" for it in command.arguments)
    body = [
        *_docstring(f"{command.help}.\n\n{about}" if about else f"{command.help}."),
        f"result: {' | '.join(results)} = self._call({how}, {call}{passed})",
        "return result",
    ]
    declared = [f"@overload\n{it} ..." for it in [*overloads, whole]] if shaping else []
    return [*declared, whole + "\n" + textwrap.indent("\n".join(body), "    ")]
