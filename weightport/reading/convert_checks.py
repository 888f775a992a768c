"""Errors that stop a conversion: missing, misshapen or non-finite tensors."""

from collections.abc import Iterator

from weightport.model import names
from weightport.model.conventions import BODY_FIELDS
from weightport.model.errors import ChecksFailed
from weightport.model.findings import Finding, rule
from weightport.model.modules import Affine
from weightport.model.shell import quote
from weightport.reading.config_check import check_config
from weightport.reading.opening import Opened
from weightport.rules.weights import as_warnings, check_weights


def checked_structure(opened: Opened) -> list[Finding]:
    """Raises ChecksFailed if tensors are missing or misshapen."""
    if not opened.complete:
        raise ChecksFailed(opened.findings)
    missing = list(_missing_statistics(opened))
    findings = [
        *as_warnings(opened.findings),
        *missing,
        *as_warnings(check_config(opened)),
        *_unused_settings(opened),
    ]
    if missing:
        raise ChecksFailed([*findings, *value_findings(opened)])
    return findings


def value_findings(opened: Opened) -> list[Finding]:
    return as_warnings(check_weights(opened.checkpoint, opened.advice).findings)


def _missing_statistics(opened: Opened) -> Iterator[Finding]:
    """Writing placeholders in their place would hide the loss for good."""
    modules, source = opened.checkpoint.modules, quote(opened.file.source)
    keys = [m.weight.key for m in modules.values() if isinstance(m, Affine) and m.statistics_missing]
    if keys:
        yield Finding.error(
            "missing-tensors",
            where=keys[0],
            message=f"{len(keys)} of the {sum(map(names.is_norm, modules))} norms in {source} have "
            "no mean and variance. Nothing was written.",
            items=tuple(keys),
            remedy="If they are GroupNorms, add --set norm=group; if the statistics were folded in, "
            "--set norm=folded.\n"
            f"If they were lost: weightport repair {opened.checkpoint.arguments} --calib PHOTOS -o OUT",
        )


@rule("unused-setting")
def _unused_settings(opened: Opened) -> Iterator[Finding]:
    """`convert` was given a convention of a detector's heads, and converts a bare backbone.

    A backbone carries only its input, stride, padding and norm conventions. Give the others to `finetune`,
    or write them into the config of the detector that you build on it.
    """
    unused = [name for name in opened.evidence.flags if name not in BODY_FIELDS]
    if unused and opened.checkpoint.architecture.neck is None:
        yield Finding.warning(
            "unused-setting",
            where=f"--set {unused[0]}",
            message=f"A backbone has no {' or '.join(unused)}, so nothing of that is written.",
            remedy="Leave it out here, and set it where you build the detector.",
        )
