"""A config's options, each accounted for: followed, known to be harmless, or unread.

What is known of a framework's options is in `frameworks/NAME.options.yaml`; docs/configs.md describes it.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from weightport.configs.config import UNKNOWN, Config, as_lists, is_known
from weightport.model.convention_values import same_value
from weightport.named_tensors.globs import glob_matcher

_FOLDER = Path(__file__).with_name("frameworks")


class Unread(NamedTuple):
    """An option whose value weightport does not compute with.

    Attributes:
        supported: the values that it does compute with; none for an option that it does not know.
        means: what the other value asks for, where that is known.
        refuses: the part that cannot be converted at all: "body", "dilation", "heads", or empty.
    """

    key: str
    value: Any
    where: str
    supported: tuple[Any, ...] = ()
    means: str = ""
    refuses: str = ""

    def __str__(self) -> str:
        known = " or ".join(map(repr, self.supported)) if len(self.supported) < 6 else "its own layers"
        reason = f"weightport computes with {known}" if known else "weightport does not know this option"
        reason = "weightport does not follow it" if self.means and not known else reason
        return f"{self.where}: {self.key} is {self.value!r:.80}{self.means and f' ({self.means})'}; {reason}"


class OptionAccount(NamedTuple):
    """`followed` has those that are not at the framework's default, in the config's own spelling."""

    followed: dict[str, Any]
    harmless: tuple[str, ...]
    unread: tuple[Unread, ...]


def account_options(config: Config, traits: Collection[str], followed: Mapping[str, Any]) -> OptionAccount:
    """
    Args:
        traits: of the network that the config is to build.
        followed: the keys that the layout's table reads or checks, with the framework's defaults.
    """
    if (facts := _known_options(config.framework)) is None:
        return OptionAccount({}, (), ())
    blocks = list(_blocks(facts))
    traits = {
        *traits,
        *(f"{k}={n.value}" for k, n in config.lines.items() if isinstance(n.value, str | bool)),
    }
    holding = [block for condition, block in blocks if _holds(condition, traits)]
    followed = {key: value for b in holding for key, value in b.get("followed", {}).items()} | dict(followed)
    fixed = {key: entry for block in holding for key, entry in block.get("fixed", {}).items()}
    # An option of a part that this network lacks does nothing.
    idle = (key for _, block in blocks for name in ("followed", "fixed") for key in block.get(name, {}))
    is_harmless = glob_matcher(
        (*idle, *(g for b in holding for gs in b.get("harmless", {}).values() for g in gs))
    )
    counts = glob_matcher(tuple(g for block in holding for g in block.get("counts", ())) or ("*",))

    is_unused = glob_matcher(tuple(glob for block in holding for glob in block.get("unused", ())))

    respelt = {line.spelling for key, line in config.lines.items() if line.spelling != key}
    changed, harmless, unread = {}, [], list[Unread]()
    for key in dict.fromkeys((*config.lines, *(key for key in fixed if "*" not in key))):
        line, entry = config.lines.get(key), _matching(fixed, key)
        if key in respelt:
            continue  # it counts under the key that the framework's `tidy` gave it
        spelling = (line and line.spelling) or key
        if is_unused(key) or not counts(key):
            harmless += [spelling] if line else []
        elif (pattern := _matching(followed, key)) and not entry:
            pattern = (line and _matching(followed, line.spelling)) or pattern  # with a default of its own
            if line and is_known(line.value) and not same_value(line.value, followed[pattern]):
                own = config.lines.get(line.spelling, line)
                changed[line.spelling or key] = as_lists(own.value)
        elif entry:
            unread += _other_value(config, key, fixed[entry])
        elif is_harmless(key):
            harmless.append(spelling)
        elif line:
            unread.append(Unread(line.spelling or key, line.value, line.where))
    return OptionAccount(changed, tuple(harmless), tuple(unread))


def _other_value(config: Config, key: str, entry: Any) -> Iterator[Unread]:
    entry = entry if isinstance(entry, dict) else {"is": entry}
    if "is" not in entry:  # no value of it is followed
        if line := config.lines.get(key):
            yield Unread(key, line.value, line.where, (), entry["means"], entry.get("refuses", ""))
        return
    usual = config.get(entry["as"], entry["is"]) if "as" in entry else entry["is"]
    supported, line = (usual, *entry.get("or", ())), config.lines.get(key)
    if usual is UNKNOWN or (line is None and not config.has_section(entry.get("with", ""))):
        return
    value = config.get(key, entry.get("default", entry["is"]))
    if (value is UNKNOWN and line is None) or any(same_value(value, one) for one in supported):
        return  # a base that is absent has its own finding
    where = line.where if line else f"{config.origin} (by default)"
    is_meant = value is not UNKNOWN and value in entry.get("for", [value])
    known = (entry.get("means", ""), entry.get("refuses", "")) if is_meant else ("", "")
    means, refuses = (near, "") if (near := entry.get("near", {}).get(str(value))) else known
    means = means.replace("{}", f"{value!s:.80}")
    yield Unread((line and line.spelling) or key, value, where, supported, means, refuses)


def _blocks(facts: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each with its condition. A later entry for a key replaces an earlier one."""
    for name in facts.get("includes", ()):
        yield from _blocks(_known_options(name) or {})
    yield "", facts
    yield from facts.get("when", {}).items()
    for name in facts.get("then", ()):
        yield from _blocks(_known_options(name) or {})


def _matching(entries: Mapping[str, Any], key: str) -> str | None:
    globs = (pattern for pattern in entries if "*" in pattern and glob_matcher((pattern,))(key))
    return key if key in entries else next(globs, None)


def _holds(condition: str, traits: Collection[str]) -> bool:
    return all((word.removeprefix("not-") in traits) != word.startswith("not-") for word in condition.split())


@cache
def _known_options(framework: str) -> dict[str, Any] | None:
    path = _FOLDER / f"{framework}.options.yaml"
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(path.read_text("utf-8"), loader) if path.is_file() else None
