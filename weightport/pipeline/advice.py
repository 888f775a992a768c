"""How to put a convention right, in the user's own terms: a flag, config lines, or a conversion."""

from collections.abc import Mapping
from shlex import quote
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import USER_FRAMEWORKS, framework_named
from weightport.configs.settings import can_spell, spell, value_of
from weightport.model.convention_values import same_value
from weightport.model.conventions import Conventions
from weightport.pipeline.evidence import Evidence
from weightport.pipeline.flags import flags_for, with_flags
from weightport.pipeline.layouts import extension_of, native_container
from weightport.tables.table import Table


def config_line(config: Config | None, framework: str, key: str, value: Any) -> str:
    """The line to write, and where it goes."""
    line = framework_named(framework).line(key, value)
    return f"{line}    # {config.where(key) if key in config.lines else 'add this'}" if config else line


def config_lines(
    evidence: Evidence, config: Config | None, table: Table, current: Conventions, wanted: Conventions
) -> tuple[list[str], list[str]]:
    """The lines that turn `current` into `wanted`, and the conventions that no line can."""
    settings, pyramid = table.facts(evidence.traits).settings, "c4" not in evidence.traits
    lines, beyond = [], []
    for name in (name for name in vars(wanted) if name not in ("range", "sources", "norm")):
        value = value_of(wanted, name)
        if same_value(value, value_of(current, name)):
            continue
        if can_spell(settings.get(name), value, pyramid=pyramid):
            spelt = spell(settings[name], value, pyramid=pyramid)
            lines += [config_line(config, table.config, key, spelt) for key in settings[name].keys]
        else:
            beyond.append(name)
    return lines, beyond


def advice(evidence: Evidence, current: Conventions, values: Mapping[str, Any]) -> str:
    flags = flags_for(values)
    text = f"Tell weightport: {flags}"
    config = evidence.given or evidence.beside
    table = evidence.table_of(config) if config else evidence.match.table
    if table.config not in USER_FRAMEWORKS and not (config and config.stamp):
        return text
    framework = framework_named(table.config)
    base = Conventions().updated(evidence.values_of(config)) if config and config.stamp is None else current
    wanted = with_flags(current, values)
    base = current.updated({name: getattr(base, name) for name in values})
    lines, beyond = config_lines(evidence, config, table, base, wanted)
    if beyond:
        output = f"fixed{extension_of(native_container(table) or 'safetensors')}"
        source, format = quote(evidence.file.source), table.format or table.name
        return (
            f"{text}\n{framework.title} has no setting for the {' or the '.join(beyond)}, so convert again:\n"
            f"  weightport convert {source} {flags} --to {format} -o {output}"
        )
    if lines:
        place = config.origin if config else f"your {framework.title} config"
        return "\n  ".join([f"{text}\nIn {place}, set:", *lines])
    return text
