"""Rename scripts as people write them. They give each pair's right answer without any code of weightport."""

import re
from collections.abc import Callable

import numpy as np

from benchmarks.pairs.sides import Arrays

Port = Callable[[Arrays, Arrays], Arrays]  # from the source's arrays and the target's fresh ones
Rule = tuple[str, str | Callable[[re.Match[str]], str]]
Change = Callable[[str, np.ndarray], np.ndarray]

KERAS_LEAVES: list[Rule] = [
    ("/(kernel|gamma)$", ".weight"),
    ("/(bias|beta)$", ".bias"),
    ("/moving_mean$", ".running_mean"),
    ("/moving_variance$", ".running_var"),
]


def unchanged(key: str, values: np.ndarray) -> np.ndarray:
    return values


def from_keras(key: str, values: np.ndarray) -> np.ndarray:
    if values.ndim == 4:
        return values.transpose((2, 3, 0, 1) if re.search("depthwise|dwconv", key) else (3, 2, 0, 1))
    return values.T


def to_keras(key: str, values: np.ndarray) -> np.ndarray:
    return values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T


def in_order(change: Change = unchanged) -> Port:
    """For two libraries that list the same floats in the same order."""

    def port(source: Arrays, fresh: Arrays) -> Arrays:
        keys, names = ([k for k, v in side.items() if v.dtype.kind == "f"] for side in (source, fresh))
        return _completed({n: change(k, source[k]) for k, n in zip(keys, names, strict=True)}, fresh)

    return port


def by_rules(*rules: Rule, change: Change = unchanged) -> Port:
    """Substitutions, in turn. A name with `<a,b>` is split, one with `#0` joined, an empty one dropped."""

    def port(source: Arrays, fresh: Arrays) -> Arrays:
        pieces = {}
        for key, values in source.items():
            name, values = key, change(key, values)
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            if parts := re.fullmatch("(.*)<(.*)>(.*)", name):
                names = [parts[1] + part + parts[3] for part in parts[2].split(",")]
                pieces |= dict(zip(names, np.split(values, len(names)), strict=True))
            elif name:
                pieces[name] = values
        groups: dict[str, list[np.ndarray]] = {}
        for name in sorted(pieces):
            groups.setdefault(re.sub(r"#\d", "", name), []).append(pieces[name])
        return _completed({n: np.concatenate(g) if g[1:] else g[0] for n, g in groups.items()}, fresh)

    return port


def _completed(ported: Arrays, fresh: Arrays) -> Arrays:
    """Counters and index buffers stay the target's own."""
    if strays := ported.keys() - fresh.keys():
        raise KeyError(sorted(strays)[:5])
    return {
        key: own if own.dtype.kind != "f" and key not in ported else ported[key].reshape(own.shape)
        for key, own in fresh.items()
    }


def qkv(pattern: str, joined: str) -> Rule:
    """`pattern` has one group, which starts with q, k or v."""
    return pattern, lambda match: f"{joined}#{'qkv'.index(match[1][0])}"
