"""What became of every tensor in a file, and the findings that follow from that."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from os.path import commonprefix
from typing import NamedTuple

from weightport.model import names
from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.shell import quote
from weightport.model.slots import Slot
from weightport.model.tensors import TensorFile
from weightport.model.words import counted
from weightport.named_tensors.wrappers import wrapper_rule
from weightport.reading.matching import Match, Placement
from weightport.reading.networks import Network, assumes_alike

BEYOND_BACKBONE = "all but the backbone"


class Accounting(NamedTuple):
    """Each path of the file is in exactly one of `mapped`, `dropped` and `unread`.

    Attributes:
        mapped: the canonical tensor, as `module.field`.
        dropped: the rule that drops it.
        found: the canonical tensors that the file gave.
        missing: the component of each key that the file lacks.
    """

    mapped: Mapping[str, str]
    dropped: Mapping[str, str]
    unread: tuple[str, ...]
    found: frozenset[str]
    missing: Mapping[str, str]

    def components(self) -> dict[str, tuple[int, int]]:
        """Tensors found and tensors needed, per component."""
        found, absent = Counter(map(names.component_of, self.found)), Counter(self.missing.values())
        return {c: (found[c], found[c] + absent[c]) for c in names.COMPONENTS if found[c] or absent[c]}

    def dropped_counts(self) -> dict[str, int]:
        return dict(Counter(self.dropped.values()))


def account(
    file: TensorFile,
    match: Match,
    others: Sequence[Network],
    slots: Mapping[str, Slot],
    kept: Collection[str],
    missing: Mapping[str, str],
    *,
    only_backbone: bool,
) -> Accounting:
    """`kept` are the modules that were taken."""
    taken = [(path, place) for path, place in match.placed() if place.module in kept]
    readings = match.readings()
    mapped = {path: readings[path] for path, _ in taken}
    dropped = dict(match.dropped)
    for other in others:
        paths = (*other.match.places, *other.match.dropped)
        dropped |= {path: f"the network {other.name}" for path in paths if path not in mapped}
    unread = []
    blocks = block_prefixes(taken, slots)
    for path, tensor in file.tensors.items():
        if path not in mapped and path not in dropped:
            if reason := wrapper_rule(path, tensor):
                dropped[path] = reason
            elif only_backbone and (_is_placed_elsewhere(match, path) or not path.startswith(blocks)):
                dropped[path] = BEYOND_BACKBONE
            else:
                unread.append(path)
    found = frozenset(f"{place.module}.{place.field}" for _, place in taken if place.module in slots)
    return Accounting(mapped, dropped, tuple(unread), found, missing)


def is_backbone(name: str) -> bool:
    """An `extra.` module is named after the component that it serves, if not the backbone."""
    return names.component_of(name.removeprefix(names.EXTRA)) == "backbone"


def _is_placed_elsewhere(match: Match, path: str) -> bool:
    return not all(is_backbone(place.module) for place in match.places.get(path, ()))


def block_prefixes(taken: Sequence[tuple[str, Placement]], slots: Mapping[str, Slot]) -> tuple[str, ...]:
    """What the keys of each block start with. Any other key that does is part of the backbone."""
    paths = defaultdict(list)
    for path, place in taken:
        if place.module in slots and (block := slots[place.module].block):
            paths[block].append(path)
    prefixes = list(map(commonprefix, paths.values()))
    # Where a block's convolutions and norms start differently, they share no more than any two blocks do.
    return tuple(p for p in prefixes if p and sum(other.startswith(p) for other in prefixes) == 1)


@rule("missing-tensors")
def missing_tensors(
    source: str, arguments: str, expected: Architecture, accounting: Accounting, renamed: Sequence[str]
) -> Iterator[Finding]:
    """The file lacks tensors that its network needs.

    Most frameworks load such a file with a line in the log, and leave those layers random. A stage that
    stops short of a known depth (3-4-5-3 blocks) counts as missing its last blocks, unless a config or
    a table's `accepts: {blocks: ...}` states that depth. `convert` writes nothing. Where unread keys look
    like the missing ones under other names, the finding pairs them.
    """
    keys = list(accounting.missing)
    if not keys:
        return
    what = expected.body.TITLE + " detector" * bool(expected.head)
    more = f" and {counted(len(keys) - 1, 'other tensor')} are" if len(keys) > 1 else " is"
    remedy = f"To see how each key was read: weightport inspect {arguments} --keys"
    if "backbone" not in accounting.missing.values():
        remedy += "\nThe backbone is whole: convert with --only backbone to take it alone."
    elif accounting.unread:
        remedy += "\nIf this is another network, convert --keep-names can still change its file format."
    yield Finding.error(
        "missing-tensors",
        where=keys[0],
        message=f"{source} is not a complete {what}: {keys[0]}{more} missing.",
        evidence=(
            ", ".join(f"{c} {found}/{needed}" for c, (found, needed) in accounting.components().items()),
            *renamed,
        ),
        items=tuple(keys) if len(keys) > 1 else (),
        remedy=remedy,
    )


@rule("unread-tensors")
def unread_tensors(file: TensorFile, layout: str, accounting: Accounting) -> Iterator[Finding]:
    """The file holds tensors that no row of the table reads and no rule drops.

    They are left out of the result. That is harmless for a classifier's extra head or a training buffer. If
    the network computes with them, the converted one will differ. Whole layers that are left over in a
    detector, or inside a body's blocks, are not a warning: such a file is refused.
    """
    if unread := accounting.unread:
        # Outside the network's own dictionary a key alone, such as `weight`, does not say where it is.
        home = next((path.removesuffix(file.tensors[path].key) for path in accounting.mapped), "")
        keys = {path: file.tensors[path].key for path in unread}
        shown = {path: key if file.graph or path == home + key else path for path, key in keys.items()}
        yield Finding.warning(
            "unread-tensors",
            where=shown[unread[0]],
            message=f"The {layout} table does not read {counted(len(unread), 'tensor')} of {file.source}.",
            items=tuple(f"{shown[path]} {file.tensors[path].shape}" for path in unread),
            remedy="If the network needs them, describe it in your own table and pass --mapping.",
        )


@rule("misshapen-tensors")
def misshapen_tensors(
    source: str, problems: Sequence[tuple[str, str]], remedy: str = ""
) -> Iterator[Finding]:
    """A tensor's shape or type does not fit its place in the network.

    Common causes are kernels copied between TensorFlow and PyTorch without transposing, and two keys that
    name one tensor and disagree. An RPN also does not fit until weightport is told of its own anchors.
    """
    if problems:
        (where, first), *_ = problems
        yield Finding.error(
            "misshapen-tensors",
            where=where,
            message=f"In {source}, {first}.",
            items=tuple(text for _, text in problems[1:]),
            remedy=remedy
            or "Convert again from the original weights. If it is another network, convert --keep-names "
            "can still change its file format.",
        )


def split_class_count(checkpoint: Checkpoint, misfits: Sequence[str]) -> Finding | None:
    """A box head whose scores and deltas were made for different numbers of classes, if that is all."""
    slots = [checkpoint.architecture.slot_with(rows="class", per_row=rows) for rows in (1, 4)]
    if not slots[0] or not slots[1] or misfits != [slots[1].name]:
        return None
    scores, deltas = (checkpoint.modules[slot.name].weight for slot in slots if slot)
    if len(deltas.shape) != 2 or deltas.shape[0] % 4 or deltas.shape[0] in (4, 4 * scores.shape[0] - 4):
        return None
    return Finding.error(
        "class-count",
        where=deltas.key,
        message=f"{scores.key} is for {scores.shape[0] - 1} classes, but {deltas.key} is for "
        f"{deltas.shape[0] // 4} (both without the background).",
        remedy="Only one of the two was changed. Convert with --only backbone, and train a new head.",
    )


@rule("several-networks")
def several_networks(source: str, taken: Network, networks: Sequence[Network]) -> Iterator[Finding]:
    """The file holds more than one network, such as plain and averaged weights, or a teacher and a student.

    weightport takes the one that such training runs publish: the average, the teacher, or MoCo's query
    encoder. Otherwise it takes the first.
    """
    if others := [network.name for network in networks if network is not taken]:
        yield Finding.note(
            "several-networks",
            where=taken.name,
            message=f"{source} holds {len(networks)} networks. Took {taken.name}; left {', '.join(others)}.",
            remedy=f"To take another: --network {quote(others[0])}",
        )


@rule("ambiguous-layout")
def ambiguous_layout(source: str, taken: Network) -> Iterator[Finding]:
    """Two layouts explain the file's keys equally well, and assume different things about its weights."""
    match = taken.match
    differing = [rival.table.name for rival in taken.rivals if not assumes_alike(rival.table, match)]
    if differing:
        yield Finding.warning(
            "ambiguous-layout",
            where=source,
            message=f"{source} was read as {match.table.name}, but {' and '.join(differing)} fits too.",
            remedy=f"Say which it is: --from {match.table.name} or --from {differing[0]}.",
        )
