"""Networks that are recognised and not supported. Each is refused by name."""

from shlex import quote

from weightport.configs.framework import framework_named
from weightport.configs.options import OptionAccount
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.families import BODIES
from weightport.model.shapes import Shapes
from weightport.model.tensors import TensorFile
from weightport.reading.evidence import Evidence
from weightport.reading.matching import Match
from weightport.tables.table import Table

_KEEP_NAMES = "To move it between containers unchanged, convert with --keep-names."


class UnknownNetwork(WeightportError):
    """The file holds tensors, but no network that can be built. `closest` is the nearest reading, if any."""

    closest: Match | None = None


def known_bodies() -> str:
    return " or ".join(sorted({body.TITLE for body in BODIES}))


def no_network(file: TensorFile, tables: list[Table]) -> UnknownNetwork:
    keys = ", ".join(list(file.tensors)[:3])
    which = f"the {tables[0].name} table" if len(tables) == 1 else "any table"
    return UnknownNetwork(
        f"{file.source} holds no {known_bodies()} under the names of {which}. Its first keys: {keys}.",
        f"{_KEEP_NAMES} If it is such a network under other names, write a table and pass --mapping.",
        file.source,
    )


def _unsupported(file: TensorFile, match: Match, claim: str, *, backbone_is_usable: bool) -> UnknownNetwork:
    offer = f"Its backbone can be taken: weightport convert {quote(file.source)} --only backbone --to FORMAT"
    error = UnknownNetwork(
        f"{claim}, which weightport does not support.",
        offer if backbone_is_usable else _KEEP_NAMES,
        file.source,
    )
    error.closest = match
    return error


def refuse_by_keys(file: TensorFile, match: Match, only_backbone: bool) -> None:
    for variant, patterns in match.table.other_bodies.items():
        if paths := match.unread_matching(patterns):
            claim = f"{file.source} has {variant} ({file.tensors[paths[0]].key})"
            raise _unsupported(file, match, claim, backbone_is_usable=False)
    for variant, patterns in () if only_backbone else match.table.other_heads.items():
        if paths := match.unread_matching(patterns):
            claim = f"{file.source} has the heads of {variant} ({file.tensors[paths[0]].key})"
            raise _unsupported(file, match, claim, backbone_is_usable=True)


def refuse_by_config(evidence: Evidence, options: OptionAccount, only_backbone: bool) -> None:
    """Dilation changes where kernels are applied and not what they hold, so the backbone stays usable."""
    stops = {"body": True, "dilation": not only_backbone, "heads": "detector" in evidence.traits}
    asked = [(one.where, one.key, one.means, one.refuses) for one in options.unread]
    for config in evidence.configs[:1]:
        asked += [(config.where(one[0]), *one) for one in framework_named(config.framework).obstacles(config)]
    for where, key, reason, part in asked:
        if stops.get(part):
            claim = f"{where}: {key} asks for {reason}"
            raise _unsupported(evidence.file, evidence.match, claim, backbone_is_usable=part != "body")


def refuse_by_shapes(evidence: Evidence, checkpoint: Checkpoint) -> None:
    architecture = checkpoint.architecture
    shapes = Shapes({name: module.weight.shape for name, module in checkpoint.modules.items()})
    if architecture.head and (variant := architecture.head.unsupported(shapes, architecture.body)):
        claim = f"{evidence.file.source} is {variant}"
        raise _unsupported(evidence.file, evidence.match, claim, backbone_is_usable=True)
