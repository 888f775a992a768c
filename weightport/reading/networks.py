"""Finds the networks in a file: their wrappers, their layout, and which one to take."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from weightport.model.architecture import from_names
from weightport.model.errors import WeightportError
from weightport.model.tensors import TensorFile
from weightport.named_tensors.globs import glob_matcher
from weightport.named_tensors.wrappers import unwrapped, wrappers
from weightport.reading.matching import COUNTERS, Match, find_prefixes, match_table
from weightport.tables.loading import family_hints
from weightport.tables.table import Table

MAX_NETWORKS = 64


class Network(NamedTuple):
    """`rivals` are other layouts that explain the same keys equally well."""

    match: Match
    rivals: tuple[Match, ...]

    @property
    def name(self) -> str:
        return self.match.prefix.rstrip("./") or "top"


def find_networks(file: TensorFile, tables: Iterable[Table], signs: Collection[str]) -> list[Network]:
    """Every network in the file, the one to take by default first.

    Args:
        signs: what tells layouts with the same names apart: the paths of the file's metadata, and
            `config:NAME` for each framework whose config lies beside it, and `layout:NAME` from its stamp.
    """
    keys = {path: unwrapped(path) for path in file.tensors}
    text = " ".join(keys.values())
    hinted = [family for family, hints in family_hints().items() if any(hint in text for hint in hints)]
    tables = [
        one
        for table in tables
        for one in (table, *(table.for_traits([f]) for f in hinted if f in table.parts))
    ]
    signs = [*signs, *(f"key:{key}" for key in keys.values() if key.endswith("_token"))]
    places = [(table, find_prefixes(table, keys.values())) for table in tables]
    # Every block has a layer named like a stem, so a lone landmark counts only if there is nothing better.
    fewest = min(2, max((count for _, prefixes in places for count in prefixes.values()), default=0))
    matches: list[Match] = []
    for table, prefixes in sorted(places, key=lambda pair: _lacks_sign(pair[0], signs)):
        # A layout that lacks its sign loses a tie, so it cannot beat one that reads every key.
        whole = next((m for m in matches if len(m.places) + len(m.counters) == len(keys)), None)
        if not (whole and _lacks_sign(table, signs) and assumes_alike(table, whole)):
            found = (p for p, landmarks in prefixes.most_common(MAX_NETWORKS) if landmarks >= fewest)
            matches += [match for prefix in found if (match := match_table(table, prefix, keys)).places]
    matches.sort(key=lambda match: _merit(match, signs), reverse=True)
    networks: list[Network] = []
    while matches and (not networks or _spans_stages(matches[0])):
        best, *others = matches
        rivals = (
            m for m in others if m.places.keys() == best.places.keys() and m.table.name != best.table.name
        )
        networks.append(
            Network(best, tuple(m for m in rivals if _merit(m, signs)[:3] == _merit(best, signs)[:3]))
        )
        matches = [match for match in others if match.places.keys().isdisjoint(best.places)]
    order = {path: at for at, path in enumerate(keys)}
    return sorted(
        networks, key=lambda network: (-_preference(network), order[next(iter(network.match.places))])
    )


def assumes_alike(table: Table, match: Match) -> bool:
    """Whether reading the match's network with this table instead would mean the same."""
    one, other = (
        (
            facts.defaults.input.pixel_std,
            facts.defaults.order,
            facts.defaults.stride_in,
            facts.storage.get("kernels"),
        )
        for facts in (table.facts(match.traits), match.table.facts(match.traits))
    )
    return one == other


def _lacks_sign(table: Table, signs: Collection[str]) -> bool:
    return bool(table.signs) and not any(map(glob_matcher(table.signs), signs))


def _spans_stages(match: Match) -> bool:
    """Whether this is a network, and not just a layer that happens to bear a stem's name."""
    modules = match.modules()
    architecture = from_names(modules)
    first = architecture.slot_with(takes_pixels=True)
    is_text_tower = match.table.body and first and first.name not in modules
    return len(architecture.stages_among(modules)) > 2 and not is_text_tower


def _merit(match: Match, signs: Collection[str]) -> tuple[int, int, int, int, int]:
    table = match.table
    is_signed = bool(table.signs) and not _lacks_sign(table, signs)
    known = sum(rule != COUNTERS for rule in match.dropped.values())
    known += len(match.unread_matching(p for patterns in table.other_heads.values() for p in patterns))
    # Among equals, a layout that needs a sign and has none loses; so does one that extends another.
    return (
        len(match.places) + known,
        is_signed + (f"layout:{table.name}" in signs) * 2,
        len(match.places),
        not table.signs,
        -len(match.prefix) * 1000 - len(table.rows),
    )


def _preference(network: Network) -> int:
    parts = set(network.name.replace("/", ".").split("."))
    return bool(parts & set(wrappers().preferred)) - bool(parts & set(wrappers().avoided))


def choose_network(networks: list[Network], wanted: str | None, source: str) -> Network:
    if wanted is None:
        return networks[0]
    name = unwrapped(wanted).strip("./")
    fitting = [network for network in networks if network.name == name] or [
        network for network in networks if f".{name}." in f".{network.name}.".replace("/", ".")
    ]
    if len(fitting) != 1:
        raise WeightportError(
            f"{source} has {'several networks' if fitting else 'no network'} named {wanted}.",
            f"Give --network one of: {', '.join(network.name for network in networks)}.",
            source,
        )
    return fitting[0]
