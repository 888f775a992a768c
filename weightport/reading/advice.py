"""How to put a convention right, in the user's own terms: a flag, config lines, or a conversion."""

from collections.abc import Iterable, Mapping
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import USER_FRAMEWORKS, framework_named
from weightport.configs.settings import can_spell, spell, value_of
from weightport.model.convention_values import same_value
from weightport.model.conventions import Conventions
from weightport.reading.evidence import Evidence
from weightport.reading.flags import flags_for, with_flags
from weightport.tables.layouts import extension_of, native_container
from weightport.tables.table import Table


def config_line(config: Config | None, framework: str, key: str, value: Any) -> str:
    """The line to write, and where it goes."""
    line = framework_named(framework).line(config.own(key) if config else key, value)
    if config and key in config.lines and config.lines[key].spelling not in ("", config.own(key)):
        return f"{line}    # through {config.lines[key].spelling}, {config.where(key)}"
    return f"{line}    # {config.where(key) if key in config.lines else 'add this'}" if config else line


def config_lines(
    evidence: Evidence, config: Config | None, table: Table, current: Conventions, wanted: Conventions
) -> tuple[list[str], list[str]]:
    """The lines that turn `current` into `wanted`, and the conventions that no line can."""
    settings, pyramid = table.facts(evidence.traits).settings, "single-level" not in evidence.traits
    lines, beyond, guide = [], [], config or evidence.inside
    for name in (name for name in vars(wanted) if name not in ("range", "sources", "norm")):
        value = value_of(wanted, name)
        if same_value(value, value_of(current, name)):
            continue
        if can_spell(settings.get(name), value, pyramid=pyramid):
            spelt = spell(settings[name], value, pyramid=pyramid)
            for key in settings[name].keys:
                own = framework_named(table.config).respell(guide, key, spelt) if guide else {key: spelt}
                lines += [config_line(config, table.config, *pair) for pair in own.items()]
        else:
            beyond.append(name)
    return lines, beyond


def advice(evidence: Evidence, arguments: str, current: Conventions, values: Mapping[str, Any]) -> str:
    """`arguments` name the file in a command."""
    text = f"Tell weightport: {flags_for(values)}"
    config = evidence.given or evidence.beside
    table = evidence.table_of(config) if config else evidence.match.table
    if table.config not in USER_FRAMEWORKS and not (config and config.stamp):
        return text
    title, wanted = framework_named(table.config).title, with_flags(current, values)
    running = table.facts(evidence.traits).defaults.updated(evidence.values_of(config)) if config else current
    running = current.updated({name: getattr(running, name) for name in values})
    lines, beyond = config_lines(evidence, config, table, running, wanted)
    output = f"fixed{extension_of(native_container(table) or 'safetensors')}"
    again = (
        f"so convert again:\n  weightport convert {arguments} {flags_for({**evidence.flags, **values})} "
        f"--to {table.format or table.name} -o {output}"
    )
    if beyond:
        return f"{text}\n{title} has no setting for the {' or the '.join(beyond)}, {again}"
    place = f"In {config.origin}" if config else f"In your {title} config"
    if _is_recorded_otherwise(evidence, wanted, values):  # a corrected config would contradict the stamp
        text += f"\n{evidence.file.source} records the old values, {again}"
        place = f"Or, for {title} alone: {place}"
    return "\n  ".join([f"{text}\n{place}, set:", *lines]) if lines else text


def _is_recorded_otherwise(evidence: Evidence, wanted: Conventions, names: Iterable[str]) -> bool:
    stamp = evidence.stamp if evidence.given else evidence.embedded_stamp
    recorded = wanted.updated(stamp.conventions if stamp else {})
    return not all(same_value(value_of(recorded, n), value_of(wanted, n)) for n in names if n != "range")
