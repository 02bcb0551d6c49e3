"""Writes the generated modules of the TypeScript client."""

from __future__ import annotations

import json
import textwrap

from description import Argument, Command, Description, Schema, capitalised, choices_of

SCALARS = {"integer": "number"}
VALUES = {"switch": "boolean", "integer": "number", "path": "string", "text": "string"}
CONTROLS = {"json": "Stoppable", "text": "Fed", "exit": "Stoppable", "result": "Observed"}

COMMANDS = """// Generated from `leftoff schema --commands`.

import { Client, type Fed, type Observed, type Settings, type Stoppable } from "./process.js";
import type * as types from "./types.js";
"""


def modules(description: Description) -> dict[str, str]:
    types = [
        f"{_comment(schema.get('description'))}export type {name} = {_spell(schema)};\n"
        for name, schema in description.types.items()
    ]
    interfaces = [_interface("SharedOptions", "", description.options)]
    methods = [
        (
            "/** An option given here holds for every call. */\n"
            'constructor(path = ".", settings: SharedOptions & Settings = {}) {\n'
            "  super(path, shared(settings), settings);\n}\n"
        )
    ]
    for command in description.commands:
        bases = f" extends SharedOptions, {CONTROLS[command.how]}"
        interfaces.append(_interface(_options_of(command), bases, _split(command)[1]))
        methods.append(_method(command))
    body = textwrap.indent("\n".join(methods), "  ")
    workspace = _comment("A folder that leftoff works in.")
    workspace += f"export class Workspace extends Client {{\n{body}}}\n"
    given = ", ".join(f'"{it.name}": options?.{_identifier(it.name)}' for it in description.options)
    shared = f"const shared = (options?: SharedOptions) => ({{ {given} }});\n"
    return {
        "types.ts": "\n".join(["// Generated from `leftoff schema`.\n", *types]),
        "commands.ts": "\n".join([COMMANDS, *interfaces, shared, workspace]),
    }


def _comment(text: str | None) -> str:
    return "/** {} */\n".format(" ".join(text.split()).replace("*/", "*\\/")) if text else ""


def _spell(schema: Schema | bool, module: str = "") -> str:
    if isinstance(schema, bool):
        return "unknown"
    if "$ref" in schema:
        return f"{module}{schema['$ref'].rpartition('/')[2]}"
    if "const" in schema:
        return json.dumps(schema["const"])
    if choices := choices_of(schema):
        return " | ".join(_spell(choice, module) for choice in choices)
    if "properties" in schema:
        fields = ""
        for key, field in schema["properties"].items():
            mark = "" if key in schema.get("required", []) else "?"
            fields += _comment(None if field is True else field.get("description"))
            fields += f"{json.dumps(key)}{mark}: {_spell(field, module)};\n"
        return f"{{\n{textwrap.indent(fields, '  ')}}}"
    if schema.get("type") == "object":
        return f"{{ [key: string]: {_spell(schema.get('additionalProperties', True), module)} }}"
    if "prefixItems" in schema:
        return f"[{', '.join(_spell(item, module) for item in schema['prefixItems'])}]"
    if schema.get("type") == "array":
        return f"Array<{_spell(schema['items'], module)}>"
    kind: str = schema.get("type", "unknown")
    return SCALARS.get(kind, kind)


def _identifier(name: str) -> str:
    return name[0] + capitalised(name)[1:]


def _options_of(command: Command) -> str:
    return f"{capitalised(command.name)}Options"


def _type_of(argument: Argument) -> str:
    choices = [] if argument.value == "switch" else argument.choices
    one = " | ".join(map(json.dumps, choices)) or VALUES[argument.value]
    return f"{one} | ReadonlyArray<{one}>" if argument.repeats else one


def _declared(argument: Argument) -> str:
    spelt = (
        f": {_type_of(argument)}" if argument.required else f"?: {_type_of(argument)} | undefined"
    )
    return _identifier(argument.name) + spelt


def _interface(name: str, bases: str, options: list[Argument]) -> str:
    fields = "".join(f"{_comment(option.help)}{_declared(option)};\n" for option in options)
    return f"export interface {name}{bases} {{\n{textwrap.indent(fields, '  ')}}}\n"


def _split(command: Command) -> tuple[list[Argument], list[Argument]]:
    """The arguments that are given by position, and those that are given in one object."""
    first = command.placed("positional")[:1]
    first += [it for it in command.placed("positional", "last") if it.required and it not in first]
    return first, [argument for argument in command.arguments if argument not in first]


def _method(command: Command) -> str:
    (first, named), options = _split(command), _options_of(command)
    shaping = [output.option for output in command.outputs if output.option]
    about = _comment(
        " ".join([f"{command.help}.", *(f"@param {it.name} {it.help}" for it in first)])
    )

    def signature(option_type: str, is_needed: bool, result: str) -> str:
        parameters = [
            _declared(it).replace("?", "") if is_needed else _declared(it) for it in first
        ]
        parameters.append(f"options{'' if is_needed else '?'}: {option_type}")
        return f"{_identifier(command.name)}({', '.join(parameters)}): Promise<{result}>"

    is_needed = any(argument.required for argument in named)
    results = [_spell(output.schema, "types.") for output in command.outputs]
    whole = signature(options, is_needed, " | ".join(results))
    overloads = []
    for output, result in zip(command.outputs, results):
        if given := output.option:
            value = "true" if given.value == "switch" else _type_of(given)
            narrowed = f"{options} & {{ {_identifier(given.name)}: {value} }}"
        else:
            absent = (f"{_identifier(it.name)}?: {_absent(it)}" for it in shaping)
            narrowed = f"{options} & {{ {'; '.join(absent)} }}"
        overloads.append(signature(narrowed, is_needed or bool(given), result))

    def value_of(argument: Argument) -> str:
        return ("" if argument in first else "options?.") + _identifier(argument.name)

    how = json.dumps(command.how)
    if shaping and command.how != "json":
        how = f'{" || ".join(map(value_of, shaping))} ? "json" : {how}'
    given_options = ", ".join(f'"{it.name}": {value_of(it)}' for it in command.placed("option"))
    call = [
        f"name: {json.dumps(command.name)}",
        f"options: {{ ...shared(options), {given_options} }}",
        f"positionals: [{', '.join(map(value_of, command.placed('positional')))}]",
        *(f"last: [{value_of(argument)}]" for argument in command.placed("last")),
    ]
    declared = "".join(f"{about}{it};\n" for it in [*overloads, whole]) if shaping else about
    return (
        f"{declared}{whole} {{\n  return this.call({how}, {{ {', '.join(call)} }}, options);\n}}\n"
    )


def _absent(option: Argument) -> str:
    return "false | undefined" if option.value == "switch" else "undefined"
