"""Networks that are recognised and not supported. Each is refused by name."""

from weightport.configs.framework import framework_named
from weightport.configs.options import OptionAccount
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.shapes import Shapes
from weightport.model.tensors import TensorFile
from weightport.reading.evidence import Evidence
from weightport.reading.matching import Match
from weightport.reading.other_bodies import body_name
from weightport.tables.table import Table

KEEP_NAMES = (
    "To change only its file format, convert with --keep-names.\n"
    "For any network, `diff` compares two files, `map` drafts a table to another model's names, "
    "and `convert --rename` applies it."
)

OWN_TABLE = (
    "If it is a supported network under key names of your own, pass --mapping with a table of those names. "
    "`weightport map --as-mapping` drafts one."
)


class UnknownNetwork(WeightportError):
    """The file holds tensors, but no network that can be built.

    Attributes:
        closest: the nearest reading, if any.
        spares_backbone: the cause lies outside the backbone.
    """

    closest: Match | None = None
    spares_backbone = False

    def advise_first(self, advice: str) -> None:
        self.remedy = f"{advice}\n{self.remedy}"
        self.args = (self.message, self.remedy, self.where)


def no_network(file: TensorFile, tables: list[Table]) -> UnknownNetwork:
    name = body_name(file.tensors)
    seen = f"It looks like {name}" if name else f"Its first keys: {', '.join(list(file.tensors)[:3])}"
    reader = f"the {tables[0].name} table" if len(tables) == 1 else "weightport"
    message = f"{file.source} holds no network that {reader} recognises. {seen}."
    return UnknownNetwork(message, f"{OWN_TABLE}\n{KEEP_NAMES}", file.source)


def refusal(
    file: TensorFile,
    match: Match | None,
    claim: str,
    *,
    backbone_is_usable: bool,
    advice: str = "",
    otherwise: str = KEEP_NAMES,
) -> UnknownNetwork:
    """`otherwise` is what works on any file. `open_tensors` tries a usable backbone, and offers it."""
    remedy = "\n".join(filter(None, (advice, otherwise)))
    error = UnknownNetwork(f"{claim}, which weightport does not support.", remedy, file.source)
    error.closest, error.spares_backbone = match, backbone_is_usable
    return error


def refuse_by_keys(file: TensorFile, match: Match, only_backbone: bool) -> None:
    for variant, patterns in match.table.other_bodies.items():
        if paths := match.unread_matching(patterns):
            claim = f"{file.source} has {variant} ({file.tensors[paths[0]].key})"
            raise refusal(file, match, claim, backbone_is_usable=False)
    for variant, patterns in () if only_backbone else match.table.other_heads.items():
        if paths := match.unread_matching(patterns):
            verb = "is" if variant.startswith("a detector") else "has the heads of"
            claim = f"{file.source} {verb} {variant} ({file.tensors[paths[0]].key})"
            raise refusal(file, match, claim, backbone_is_usable=True)


def refuse_by_config(evidence: Evidence, options: OptionAccount, only_backbone: bool) -> None:
    """Dilation changes where kernels are applied and not what they hold, so the backbone stays usable."""
    stops = {"body": True, "dilation": not only_backbone, "heads": "detector" in evidence.traits}
    asked = [(one.where, one.key, one.means, one.refuses) for one in options.unread]
    # The obstacles are to our own families. timm builds its own models as their configs say.
    is_timms = evidence.match.table.timm_keys is not None and "timm" in evidence.traits
    for config in () if is_timms else evidence.configs[:1]:
        asked += [(config.where(one[0]), *one) for one in framework_named(config.framework).obstacles(config)]
    for where, key, reason, part in asked:
        if stops.get(part):
            claim = f"{where}: {key} asks for {reason}"
            raise refusal(evidence.file, evidence.match, claim, backbone_is_usable=part != "body")


def refuse_by_shapes(evidence: Evidence, checkpoint: Checkpoint) -> None:
    architecture = checkpoint.architecture
    shapes = Shapes({name: module.weight.shape for name, module in checkpoint.modules.items()})
    if architecture.head and (variant := architecture.head.unsupported(shapes, architecture.body)):
        claim = f"{evidence.file.source} is {variant}"
        raise refusal(evidence.file, evidence.match, claim, backbone_is_usable=True)
