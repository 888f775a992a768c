"""Check the weights before `evaluate` or `predict` runs them."""

import os
from collections.abc import Sequence
from pathlib import Path

from weightport.files import check_output
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.model.findings import Finding, addressed
from weightport.pipeline.config_check import check_config
from weightport.pipeline.opening import Opened
from weightport.rules.weights import as_warnings, check_weights


def weight_findings(opened: Opened) -> list[Finding]:
    """Only missing, misshapen and non-finite tensors stop the job."""
    stop_on_errors(opened.findings)
    measured = addressed(check_weights(opened.checkpoint, opened.advice).findings, opened.arguments)
    findings = [*opened.findings, *as_warnings([*check_config(opened), *measured])]
    stop_on_errors(findings)
    return findings


def checked_folder(folder: Path, names: Sequence[str], inputs: Sequence[Path], force: bool) -> Path:
    """`folder`, once it is known that files of these names may be written there."""
    there = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not there.is_dir():
        raise WeightportError(f"{there} is not a folder.", "Give -o a folder.", str(there))
    by_place = {path.resolve(): path for path in inputs}
    outputs = [(folder / name, by_place.get((folder / name).resolve())) for name in names]
    for path, same in sorted(outputs, key=lambda pair: pair[1] is None):  # what --force cannot help is first
        check_output(path, force=force, inputs=[same] if same else [])
    return folder
