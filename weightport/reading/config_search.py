"""Finds a checkpoint's configs and stamps: given with --config, inside the file, or beside it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import STAMP_COMMENT, STAMP_KEY, USER_FRAMEWORKS, framework_named
from weightport.configs.reading import parse_config, read_config, recognised
from weightport.documents import read_text
from weightport.model.architecture import Traits
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.stamps import Stamp
from weightport.model.tensors import TensorFile
from weightport.reading.evidence import Evidence
from weightport.reading.matching import Match
from weightport.reading.output_folders import config_nearby, folder_configs
from weightport.reading.pickled_module import config_of_module
from weightport.tables.table import Table


def embedded_stamp(file: TensorFile) -> Stamp | None:
    return Stamp.parse(file.metadata[STAMP_KEY], file.source) if STAMP_KEY in file.metadata else None


def given_config(path: Path) -> Config:
    config = read_config([path], USER_FRAMEWORKS)
    is_hydra = config.framework == "mmdet" and "model._target_" in config.lines  # its keys look alike
    if not config.framework or is_hydra or _is_lazy_python(path):
        raise WeightportError(
            f"{path} is not a Detectron, Detectron2, MMDetection or tensorpack config that can be read: "
            "it describes no model, or only running it would.",
            "Give the config that builds the model. For one of Detectron2's Python (lazy) configs, give the "
            "config.yaml that its run saved.",
            str(path),
        )
    return config


def _is_lazy_python(path: Path) -> bool:
    imports = r"^(from|import) detectron2\b|^from \.[\w.]* import .*\bmodel\b"
    return path.suffix == ".py" and re.search(imports, read_text(path), re.MULTILINE) is not None


def config_inside(file: TensorFile, table: Table) -> Config | None:
    for key in table.embedded.get("config", ()):
        if isinstance(text := file.metadata.get(key), str):
            extension = framework_named(table.config).extension
            config = recognised(parse_config(text, f"{file.source}[{key}]", extension, None), [table.config])
            return config if config.framework else None
    return None


def config_beside(file: TensorFile, table: Table) -> Config | None:
    """Only the layout's own kind of config counts: a script or a log may share the stem."""
    if file.path is None:
        return None
    name = table.config or "plain"
    framework = framework_named(name)
    extensions = {framework.extension, framework.extension.replace(".yaml", ".yml")}
    own = [path for path in framework.paths(file.path) if path.is_file() and path.stem == file.path.stem]
    paths = own or sorted(path for path in file.beside if path.suffix in extensions)
    if not paths and not _describes_itself(file, table) and (dumped := folder_configs(file.path, name)[0]):
        paths = [dumped]
    if framework.is_ours_only:
        paths = [path for path in paths if _bears_stamp(path)]
    config = read_config(paths, [name]) if paths else None
    if config is None or not config.framework:
        return None
    is_for_another = config.stamp and Stamp.parse(config.stamp, config.origin).layout != table.name
    return None if is_for_another else config


def _describes_itself(file: TensorFile, table: Table) -> bool:
    """Then a config that merely shares its folder adds nothing, and may be a later run's."""
    return any(key in file.metadata for key in (STAMP_KEY, *table.embedded.get("config", ())))


def _bears_stamp(path: Path) -> bool:
    try:
        return STAMP_COMMENT in read_text(path)
    except WeightportError:
        return True  # reading it as a config will say what is wrong


def gather(
    file: TensorFile, match: Match, traits: Traits, flags: Mapping[str, Any], given: Config | None
) -> tuple[Evidence, list[Finding]]:
    """The evidence, and a warning for each config that was found unasked and cannot be used."""
    evidence = Evidence(file, match, traits, flags, given, None, None, embedded_stamp(file), None)
    findings = []
    finders = (
        ("inside", lambda: config_inside(file, match.table) or config_of_module(file, match)),
        ("beside", lambda: config_beside(file, match.table)),
    )
    for place, find in finders:
        try:
            if config := find():
                evidence.values_of(config)
                stamp = Stamp.parse(config.stamp, config.origin) if config.stamp else None
                found: dict[str, Any] = {place: config} | (
                    {"beside_stamp": stamp} if place == "beside" else {}
                )
                evidence = replace(evidence, **found)
        except WeightportError as error:
            findings.append(unreadable_config(error, place))
    if file.path and not (evidence.configs or evidence.stamp or findings):
        findings += config_nearby(file.source, folder_configs(file.path, match.table.config)[1])
    return evidence, findings


@rule("unreadable-config")
def unreadable_config(error: WeightportError, place: str) -> Finding:
    """A config inside or beside the checkpoint, or a base that a config names, could not be read.

    The conventions that it would have settled stay assumed. A Python config is parsed and never run, so a
    value that it computes in a function, a loop or a branch is not known either.
    """
    return Finding.warning(
        "unreadable-config",
        where=error.where,
        message=f"The config {place} the checkpoint was not used. {error.message}",
        remedy="Correct it, or state the conventions with flags.",
    )


def signs_of(file: TensorFile, tables: Iterable[Table]) -> list[str]:
    """What tells apart layouts with the same names: metadata, and whose stamp or config the file has."""
    stamp = embedded_stamp(file)
    signs = [*file.metadata, *([f"layout:{stamp.layout}"] if stamp else [])]
    for table in (table for table in tables if table.signs):
        try:
            config = None if stamp else config_beside(file, table)
            signs += [f"config:{table.config}"] * bool(config or (stamp and stamp.layout == table.name))
            signs += [f"layout:{table.name}"] * bool(config and config.stamp)
        except WeightportError:
            continue  # reported later, if this turns out to be the layout
    return signs
