"""Find the source's tensor for each key of a module: by a rename table, a known layout or a draft."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from weightport.model.convention_values import same_value
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding
from weightport.model.options import ReadOptions
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.words import counted
from weightport.named_tensors.drafting import findings as draft_findings
from weightport.named_tensors.drafting.draft import Draft, draft
from weightport.named_tensors.drafting.networks import one_network
from weightport.named_tensors.drafting.table import BUFFERS
from weightport.named_tensors.rename_table import load_rename_table, parent_of
from weightport.named_tensors.wrappers import own_tensors, unwrapped
from weightport.porting.known_layouts import KnownPair, conversion_notes, known_pair, other_conventions
from weightport.reading.opening import open_tensors

_NO_GUESSES = (
    "Nothing was loaded. Draft a table with weightport.draft_table(source, module, 'table.yaml'), check its "
    "guesses and pass it as `table`. Or name layers that are to stay as they are in `keep`."
)


class Offer(NamedTuple):
    """By the module's keys: the tensors to load, and the source's keys that each came from."""

    how: str
    tensors: dict[str, Tensor]
    origins: dict[str, tuple[str, ...]]
    dropped: dict[str, str]
    findings: list[Finding]


def by_table(source: TensorFile, path: Path, wanted: Mapping[str, Tensor]) -> Offer:
    renamed = load_rename_table(path).apply(own_tensors(source))
    origins: dict[str, tuple[str, ...]] = dict.fromkeys(renamed.tensors, ())
    for key, names in renamed.used.items():
        origins |= {name: (*origins[name], key) for name in names}
    # A table that was made for the bare module also serves it under DataParallel or torch.compile.
    bare = {unwrapped(key): key for key in wanted}
    keys = {name: name if name in wanted else bare.get(unwrapped(name), name) for name in renamed.tensors}
    tensors = {keys[name]: tensor for name, tensor in renamed.tensors.items()}
    return Offer("table", tensors, {keys[n]: own for n, own in origins.items()}, renamed.dropped, [])


def without_table(
    source: TensorFile, module: TensorFile, wanted: Mapping[str, Tensor], reading: ReadOptions
) -> Offer:
    pair = known_pair(source, module, reading)
    given, ignored, findings = one_network(source, wanted, reading.get("network"))
    found = draft(given, wanted, once=True)
    if pair and pair.source.layout != pair.target.layout and not _is_by_names(found):
        offer = _by_layouts(pair, wanted)
        if not all("detector" in one.evidence.match.traits for one in (pair.source, pair.target)):
            _complete(offer, found, given)
        return offer
    findings += (
        other_conventions(pair, is_converted=False) if pair else _other_eps(source, module, found, reading)
    )
    dropped = {key: reason for reason, keys in (ignored | {BUFFERS: found.buffers}).items() for key in keys}
    how = "names" if _is_by_names(found) else "draft"
    return _offer_of(found, given, how, dropped, findings)


def _complete(offer: Offer, found: Draft, given: Mapping[str, Tensor]) -> None:
    """Add the draft's sure pairings for what no layout describes, such as the user's own head.

    Not between detectors, whose heads order their rows in different ways.
    """
    used = {key for keys in offer.origins.values() for key in keys}
    for row in found.pairings:
        if not row.doubt and not offer.origins.get(row.target) and used.isdisjoint(row.sources):
            offer.tensors[row.target], offer.origins[row.target] = row.made_from(given), row.sources


def _other_eps(
    source: TensorFile, module: TensorFile, found: Draft, reading: ReadOptions
) -> Iterator[Finding]:
    """Compare the norms' eps for a module in no known layout, if the source is a module or a known file."""
    try:
        opened = None if source.module_attributes else open_tensors(source, reading)
    except WeightportError:
        return
    usual = opened.checkpoint.conventions.norm_eps if opened and opened.complete else None
    items = []
    for row in found.pairings:
        ours = module.module_attributes.get(f"{parent_of(row.target)}.eps")
        stated = usual if f"{parent_of(row.target)}.running_var" in module.tensors else None
        theirs = source.module_attributes.get(f"{parent_of(row.sources[0])}.eps", stated)
        if row.target.endswith("weight") and None not in (ours, theirs) and not same_value(ours, theirs):
            items.append(f"{parent_of(row.target)}: {theirs}, not {ours}")
    if items:
        yield Finding.warning(
            "other-conventions",
            where=items[0].partition(":")[0],
            message=f"These weights need another eps in {counted(len(items), 'norm')} of {module.source}.",
            items=tuple(items),
            remedy="Build the module with that eps.",
        )


def _is_by_names(found: Draft) -> bool:
    def ends_alike(one: str, other: str) -> bool:
        short, long = sorted((f".{unwrapped(one)}", f".{unwrapped(other)}"), key=len)
        return long.endswith(short) or long.split(".")[2:] == short.split(".")[2:] != []

    return all(ends_alike(row.target, row.sources[0]) for row in found.pairings)


def _offer_of(
    found: Draft, given: Mapping[str, Tensor], how: str, dropped: dict[str, str], findings: list[Finding]
) -> Offer:
    guesses = draft_findings.guessed_pairings(found.pairings, _NO_GUESSES)
    tensors = {row.target: row.made_from(given) for row in found.pairings}
    origins = {row.target: row.sources for row in found.pairings}
    return Offer(
        how, tensors, origins, dropped, [*(replace(g, severity="error") for g in guesses), *findings]
    )


def _by_layouts(pair: KnownPair, wanted: Mapping[str, Tensor]) -> Offer:
    """A converted tensor may be computed from all of its layer's, so its origin is that layer's keys."""
    file, accounting, match = pair.source.file, pair.source.accounting, pair.source.evidence.match
    names = {tensor: key for key, tensor in own_tensors(file).items()}
    shown = {path: names.get(tensor, path) for path, tensor in file.tensors.items()}
    dropped = {shown[path]: reason for path, reason in accounting.dropped.items()}
    findings = [*conversion_notes(pair), *other_conventions(pair, is_converted=True)]
    findings += [finding for finding in pair.source.findings if finding.rule != "unread-tensors"]
    how = f"{pair.source.layout} to {pair.target.layout}"
    offer = _offer_of(draft(pair.plan.tensors, wanted), pair.plan.tensors, how, dropped, findings)

    paths: dict[str, list[str]] = {}
    for path, place in match.placed():
        paths.setdefault(place.module, []).append(path)
    layers = {file.tensors[path].key: own for own in paths.values() for path in own}
    direct = {tensor.key for tensor in pair.plan.tensors.values()}
    for key, tensor in offer.tensors.items():
        keys = {path: file.tensors[path].key for path in layers.get(tensor.key, ())}
        offer.origins[key] = tuple(
            shown[p] for p, own in keys.items() if own == tensor.key or own not in direct
        )
    # A conversion starts batch counters from 0, but a norm whose momentum is None goes on with them.
    counters = {
        paths[own[0].module][0]: path for path, own in match.counters.items() if own[0].module in paths
    }
    for key in (key for key in offer.tensors if key.endswith("num_batches_tracked")):
        mean = offer.tensors.get(f"{parent_of(key)}.running_mean")
        if mean and (counter := counters.get(layers.get(mean.key, [""])[0])):
            offer.tensors[key], offer.origins[key] = file.tensors[counter], (shown[counter],)
    return offer
