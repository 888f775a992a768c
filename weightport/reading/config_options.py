"""The options of a checkpoint's config: which were followed, and the finding on those that were not."""

from collections.abc import Iterator
from typing import Any

from weightport.configs.framework import framework_named
from weightport.configs.options import OptionAccount, account_options
from weightport.configs.settings import can_spell, spell, value_of
from weightport.model.findings import Finding, rule
from weightport.model.words import counted
from weightport.reading.evidence import Evidence
from weightport.tables.build import checked_keys


def option_account(evidence: Evidence) -> OptionAccount:
    """Of the strongest config, which overrules the others whole."""
    if not evidence.configs:
        return OptionAccount({}, (), ())
    config, pyramid = evidence.configs[0], "single-level" not in evidence.traits
    facts = evidence.table_of(config).facts(evidence.traits)
    followed: dict[str, Any] = checked_keys(config.framework, evidence.traits) | dict(
        framework_named(config.framework).checked
    )
    for name, setting in facts.settings.items():
        default, usual = setting.default, value_of(facts.defaults, name)
        if default is None and can_spell(setting, usual, pyramid=pyramid):
            default = spell(setting, usual, pyramid=pyramid)
        followed |= dict.fromkeys(setting.keys, default)
    for defaults in framework_named(config.framework).poolers.values():  # each head's are its own
        followed |= {key: default for key, default in defaults.items() if key in followed}
    return account_options(config, evidence.traits, followed)


@rule("unread-options")
def unread_options(evidence: Evidence, account: OptionAccount) -> Iterator[Finding]:
    """The config sets options that weightport neither follows nor knows to be harmless.

    Each option's effective value, the framework's default included, is followed, or listed as doing nothing
    at test time (data, solver, logging), or reported here with its line. weightport runs and converts the
    network as if these options had their usual values, so its results may differ from the framework's.
    An option that is known to make another network is refused instead.
    """
    if account.unread:
        origin = evidence.configs[0].origin
        yield Finding.warning(
            "unread-options",
            where=account.unread[0].where,
            message=f"weightport does not follow {counted(len(account.unread), 'option')} of {origin}, "
            "so its results may differ from the framework's.",
            items=tuple(map(str, account.unread)),
            remedy="If these matter at test time, make the same settings in the target's config by hand. "
            "To make this stop a conversion, add --strict.",
        )
