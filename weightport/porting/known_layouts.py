"""Convert a source to the target's layout where both are known, and report the settings that differ."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import as_text, same_value
from weightport.model.conventions import INPUT_FIELDS, InputConvention
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.options import ReadOptions
from weightport.model.tensors import TensorFile
from weightport.reading.opening import Opened, open_tensors
from weightport.reading.unsupported import UnknownNetwork
from weightport.tables.layouts import OutputFormat
from weightport.tables.timm_rows import table_for
from weightport.writing.effects import is_slight
from weightport.writing.planning import Plan, plan_conversion


class KnownPair(NamedTuple):
    """`plan` converts the source to the target's layout."""

    source: Opened
    target: Opened
    plan: Plan


def known_pair(source: TensorFile, target: TensorFile, reading: ReadOptions) -> KnownPair | None:
    """The whole networks if possible, else their backbones. None without two layouts that convert."""
    for only_backbone in (False, True):
        try:
            ours = open_tensors(target, {}, only_backbone=only_backbone)
            theirs = open_tensors(source, reading, only_backbone=only_backbone)
        except UnknownNetwork:
            continue
        except WeightportError:
            if any(value for name, value in reading.items() if name != "network"):
                raise
            return None
        bodies = {type(opened.checkpoint.architecture.body) for opened in (theirs, ours)}
        if theirs.complete and ours.complete and len(bodies) == 1:
            try:
                output = OutputFormat(ours.layout, ours.evidence.match.table, "torch")
                return KnownPair(theirs, ours, plan_conversion(_spared(theirs.checkpoint, ours), output))
            except WeightportError:
                continue
    return None


def _spared(checkpoint: Checkpoint, target: Opened) -> Checkpoint:
    """With the layout's usual values for what must not be folded: the input, and an eps that both share."""
    table = table_for(target.evidence.match.table, checkpoint.architecture.body)
    facts = table.facts(checkpoint.architecture.traits)
    own, usual = checkpoint.conventions, facts.defaults.for_bands(checkpoint.conventions.bands)
    spared = list(INPUT_FIELDS)
    has_statistics = all(any(one.batch_norms()) for one in (checkpoint, target.checkpoint))
    spared += ["norm_eps"] * (
        has_statistics and same_value(own.norm_eps, target.checkpoint.conventions.norm_eps)
    )
    return replace(checkpoint, conventions=own.updated({name: getattr(usual, name) for name in spared}))


@rule("other-conventions")
def other_conventions(pair: KnownPair, *, is_converted: bool) -> Iterator[Finding]:
    """The weights were made for a network that computes differently from the target, in ways no tensor shows.

    Examples are the input's channel order and scale, and which convolution of a block has the stride. Both
    sides are in layouts that weightport knows, which is how it can tell. Change the target to match.
    `convert --to FORMAT` also writes a config that does.
    """
    theirs, ours = pair.source.checkpoint.conventions, pair.target.checkpoint.conventions
    is_one_layout = pair.source.layout == pair.target.layout
    if is_converted:  # what was folded into the weights no longer differs
        folded = [d.name for d in pair.plan.differences if d.treatment == "converted"]
        planned = pair.plan.checkpoint.conventions
        theirs = theirs.updated({n: getattr(planned, n) for n in folded if hasattr(planned, n)})
    relevant = set(pair.source.checkpoint.relevant_conventions()) - set(INPUT_FIELDS)
    differing = {
        name: values
        for name in pair.target.checkpoint.relevant_conventions()
        if name in relevant and not same_value(*(values := (getattr(theirs, name), getattr(ours, name))))
        if not is_one_layout or theirs.source_of(name) != "assumed"
    }
    items = {name: f"{as_text(needed)}, not {as_text(own)}" for name, (needed, own) in differing.items()}
    if is_converted:  # what the target's network lacks, such as a class token
        items |= {
            d.name: d.detail for d in pair.plan.differences if not d.exact and not hasattr(ours, d.name)
        }
    inputs = [(one.order, one.pixel_mean, one.pixel_std) for one in (theirs.input, _input_of(pair.target))]
    if not all(map(same_value, *inputs)):
        items = {"input": str(theirs.input)} | items
    if items:
        yield Finding(
            "other-conventions",
            "note" if all(is_slight(name, *differing.get(name, (0, 0))) for name in items) else "warning",
            where=pair.target.file.source,
            message=f"These {pair.source.layout} weights need other settings than {pair.target.file.source} "
            f"has as a {pair.target.layout} network: {', '.join(items)}.",
            items=tuple(f"{name}: {text}" for name, text in items.items()),
            remedy="Build and feed the target with these settings.",
        )


def _input_of(target: Opened) -> InputConvention:
    """The target's pixel mean and std. A timm model keeps those of its weights in `pretrained_cfg`."""
    held = {
        path.rpartition("pretrained_cfg.")[2]: v
        for path, v in target.file.module_attributes.items()
        if "pretrained_cfg." in path
    }
    usual = target.checkpoint.conventions.input
    is_held = "mean" in held and "std" in held and len(held["mean"]) == len(usual.mean)
    return InputConvention("RGB", 1, tuple(held["mean"]), tuple(held["std"])) if is_held else usual


@rule("converted-weights")
def conversion_notes(pair: KnownPair) -> Iterator[Finding]:
    """`load_into` changed values as `convert` does, so that the module computes what the source did.

    Examples are folded norms and box weights. The input that the weights expect is never changed.
    """
    if changes := [f"{d.name}: {d.detail}" for d in pair.plan.differences if d.treatment == "converted"]:
        yield Finding.note(
            "converted-weights",
            where=pair.source.file.source,
            message=f"The weights were converted from {pair.source.layout} to {pair.target.layout}.",
            items=tuple(changes),
        )
