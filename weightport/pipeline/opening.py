"""From a file to a canonical checkpoint, with an account of every tensor."""

from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote
from typing import Any

from weightport.configs.config import Config
from weightport.containers.reading import read_tensors
from weightport.documents import encoding_notes
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.findings import Finding
from weightport.model.reading import PathArgument, Reading
from weightport.model.tensors import TensorFile
from weightport.passes.named import named_pass
from weightport.pipeline import accounting as accounts
from weightport.pipeline import refusals
from weightport.pipeline.advice import advice
from weightport.pipeline.cautions import cautions
from weightport.pipeline.evidence import Evidence
from weightport.pipeline.flags import file_flags, stated_conventions
from weightport.pipeline.gathering import gather, given_config, signs_of
from weightport.pipeline.layouts import available_layouts, layout_named, own_format
from weightport.pipeline.missing import missing_keys
from weightport.pipeline.naming import prepared_for_tables, symbol_beside
from weightport.tables.assembling import Assembly, assemble
from weightport.tables.matching import Match
from weightport.tables.networks import Network, choose_network, find_networks, unwrapped
from weightport.tables.shapes import misshapen
from weightport.tables.storage import to_canonical
from weightport.tables.table import traits_of


@dataclass(frozen=True)
class Opened:
    """
    Attributes:
        complete: nothing is missing or misshapen, so the network can be built.
        wrapper: what stands before the layout's own names in the file.
        networks: the names of all the networks in the file.
        arguments: the file, with the flags that chose what to read of it, for a suggested command.
    """

    checkpoint: Checkpoint
    accounting: accounts.Accounting
    evidence: Evidence
    findings: tuple[Finding, ...]
    complete: bool
    wrapper: str
    networks: tuple[str, ...]
    arguments: str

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
        return [self.file.path, *self.file.parts, *configs, *filter(None, optional)]

    def advice(self, **conventions: Any) -> str:
        """The flag, and the config lines or the conversion, that give the conventions these values."""
        return advice(self.evidence, self.arguments, self.checkpoint.conventions, conventions)


def open_checkpoint(
    source: PathArgument, reading: Reading | None = None, *, only_backbone: bool = False
) -> Opened:
    return open_tensors(read_tensors(source), reading or {}, only_backbone=only_backbone)


def open_tensors(file: TensorFile, reading: Reading, *, only_backbone: bool = False) -> Opened:
    """Holes and misfits are findings. A network that is not supported raises UnknownNetwork."""
    if unknown := set(reading) - set(Reading.__annotations__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    stated = stated_conventions(reading)
    given = given_config(Path(path)) if (path := reading.get("config")) else None
    file, findings = prepared_for_tables(file, reading)
    networks = _networks(file, reading)
    network = choose_network(networks, reading.get("network"), file.source)
    match = network.match
    refusals.refuse_by_keys(file, match, only_backbone)
    kept = {slot.module for slot in match.slots.values() if not only_backbone or _is_backbone(slot.module)}
    evidence, unusable = gather(file, match, traits_of(kept), stated, given)
    refusals.refuse_by_config(evidence, only_backbone)

    conventions = evidence.conventions()
    stated_norm = None if conventions.source_of("norm") == "assumed" else conventions.norm
    assembly = assemble(file, match, stated_norm).only(kept)
    missing = missing_keys(evidence, assembly)
    checkpoint = _canonical(evidence, assembly, conventions, is_whole=not missing)
    refusals.refuse_by_shapes(evidence, checkpoint.modules)
    problems = [(b, f"{a} and {b} name one tensor, and differ") for a, b in assembly.conflicts]
    misfits = [] if missing else misshapen(checkpoint)
    is_complete = not missing and not problems and not misfits
    if [name for name, _ in misfits] == ["box.deltas"] and (split := accounts.split_class_count(checkpoint)):
        findings.append(split)
    else:
        problems += [(checkpoint.key_of(name), text) for name, text in misfits]

    others = [other for other in networks if other is not network]
    accounting = accounts.account(file, match, others, missing, kept if only_backbone else None)
    arguments = " ".join([quote(file.source), *file_flags(reading)])
    texts = [name for one in evidence.configs for name in (one.origin, *one.other_files)]
    findings += [
        *unusable,
        *encoding_notes(map(Path, filter(None, [*texts, reading.get("mapping")]))),
        *accounts.missing_tensors(file.source, arguments, evidence.traits, accounting),
        *accounts.misshapen_tensors(file.source, problems),
        *accounts.unread_tensors(file, match.table.name, accounting),
        *accounts.ambiguous_layout(file.source, network),
        *accounts.several_networks(file.source, network, networks),
        *cautions(evidence, assembly, checkpoint),
    ]
    return Opened(
        _with_names(checkpoint, evidence) if is_complete else checkpoint,
        accounting,
        evidence,
        tuple(findings),
        is_complete,
        _wrapper(match),
        tuple(other.name for other in networks),
        arguments,
    )


def _is_backbone(name: str) -> bool:
    """An `extra.` module is named after the component that it serves, if not the backbone."""
    return names.component_of(name.removeprefix("extra.")) == "backbone"


def _networks(file: TensorFile, reading: Reading) -> list[Network]:
    layouts = available_layouts(reading.get("mapping"))
    tables = list(layouts.values())
    if name := reading.get("layout"):
        tables = [layout_named(name, layouts)]
    elif reading.get("mapping"):
        tables = tables[:1]
    networks = find_networks(file, tables, signs_of(file, tables))
    if not networks:
        raise refusals.no_network(file, tables)
    return networks


def _wrapper(match: Match) -> str:
    """In the user's spelling: the path up to the first name that the table reads."""
    path = next(iter(match.slots))
    parts, key = path.split("."), unwrapped(path)[len(match.prefix) :]
    tails = (".".join(parts[start:]) for start in reversed(range(len(parts))))
    return next((path.removesuffix(tail) for tail in tails if unwrapped(tail) == key), match.prefix)


def _canonical(
    evidence: Evidence, assembly: Assembly, conventions: Conventions, *, is_whole: bool
) -> Checkpoint:
    table = evidence.match.table
    storage = table.facts(evidence.match.traits).storage
    checkpoint = Checkpoint(
        to_canonical(assembly.modules, storage, len(conventions.anchor_ratios)), conventions
    )
    for name in table.passes if is_whole else ():
        checkpoint = named_pass(name, table.name).read(checkpoint)
    return checkpoint


def _with_names(checkpoint: Checkpoint, evidence: Evidence) -> Checkpoint:
    architecture, class_names = checkpoint.architecture, evidence.class_names()
    keypoint_names = evidence.stamp.keypoint_names if evidence.stamp else ()
    return replace(
        checkpoint,
        class_names=class_names if len(class_names) == architecture.classes else (),
        keypoint_names=keypoint_names if len(keypoint_names) == architecture.keypoints else (),
    )
