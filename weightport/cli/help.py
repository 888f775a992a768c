"""`--help` with a long list of options in groups, each under a heading."""

import click

_FEWEST_FOR_GROUPS = 12
# By flag. What no group names is the command's own, and comes first.
_GROUPS = {
    "Schedule": "--steps --batch-size --lr --recipe --warmup --seed "
    "--val-every --save-every --patience --ema",
    "Images and augmentation": "--tile --overlap --in-channels --augment --flip --smallest-scale",
    "What is trained": "--rois --norms --frozen-stages --body-lr --layer-decay --drop-path",
    "Hardware": "--device --devices --accumulate --precision --compile --checkpointing",
    "Reading CKPT, where the file does not tell": "--from --network --body --mapping --config --set",
    "The input that CKPT was trained on": "--input --order --range --mean --std",
    "Reading the source of --against": "--against-from --against-network --against-body --against-mapping "
    "--against-config --against-input --against-set",
    "Output": "--force --json --strict --help",
}
_OWN = "Options"


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = [(p, record) for p in self.get_params(ctx) if (record := p.get_help_record(ctx))]
        groups: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (_OWN, *_GROUPS)}
        for parameter, record in records:
            heading = next(
                (h for h, flags in _GROUPS.items() if set(parameter.opts) & set(flags.split())), _OWN
            )
            groups[heading if len(records) >= _FEWEST_FOR_GROUPS else _OWN].append(record)
        for heading, members in groups.items():
            if members:
                with formatter.section(heading):
                    formatter.write_dl(members, col_max=22)
