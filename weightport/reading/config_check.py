"""Checks that a framework's config builds the network that the weights hold and runs it as trained."""

from collections.abc import Iterator
from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import USER_FRAMEWORKS, framework_named
from weightport.configs.settings import value_of
from weightport.model.convention_values import as_text, same_value
from weightport.model.conventions import BODY_FIELDS, ESSENTIAL_FIELDS, INPUT_FIELDS
from weightport.model.errors import Unrepresentable
from weightport.model.findings import Finding, Severity, rule
from weightport.model.words import counted
from weightport.reading.advice import config_line, config_lines
from weightport.reading.opening import Opened
from weightport.tables.build import build_keys, build_value
from weightport.tables.loading import builtin_table

# Conventions that the weights were trained under, by the rule that a mismatch breaks.
# The rest, such as image size and NMS, are the user's to choose.
_TRAINED_WITH = {
    "channel-order": ("order",),
    "input-scale": ("mean", "std"),
    "stride-placement": ("stride_in",),
    "config-mismatch": (
        "padding",
        "norm_groups",
        "res5_dilation",
        "attention_heads",
        "activation",
        "box_weights",
        "anchor_sizes",
        "anchor_ratios",
        "anchor_offset",
        "pooling",
        "mask_side",
        "keypoint_side",
        *ESSENTIAL_FIELDS,
    ),
}
# Spellings that load the same tensors and, at test time, compute the same.
_BATCH_NORMS = {
    "FrozenBN",
    "FreezeBN",
    "BN",
    "SyncBN",
    "nnSyncBN",
    "naiveSyncBN",
    "BatchNorm2d",
    "SyncBatchNorm",
    "MMSyncBN",
}


def check_config(opened: Opened) -> list[Finding]:
    """Checks the user's --config; without one, the config beside the file."""
    config, inside = opened.config, opened.evidence.inside
    if config is None and inside and inside.framework in USER_FRAMEWORKS and opened.complete:
        return [*_other_poolers(opened, inside), *_mmdet_faults(opened, inside)]
    if config is None or config.framework not in USER_FRAMEWORKS or not opened.complete:
        return []
    return [
        *_structure(opened, config),
        *(list(_other_bands(opened, config)) or _conventions(opened, config)),
        *_other_poolers(opened, config),
        *_unknowns(opened, config),
        *_mmdet_faults(opened, config),
    ]


def _mmdet_faults(opened: Opened, config: Config) -> Iterator[Finding]:
    if config.framework == "mmdet":
        from weightport.reading.mmdet_check import check_mmdet  # other files are spared the import

        yield from check_mmdet(opened, config)


@rule("config-mismatch")
def _structure(opened: Opened, config: Config) -> Iterator[Finding]:
    """The config builds another network than the weights hold, or does not run them as they were trained.

    Detectron, Detectron2 and MMDetection load such a pair with a line in the log: layers that do not fit
    stay random, and a ResNet-50 file fills part of a ResNet-101. The finding gives the lines to change.
    Bases are followed, and Python configs are parsed, never run.
    """
    framework, checkpoint = framework_named(config.framework), opened.checkpoint
    try:
        keys = build_keys(config.framework, checkpoint)
        needed = {key: build_value(entry, checkpoint) for key, entry in keys.items()}
        needed = framework.restate(config, checkpoint, needed | framework.structure(checkpoint))
    except Unrepresentable as reason:
        yield Finding.error(
            "config-mismatch",
            where=config.origin,
            message=f"{framework.title} cannot build this {checkpoint.architecture}: {reason}.",
        )
        return
    found = {
        key: config.get(key, default) for key, default in _checked(opened, config).items() if key in needed
    }
    wrong = {key: value for key, value in found.items() if not _agrees(opened, value, needed[key])}
    for name, concerned in (
        ("class-count", [key for key in wrong if key.lower().endswith("num_classes")]),
        ("config-mismatch", [key for key in wrong if not key.lower().endswith("num_classes")]),
    ):
        if concerned:
            subject = "another number of classes" if name == "class-count" else "another network"
            own = (pair for key in concerned for pair in framework.respell(config, key, needed[key]).items())
            lines = (config_line(config, config.framework, *pair) for pair in own)
            remedy = "\n  ".join([f"In {config.origin}, set:", *lines])
            yield Finding.error(
                name,
                where=config.where(concerned[0]),
                message=f"{config.origin} builds {subject} than {opened.file.source} holds "
                f"({checkpoint.architecture}).",
                evidence=tuple(
                    f"{config.own(key)} is {wrong[key]!r}; the weights need {needed[key]!r}"
                    for key in concerned
                ),
                remedy=remedy
                + "\nOr keep it, to train new class outputs from random." * (name == "class-count"),
            )


def _checked(opened: Opened, config: Config) -> dict[str, Any]:
    """The keys on which a config must agree with the weights, with the framework's defaults."""
    build = builtin_table(config.framework).facts(opened.checkpoint.architecture.traits).build
    of_body = {key: entry.default for key, entry in build.items() if entry.default is not None}
    return of_body | dict(framework_named(config.framework).checked)


def _agrees(opened: Opened, found: Any, needed: Any) -> bool:
    if found is UNKNOWN or same_value(found, needed):
        return True
    if not isinstance(found, str) or not isinstance(needed, str):
        return False
    # Trainable statistics would undo folded ones.
    stays_frozen = needed not in ("FrozenBN", "FreezeBN") or not opened.checkpoint.has_folded_norms
    return {found, needed} <= _BATCH_NORMS and stays_frozen


def _other_bands(opened: Opened, config: Config) -> Iterator[Finding]:
    """Detectron2 builds its first layer for as many bands as it has means."""
    evidence, conventions = opened.evidence, opened.checkpoint.conventions
    setting = evidence.table_of(config).facts(evidence.traits).settings.get("mean")
    mean = evidence.values_of(config).get("mean")
    if not setting or not mean or len(mean) == conventions.bands:
        return
    if setting.spelling != "one-or-three" or len(set(mean)) > 1:
        yield Finding.error(
            "config-mismatch",
            where=config.where(setting.keys[0]),
            message=f"{config.origin} has a pixel mean for {counted(len(mean), 'band')}, and "
            f"{opened.file.source} takes {conventions.bands}.",
            remedy="Give it a mean and a std for each band, or let `weightport convert` write the config.",
        )


def _conventions(opened: Opened, config: Config) -> Iterator[Finding]:
    evidence = opened.evidence
    bands = opened.checkpoint.conventions.bands
    table, known = evidence.table_of(config), evidence.conventions(without=config).for_bands(bands)
    stated = evidence.values_of(config)
    running = known.updated(stated).for_bands(bands)
    settings = table.facts(evidence.traits).settings
    stamp = evidence.embedded_stamp if config is evidence.beside else evidence.stamp

    def severity(name: str) -> Severity | None:
        """An error where the weights' side is known; a warning where it is the default of their origin."""
        if name not in stated or same_value(value_of(running, name), value_of(known, name)):
            return None
        if (name not in settings and name not in INPUT_FIELDS) or (
            name == "stride_in" and name not in opened.checkpoint.relevant_conventions()
        ):
            return None
        if config is evidence.beside and known.source_of(name) == "flag":
            return None  # the flag is there to overrule it
        if known.source_of(name) != "assumed":
            return "error"
        is_usual = name == "stride_in" and evidence.match.table.config not in USER_FRAMEWORKS
        return "warning" if is_usual or (stamp and name in stamp.conventions) else None

    for rule_name, fields in _TRAINED_WITH.items():
        relevant = [
            name for name in fields if name in BODY_FIELDS or name in opened.checkpoint.relevant_conventions()
        ]
        wrong = {name: level for name in relevant if (level := severity(name))}
        if rule_name == "input-scale" and running.order != known.order and wrong:
            turned = running.with_input(running.input.flipped())
            wrong = {
                n: level
                for n, level in wrong.items()
                if not same_value(value_of(turned, n), value_of(known, n))
            }
        if not wrong:
            continue
        changed = INPUT_FIELDS if set(wrong) & set(INPUT_FIELDS) else wrong
        wanted = running.updated({name: getattr(known, name) for name in changed})
        lines, beyond = config_lines(evidence, config, table, running, wanted)
        first = settings[next(iter(wrong))].keys[0] if next(iter(wrong)) in settings else ""
        yield Finding(
            rule_name,
            "error" if "error" in wrong.values() else "warning",
            where=config.where(first),
            message=f"{config.origin} would run {opened.file.source} with another "
            f"{' and '.join(wrong)} than it needs.",
            evidence=tuple(
                f"{name}: the config gives {as_text(value_of(running, name))}; the weights need "
                f"{as_text(value_of(known, name))} ({known.source_of(name)})"
                for name in wrong
            ),
            remedy=f"The config has no setting for the {' or the '.join(beyond)}: "
            f"convert the weights --to {table.format}."
            if beyond
            else "\n  ".join([f"In {config.origin}, set:", *lines]),
        )


def _other_poolers(opened: Opened, config: Config) -> Iterator[Finding]:
    """One convention covers the pooling of every head, and it is read from the box head's keys."""
    poolers, architecture = framework_named(config.framework).poolers, opened.checkpoint.architecture
    lines, pools_again = [], "c4" not in architecture.traits or framework_named(config.framework).pools_again
    for head in architecture.heads if poolers and pools_again else ():
        for (key, default), (box_key, box_default) in zip(
            poolers.get(head, {}).items(), poolers["box"].items(), strict=False
        ):
            own, boxes = config.get(key, default), config.get(box_key, box_default)
            if own != boxes and UNKNOWN not in (own, boxes):
                lines.append((key, f"{config.own(key)} is {own!r}, and {config.own(box_key)} is {boxes!r}"))
    if lines:
        yield Finding.warning(
            "config-mismatch",
            where=config.where(lines[0][0]),
            message=f"{config.origin} gives some heads another RoI pooling than the box head. weightport "
            "runs and converts every head with the box head's pooling.",
            evidence=tuple(line for _, line in lines),
            remedy="If the model was trained so, expect its masks or keypoints to move slightly, and set "
            "those keys again in a converted config. If not, make them alike.",
        )


def _unknowns(opened: Opened, config: Config) -> Iterator[Finding]:
    settings = opened.evidence.table_of(config).facts(opened.evidence.traits).settings
    keys = [*(setting.keys[0] for setting in settings.values()), *_checked(opened, config)]
    keys = [key for key in keys if config.own(key) not in opened.options.harmless]
    if unknown := [key for key in keys if config.get(key) is UNKNOWN]:
        absent = ", ".join(config.absent_bases)
        yield Finding.warning(
            "unreadable-config",
            where=config.origin,
            message=f"{counted(len(unknown), 'setting')} of {config.origin} could not be checked: "
            + (f"its base {absent} was not found." if absent else "the config is parsed, and never run."),
            items=tuple(map(config.own, unknown)),
            remedy="Give a config whose bases are on disk, or the one that the framework dumps with a run.",
        )
