"""`convert`: write a checkpoint in another framework's format, with its config."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack

from weightport.api.description import Description
from weightport.api.onnx_options import OnnxOptions
from weightport.containers.reading import read_tensors
from weightport.files import check_outputs, replacing
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import ChecksFailed, WeightportError, stop_on_errors
from weightport.model.findings import Finding
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions, given_options
from weightport.model.results import Progress, silent
from weightport.model.shell import quote
from weightport.model.tensors import TensorFile
from weightport.model.thresholds import checked_threshold
from weightport.named_tensors.wrappers import TRAINING_STATE, own_tensors
from weightport.reading.convert_checks import checked_structure, value_findings
from weightport.reading.flags import against_flags
from weightport.reading.in_channels import adapted_bands, assumed_bands, open_adapted
from weightport.reading.opening import Opened, open_tensors
from weightport.reading.unsupported import UnknownNetwork
from weightport.rules.values import non_finite_weights
from weightport.tables.layouts import ONNX, available_layouts, extension_of, find_container, find_target
from weightport.writing.keep_names import repack, repacking_findings, repacking_notes
from weightport.writing.output_paths import conversion_outputs, misleading_ending, named_output
from weightport.writing.plan_checks import plan_findings
from weightport.writing.planning import Difference, plan_conversion
from weightport.writing.saving import writing


@dataclass(frozen=True, kw_only=True)
class Conversion(Description):
    """`outputs` has the weights first; after a dry run, it has the paths that would be written.

    `reduction` is what a float16 or int8 ONNX file was measured to cost and gain.
    """

    format: str
    outputs: tuple[Path, ...]
    written: bool
    differences: tuple[Difference, ...] = ()
    renamed_by: Path | None = None
    reduction: Mapping[str, Any] | None = None

    def json_fields(self) -> dict[str, Any]:
        return {
            "outputs": [str(path) for path in self.outputs],
            "written": self.written,
            **super().json_fields(),
            "differences": [asdict(difference) for difference in self.differences],
            **({"reduction": dict(self.reduction)} if self.reduction else {}),
        }


def convert(
    checkpoint: CheckpointArgument,
    to: str,
    output: PathArgument | None = None,
    *,
    only: Literal["backbone"] | None = None,
    fold_input: bool = False,
    in_channels: int | None = None,
    image_size: int | None = None,
    threshold: float | None = None,
    calib: PathArgument | None = None,
    precision: str = "float32",
    plain_resize: bool = False,
    keep_names: bool = False,
    rename: PathArgument | None = None,
    reverse: bool = False,
    dry_run: bool = False,
    force: bool = False,
    strict: bool = False,
    progress: Progress = silent,
    **reading: Unpack[ReadOptions],
) -> Conversion:
    """Write a checkpoint in the format `to`, and beside it the target's config.

    `threshold` is stored with a detector. For ONNX, `calib` holds images on which the file is checked and an
    int8 one is calibrated, and `plain_resize` does without the antialiased Resize operator.

    Raises ChecksFailed, having written nothing, if tensors are missing, misshapen or not finite; with
    `strict`, on any warning too.
    """
    if only not in (None, "backbone"):
        raise WeightportError(f"--only takes backbone, not {only}.")
    if reverse and rename is None:
        raise WeightportError(
            "--reverse applies a rename table backwards, and none was given.", "Give the table with --rename."
        )
    onnx = OnnxOptions(calib, precision, plain_resize)
    onnx.check(is_onnx=to == ONNX and not keep_names and rename is None)
    threshold = checked_threshold(threshold)
    if keep_names or rename is not None:
        table = None if rename is None else Path(rename)
        if (
            only
            or fold_input
            or (in_channels, image_size, threshold) != (None, None, None)
            or given_options(reading)
            or (keep_names and table)
        ):
            flag = "--rename" if table else "--keep-names"
            raise WeightportError(
                f"{flag} copies tensors without reading them as a network, so other options do not apply.",
                f"Leave out either {flag} or the other options.",
            )
        return _repack(checkpoint, to, output, table, reverse, dry_run=dry_run, force=force, strict=strict)

    if fold_input and to == ONNX:
        raise WeightportError("An ONNX file holds its own preprocessing.", "Leave out --fold-input.")
    if image_size is not None and to == ONNX:
        raise WeightportError("An ONNX file takes images of any size.", "Leave out --image-size.")
    mapping = reading.get("mapping")
    target = None if to == ONNX else find_target(to, available_layouts(mapping))
    own_table = target.table.path if target else None
    file = read_tensors(checkpoint)
    adapted = open_adapted(lambda how: _open(file, how, only == "backbone", own_table), reading, in_channels)
    opened, source = adapted.opened, _with_threshold(adapted.checkpoint, threshold, file.source)
    findings = [*checked_structure(opened), *adapted_bands(adapted), *assumed_bands(opened.checkpoint)]
    reading |= dict.fromkeys(adapted.stated)  # type: ignore[typeddict-item]
    if opened.evidence.match.table.path is None and own_table:
        reading["mapping"] = None
    plan = (
        plan_conversion(source, target, fold_all_input=fold_input, image_size=image_size) if target else None
    )
    outputs = conversion_outputs(output, opened.file.source, target)
    inputs = [*opened.inputs, *([Path(mapping)] if mapping else [])]
    check_outputs(outputs, force=force, inputs=inputs, configs_of=outputs[0], dry_run=dry_run)
    findings += misleading_ending(outputs[0], target.container if target else ONNX)
    audit = against_flags(reading) + [f"--mapping {quote(str(mapping))}"] * bool(own_table)

    # Checking the values takes as long as the disk does, so the two overlap.
    with writing(plan, outputs, {}, force=force) if plan and not dry_run else nullcontext():
        findings += value_findings(opened)
        stop_on_errors(findings)
        if plan:
            findings += plan_findings(plan, quote(opened.file.source), quote(str(outputs[0])), audit)
        _stop_if_failed(findings, strict)
    reduction = None
    if not plan and not dry_run:
        with replacing(outputs[0], force=force) as temporary:
            reduction, exported = onnx.export(source, temporary, progress)
            _stop_if_failed(exported, strict)
        findings += exported

    dropped = plan.dropped if plan else ()
    components = opened.accounting.components()
    return Conversion(
        findings=tuple(findings),
        source=opened.file.source,
        notes=opened.file.notes,
        format=target.format if target else ONNX,
        outputs=outputs,
        written=not dry_run,
        layout=opened.layout,
        architecture=str(source.architecture),
        components={name: counts for name, counts in components.items() if name not in dropped},
        dropped={name: components[name][0] for name in dropped} | opened.accounting.dropped_counts(),
        conventions=source.conventions,
        shown_conventions=source.relevant_conventions(),
        followed_options=opened.options.followed,
        differences=plan.differences if plan else (),
        threshold=source.threshold,
        reduction=reduction,
    )


def _open(file: TensorFile, reading: ReadOptions, only_backbone: bool, own_table: Path | None) -> Opened:
    """The target's `own_table` reads too only if --from names it, or no built-in one finds a network."""
    if own_table and reading.get("layout") != own_table.stem:
        built_in = reading | {"mapping": None}
        try:
            return open_tensors(file, built_in, only_backbone=only_backbone)
        except UnknownNetwork as refusal:
            if refusal.closest or reading.get("layout"):
                raise
    return open_tensors(file, reading, only_backbone=only_backbone)


def _stop_if_failed(findings: list[Finding], strict: bool) -> None:
    stop_on_errors(findings)
    if strict and any(finding.severity == "warning" for finding in findings):
        raise ChecksFailed(findings)


def _with_threshold(checkpoint: Checkpoint, threshold: float | None, source: str) -> Checkpoint:
    if threshold and checkpoint.architecture.head is None:
        raise WeightportError(
            f"A threshold needs a detector, and the output from {source} has no box head.",
            "Leave out --threshold.",
        )
    return replace(checkpoint, threshold=threshold) if threshold else checkpoint


def _repack(
    checkpoint: CheckpointArgument,
    to: str,
    output: PathArgument | None,
    table: Path | None,
    reverse: bool,
    *,
    dry_run: bool,
    force: bool,
    strict: bool,
) -> Conversion:
    """Under the file's own names, or those that a rename table gives."""
    container, file = find_container(to, "--rename" if table else "--keep-names"), read_tensors(checkpoint)
    label = table.stem + "-reversed" * reverse if table else ""
    path = named_output(output, file.source, label, extension_of(container))
    check_outputs([path], force=force, inputs=[*file.files, *filter(None, [table])], dry_run=dry_run)
    if table:
        from weightport.writing.renaming import renamed_tensors

        tensors, read, dropped, notes, findings = renamed_tensors(file, table, reverse)
        # A stamp speaks of the old names. transformers reads `format`.
        file = replace(file, metadata={key: text for key, text in file.metadata.items() if key == "format"})
    else:
        tensors, notes, findings = own_tensors(file), (), []
        read, left = (len(tensors), len(tensors)), len(file.tensors) - len(tensors)
        dropped = {TRAINING_STATE: left} if left else {}
    findings += [*repacking_findings(file, tensors, container), *misleading_ending(path, container)]
    # An optimizer's state or a best score may well be infinite, so this does not stop a plain copy.
    findings += [replace(found, severity="warning") for found in non_finite_weights(tensors.values())]
    _stop_if_failed(findings, strict)
    if not dry_run:
        repack(file, tensors, container, path, force=force)
    return Conversion(
        findings=tuple(findings),
        source=file.source,
        notes=(*notes, *repacking_notes(file, container)),
        format=container,
        outputs=(path,),
        written=not dry_run,
        components={"tensors": read},
        dropped=dropped,
        renamed_by=table,
    )
