"""The names that a program can use, as plain values: functions, classes, commands and flags."""

import inspect
from types import UnionType
from typing import get_args, get_type_hints

import click

import weightport
from weightport.cli.main import cli


def interface():
    context = click.Context(cli)
    commands = {name: cli.get_command(context, name) for name in cli.list_commands(context)}
    return {
        "python": {name: _callable(getattr(weightport, name)) for name in weightport.__all__},
        "commands": {name: _command(command) for name, command in {"weightport": cli, **commands}.items()},
        "rules": {"names": list(weightport.explain().rules)},
    }


def signature_of(function):
    """`required` must stay as it is, since a new argument without a default breaks every call."""
    positional, required, keywords = [], [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in get_args(get_type_hints(function).get(name)):  # of Unpack[a TypedDict]
                keywords |= dict.fromkeys(get_type_hints(options))
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                positional.append(name)
            if parameter.default is parameter.empty:
                required.append(name)
            if parameter.kind is not parameter.POSITIONAL_ONLY:
                keywords[name] = _default(parameter.default)
    return {"positional": positional, "required": required, "keywords": keywords}


def attributes_of(kind):
    annotated = (name for base in kind.__mro__ for name in inspect.get_annotations(base))
    return sorted({name for name in (*dir(kind), *annotated) if not name.startswith("_")})


def _default(value):
    if value is inspect.Parameter.empty:
        return "(required)"
    if callable(value):
        return "(a function)"
    return list(value) if isinstance(value, tuple) else value


def _callable(public):
    if not inspect.isclass(public):
        result = get_type_hints(public)["return"]
        usual = get_args(result)[0] if isinstance(result, UnionType) else result  # others need a new keyword
        return signature_of(public) | {"result": {"names": attributes_of(usual)}}
    bases = [base.__name__ for base in public.__mro__]
    return signature_of(public) | {"attributes": {"names": attributes_of(public)}, "bases": {"names": bases}}


def _command(command):
    context = click.Context(command, help_option_names=cli.context_settings["help_option_names"])
    parameters = command.get_params(context)
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    return {
        "arguments": [_parameter(p) for p in parameters if isinstance(p, click.Argument)],
        "required": sorted(max(option.opts, key=len) for option in options if option.required),
        "flags": {flag: _parameter(o) for o in options for flag in (*o.opts, *o.secondary_opts)},
    }


def _parameter(parameter):
    facts = parameter.to_info_dict()
    kept = {
        key: facts[key] for key in ("required", "nargs", "multiple", "is_flag", "default") if key in facts
    }
    return kept | ({"choices": list(facts["type"]["choices"])} if "choices" in facts["type"] else {})
