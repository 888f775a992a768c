"""`--help` with a long list of options in groups, each under a heading."""

from collections.abc import Mapping
from typing import Any

import click

_FEWEST_FOR_GROUPS = 12
_OWN = "Options"  # those that no group names
_SHARED_GROUPS = {
    "How to read CKPT, where the file does not tell": "--from --network --body --mapping --config --set",
    "The input that CKPT was trained on, if not the usual one": "--input --order --range --mean --std",
    "General": "--force --json --strict --help",
}


class Command(click.Command):
    """`groups` has the flags under each heading."""

    def __init__(self, *arguments: Any, groups: Mapping[str, str] | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._groups = {_OWN: "", **(groups or {}), **_SHARED_GROUPS}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (p for p in self.get_params(ctx) if isinstance(p, click.Option))
        records = [(p.opts[-1], record) for p in options if (record := p.get_help_record(ctx))]
        groups = self._groups if len(records) >= _FEWEST_FOR_GROUPS else {_OWN: ""}
        headings = {flag: heading for heading, flags in groups.items() for flag in flags.split()}
        for heading in groups:
            if members := [record for flag, record in records if headings.get(flag, _OWN) == heading]:
                with formatter.section(heading):
                    formatter.write_dl(members, col_max=22)
