"""From a file to a canonical checkpoint, with an account of every tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from weightport.configs.config import Config
from weightport.configs.options import OptionAccount
from weightport.containers.reading import read_tensors
from weightport.documents import encoding_notes
from weightport.model import names
from weightport.model.architecture import Architecture, from_names, infer
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import INPUT_FIELDS
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.model.family import Stated
from weightport.model.findings import Finding
from weightport.model.options import CheckpointArgument, ReadOptions, check_keywords
from weightport.model.seen_images import marks_in
from weightport.model.shell import quote
from weightport.model.tensors import TensorFile
from weightport.model.words import counted
from weightport.named_tensors.wrappers import unwrapped
from weightport.passes.named import named_pass
from weightport.reading import accounting as accounts
from weightport.reading import timm_bodies, unsupported
from weightport.reading.advice import advice
from weightport.reading.altered_weights import refuse_altered_file, refuse_altered_layers
from weightport.reading.assembling import Assembly, assemble
from weightport.reading.config_options import option_account, unread_options
from weightport.reading.config_search import gather, given_config, signs_of
from weightport.reading.evidence import Evidence
from weightport.reading.file_warnings import changed_architecture, file_warnings
from weightport.reading.flags import check_band_flags, file_flags, stated_conventions
from weightport.reading.graph_files import prepared_for_tables, symbol_beside
from weightport.reading.matching import Match
from weightport.reading.missing_keys import missing_keys
from weightport.reading.networks import Network, choose_network, find_networks
from weightport.reading.other_networks import refuse_other_networks
from weightport.reading.shape_check import convention_remedy, misshapen
from weightport.reading.timm_bodies import Choice
from weightport.tables.layouts import available_layouts, layout_named, own_format
from weightport.tables.storage import to_canonical


@dataclass(frozen=True)
class Opened:
    """
    Attributes:
        complete: nothing is missing or misshapen, so the network can be built.
        wrapper: what stands before the layout's own names in the file.
        networks: the names of all the networks in the file.
        options: of its config.
    """

    checkpoint: Checkpoint
    accounting: accounts.Accounting
    evidence: Evidence
    findings: tuple[Finding, ...]
    complete: bool
    wrapper: str
    networks: tuple[str, ...]
    options: OptionAccount

    @property
    def file(self) -> TensorFile:
        return self.evidence.file

    @property
    def layout(self) -> str:
        return self.evidence.match.table.name

    @property
    def format(self) -> str:
        return own_format(self.evidence.match.table, self.file.container)

    @property
    def config(self) -> Config | None:
        return self.evidence.given or self.evidence.beside

    @property
    def inputs(self) -> list[Path]:
        """The files that were read, which no output may replace."""
        configs = (Path(file) for one in self.evidence.configs for file in (one.origin, *one.other_files))
        optional = (symbol_beside(self.file), self.evidence.match.table.path)
        return [*self.file.files, *configs, *filter(None, optional)]

    def advice(self, **conventions: Any) -> str:
        """The flag, and the config lines or the conversion, that give the conventions these values."""
        return advice(self.evidence, self.checkpoint.arguments, self.checkpoint.conventions, conventions)


def open_checkpoint(
    source: CheckpointArgument, reading: ReadOptions | None = None, *, only_backbone: bool = False
) -> Opened:
    return open_tensors(read_tensors(source), reading or {}, only_backbone=only_backbone)


def open_tensors(file: TensorFile, reading: ReadOptions, *, only_backbone: bool = False) -> Opened:
    """Holes and misfits are findings. A network that is not supported raises UnknownNetwork."""
    check_keywords(reading)
    try:
        return _open_any_body(file, reading, only_backbone)
    except unsupported.UnknownNetwork as refusal:
        if refusal.spares_backbone:
            refusal.advise_first(_backbone_offer(file, reading))
        raise


def _backbone_offer(file: TensorFile, reading: ReadOptions) -> str:
    """The backbone is tried first, so that the advice does not lead to a second refusal."""
    try:
        opened = _open_any_body(file, reading, only_backbone=True)
        stop_on_errors(opened.findings)
    except WeightportError as error:
        return f"Its backbone cannot be taken either: {error.message}"
    command = f"weightport convert {opened.checkpoint.arguments} --only backbone --to FORMAT"
    return f"Its backbone can be taken: {command}"


def _open_any_body(file: TensorFile, reading: ReadOptions, only_backbone: bool) -> Opened:
    """Our own families come first, unless something names an architecture that only timm builds."""
    named = timm_bodies.named_body(file, reading)
    if named and timm_bodies.needs_timm(named):
        return _open_named(file, reading, only_backbone, named)
    flagged = named if named and named.origin == "--body" else None
    try:
        opened = _open(
            file, reading, only_backbone, implied=timm_bodies.own_conventions(flagged) if flagged else {}
        )
    except unsupported.UnknownNetwork as refusal:
        if not refusal.spares_backbone and named and (flagged or not timm_bodies.misfit(file, named)):
            return _open_named(file, reading, only_backbone, named)
        if choice := timm_bodies.by_shapes(file, reading, may_be_damaged=refusal.closest is None):
            return _open(file, reading, only_backbone, choice)
        raise
    if flagged and opened.complete:
        timm_bodies.refuse_other_own(file, flagged, opened.checkpoint)
    if named or opened.evidence.stamp:
        return opened
    # A plain ViT has the shapes of some of timm's other models, so only a tensor more speaks for one.
    if unread := opened.accounting.unread:
        choice = timm_bodies.by_shapes(file, reading, may_be_damaged=False, placing=unread)
        return _open(file, reading, only_backbone, choice) if choice else opened
    if any(finding.rule in ("missing-tensors", "ambiguous-layout") for finding in opened.findings):
        return replace(opened, findings=(*opened.findings, *timm_bodies.other_body(file)))
    return opened


def _open_named(file: TensorFile, reading: ReadOptions, only_backbone: bool, named: Choice) -> Opened:
    """Whatever goes wrong, the likeliest cause is that the name is not the file's."""
    try:
        opened = _open(file, reading, only_backbone, named)
    except unsupported.UnknownNetwork as refusal:
        is_under_timm_keys = refusal.closest is None or refusal.closest.table.timm_keys is not None
        if is_under_timm_keys and not refusal.spares_backbone and (error := timm_bodies.misfit(file, named)):
            raise error from None
        raise
    is_doubtful = (not opened.complete or opened.accounting.unread) and opened.layout == "timm"
    if is_doubtful and (error := timm_bodies.misfit(file, named)):
        raise error
    return opened


def _open(
    file: TensorFile,
    reading: ReadOptions,
    only_backbone: bool,
    choice: Choice | None = None,
    implied: Mapping[str, Any] | None = None,
) -> Opened:
    """`choice` is the timm model to read it as. `implied` are conventions that follow from --body."""
    flags = stated_conventions(reading)
    given = given_config(Path(path)) if (path := reading.get("config")) else None
    file, findings = prepared_for_tables(file, reading)
    networks = _networks(file, reading, choice)
    network = choose_network(networks, reading.get("network"), file.source)
    match = network.match
    if choice := choice or timm_bodies.twin_in(file, match):
        timm_bodies.refuse_without_maps(file, choice.body)
        implied = timm_bodies.tag_input(choice)
    # An input that is stated in part is not mixed with the one that a name implies.
    is_stated = not flags.keys().isdisjoint(("range", "mean", "std"))
    flags = {n: v for n, v in (implied or {}).items() if not (is_stated and n in INPUT_FIELDS)} | flags
    refuse_altered_layers(file, match, only_backbone)
    unsupported.refuse_by_keys(file, match, only_backbone)
    kept = {name for name in match.modules() if not only_backbone or accounts.is_backbone(name)}
    evidence, unusable = gather(file, match, from_names(kept).traits, flags, given)
    options = option_account(evidence)
    unsupported.refuse_by_config(evidence, options, only_backbone)
    conventions, stated = evidence.conventions(), evidence.stated_architecture()
    if choice:
        stated = (*choice.body.stated, *stated)
        findings = [*findings, *timm_bodies.notes_on(evidence, choice, conventions)]

    stated_norm = None if conventions.source_of("norm") == "assumed" else conventions.norm
    assembly = assemble(file, match, stated_norm)
    expected = _expected(kept, assembly, stated)
    kept = {name for name in kept if name in expected.slots or name.startswith(names.EXTRA)}
    assembly = assembly.only(kept)
    missing = missing_keys(evidence, assembly, expected)
    arguments = " ".join([quote(file.source), *file_flags(reading)])
    checkpoint = Checkpoint({}, conventions, stated=stated, arguments=arguments)
    checkpoint = _with_modules(checkpoint, evidence, assembly, is_whole=not missing)
    if checkpoint.first_conv in checkpoint.modules:
        bands = checkpoint.conventions.bands
        flagged = stated_conventions(reading | {"input": None})
        evidence.check_bands(bands)
        check_band_flags(flagged, bands, f"{file.source} takes {counted(bands, 'band')}")
    others = [other for other in networks if other is not network]
    accounting = accounts.account(
        file, match, others, expected.slots, kept, missing, only_backbone=only_backbone
    )
    is_named = bool(reading.get("layout") or match.table.path)
    renamed = _renamed_keys(file, accounting)
    try:
        refuse_other_networks(
            evidence,
            expected,
            checkpoint,
            accounting,
            others,
            only_backbone=only_backbone,
            is_table_named=is_named,
        )
    except unsupported.UnknownNetwork as refusal:
        if renamed:
            refusal.advise_first("\n".join(renamed))
        raise
    unsupported.refuse_by_shapes(evidence, checkpoint)
    evidence, checkpoint = _with_flags_in_full(evidence, checkpoint)

    misfits = [] if missing or assembly.faults else misshapen(checkpoint)
    is_complete = not missing and not assembly.faults and not misfits
    if split := accounts.split_class_count(checkpoint, [name for name, _ in misfits]):
        findings, misfits = [*findings, split], []
    faults = [*assembly.faults, *((checkpoint.key_of(name), text) for name, text in misfits)]
    remedy = convention_remedy(checkpoint, [name for name, _ in misfits])
    texts = [name for one in evidence.configs for name in (one.origin, *one.other_files)]
    findings += [
        *unusable,
        *unread_options(evidence, options),
        *encoding_notes(map(Path, filter(None, [*texts, reading.get("mapping")]))),
        *accounts.missing_tensors(file.source, arguments, expected, accounting, renamed),
        *accounts.misshapen_tensors(file.source, faults, remedy),
        *accounts.unread_tensors(file, match.table.name, accounting),
        *accounts.ambiguous_layout(file.source, network),
        *accounts.several_networks(file.source, network, networks),
        *file_warnings(evidence, expected, checkpoint),
        *(changed_architecture(evidence, checkpoint) if is_complete and not only_backbone else ()),
    ]
    return Opened(
        _with_names(checkpoint, evidence) if is_complete else checkpoint,
        accounting,
        evidence,
        tuple(findings),
        is_complete,
        _wrapper(match),
        tuple(other.name for other in networks),
        options,
    )


def _renamed_keys(file: TensorFile, accounting: accounts.Accounting) -> tuple[str, ...]:
    if not (accounting.missing and accounting.unread):
        return ()
    from weightport.reading.near_misses import renamed_keys  # a sound file is spared the import

    return renamed_keys(file, accounting)


def _networks(file: TensorFile, reading: ReadOptions, choice: Choice | None) -> list[Network]:
    layouts = available_layouts(reading.get("mapping"))
    tables = list(layouts.values())
    if name := reading.get("layout"):
        tables = [layout_named(name, layouts)]
    elif reading.get("mapping"):
        tables = tables[:1]
    tables = timm_bodies.tables_for(file, tables, choice.body) if choice else tables
    networks = find_networks(file, tables, signs_of(file, tables))
    if not networks:
        refuse_altered_file(file, None)
        raise unsupported.no_network(file, tables)
    return networks


def _expected(kept: set[str], assembly: Assembly, stated: Stated) -> Architecture:
    """The network that the file was meant to hold, by its names."""
    by_names = infer(tuple((name, ()) for name in sorted(kept)), stated, is_whole=False)
    if by_names.neck is None or any(by_names.neck.slots()):
        return by_names
    # Only widths tell a detector that has lost its neck from one that needs none.
    shapes = tuple((name, module.weight.shape) for name, module in assembly.modules.items() if name in kept)
    by_shapes = infer(shapes, stated, is_whole=False)
    return by_shapes if by_shapes.neck and by_shapes.neck.NAME != by_names.neck.NAME else by_names


def _wrapper(match: Match) -> str:
    """In the user's spelling: the path up to the first name that the table reads."""
    path = next(iter(match.places))
    parts, key = path.split("."), unwrapped(path)[len(match.prefix) :]
    tails = (".".join(parts[start:]) for start in reversed(range(len(parts))))
    return next((path.removesuffix(tail) for tail in tails if unwrapped(tail) == key), match.prefix)


def _with_modules(empty: Checkpoint, evidence: Evidence, assembly: Assembly, *, is_whole: bool) -> Checkpoint:
    table, ratios = evidence.match.table, len(empty.conventions.anchor_ratios)
    checkpoint = empty.with_modules(to_canonical(assembly.modules, evidence.storage(), ratios))
    bands = checkpoint.architecture.body.in_channels
    checkpoint = replace(checkpoint, conventions=checkpoint.conventions.for_bands(bands))
    for name in table.passes if is_whole else ():
        checkpoint = named_pass(name, table.name).read(checkpoint)
    return checkpoint


def _with_flags_in_full(evidence: Evidence, checkpoint: Checkpoint) -> tuple[Evidence, Checkpoint]:
    head = checkpoint.architecture.head
    full = head.in_full(checkpoint.conventions) if head else {}
    if stated := {name: value for name, value in full.items() if name in evidence.flags}:
        evidence = replace(evidence, flags={**evidence.flags, **stated})
        checkpoint = replace(checkpoint, conventions=checkpoint.conventions.updated(stated, "flag"))
    return evidence, checkpoint


def _with_names(checkpoint: Checkpoint, evidence: Evidence) -> Checkpoint:
    architecture, class_names = checkpoint.architecture, evidence.class_names()
    keypoint_names = evidence.stamp.keypoint_names if evidence.stamp else ()
    return replace(
        checkpoint,
        seen_images=marks_in(evidence.stamp.seen_images if evidence.stamp else ""),
        threshold=evidence.stamp.threshold if evidence.stamp else None,
        is_repaired=bool(evidence.stamp and evidence.stamp.repaired),
        class_names=class_names if len(class_names) == architecture.classes else (),
        keypoint_names=keypoint_names if len(keypoint_names) == architecture.keypoints else (),
    )
