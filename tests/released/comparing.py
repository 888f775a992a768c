"""What may differ between a release's record and the same record made now: additions, wording, rounding."""

import math
from fnmatch import fnmatchcase
from functools import cache

from pycocotools import mask as coco_masks

# Each pattern matches the path of a value, such as .json.findings.0.message, and covers all that is under it.
# Written for people, so only the type is promised.
PROSE = (
    "*.message",
    "*.remedy",
    "*.evidence",
    "*.items",
    "*.notes",
    "*.not_checked",
    "*.detail",
    "*.description",
    "*.change",
    "*.facts.*",
    "*.json.rules.*",
    "*.result.rules.*",
    "*.origins.*",
    "*.json.verdict",
    "*.result.verdict",
    "*.sentence",
    "*.measure*.(text)",
    "*.raised.(text)",
    "*.progress.task",
)
# Differs from one run to the next.
UNREPEATABLE = ("*.seconds",)
# Sums of float32 products, which each kind of CPU takes in its own order.
COMPUTED = (
    "*.detections",
    "*.stages",
    "*.layers",
    "*.before",
    "*.after",
    "*.errors",
    "*.first_step",
    "*.measured",
    "*.measurements",
    "*.metrics",
    "*.per_class",
    "*.computed",
)
RELATIVE, ABSOLUTE = 1e-3, 2e-3  # boxes are rounded to 1e-3
MASK_PIXELS = 3  # whose probability is so near one half that rounding decides
# Lines of a config that were wrong when released, and what stands in their place.
CORRECTED_LINES = {
    # tensorpack hashes these two, and so stops at a list.
    "RPN.ANCHOR_SIZES=[32,64,128,256,512]": "RPN.ANCHOR_SIZES=(32,64,128,256,512)",
    "RPN.ANCHOR_RATIOS=[0.5,1,2]": "RPN.ANCHOR_RATIOS=(0.5,1,2)",
}


def differences(released, now, rules=(), path=""):
    """Yield a line for each thing in `released` that `now` lacks or has changed.

    Args:
        rules: the names of the release's rules. Findings of later ones are additions.
    """
    if _is_under(path, PROSE + UNREPEATABLE):
        yield from _type_differences(released, now, path)
    elif not _has_type_of(released, now):
        yield f"{path}: was {released!r:.200}, is {now!r:.200}"
    elif isinstance(released, dict) and "counts" in released:
        yield from _mask_differences(released, now, path)
    elif isinstance(released, dict):
        if path.endswith(".tensors"):  # a strict loader refuses one too many
            yield from (f"{path}.{key}: is new" for key in now if key not in released)
        for key, value in released.items():
            if key in now:
                yield from differences(value, now[key], rules, f"{path}.{key}")
            else:
                yield f"{path}.{key}: is gone"
    elif isinstance(released, list):
        yield from _list_differences(released, now, rules, path)
    elif isinstance(released, float):
        relative, absolute = (RELATIVE, ABSOLUTE) if _is_under(path, COMPUTED) else (1e-9, 0)
        if not math.isclose(released, now, rel_tol=relative, abs_tol=absolute):
            yield f"{path}: was {released}, is {now}"
    elif released != now:
        yield f"{path}: was {released!r}, is {now!r}"


def _list_differences(released, now, rules, path):
    if path.endswith(".findings"):
        known = {finding["rule"] for finding in released}
        now = [f for f in now if f["rule"] in known or (f["rule"] in rules and f["severity"] != "note")]
        released, now = (sorted(found, key=lambda f: (f["rule"], f["where"])) for found in (released, now))
        if (was := [f["rule"] for f in released]) != (is_now := [f["rule"] for f in now]):
            yield f"{path}: were {was}, are {is_now}"
            return
    if path.endswith((".layouts", ".differences")):
        yield from differences(
            *({item["name"]: item for item in items} for items in (released, now)), rules, path + ":"
        )
    elif path.endswith((".choices", ".names", ".shown_conventions")):
        yield from (f"{path}: {item!r} is gone" for item in released if item not in now)
    elif path.endswith(".lines"):
        start = 0
        for line in (CORRECTED_LINES.get(line, line) for line in released):
            if line in now[start:]:
                start = now.index(line, start) + 1
            else:
                yield f"{path}: {line!r} is gone"
    elif path.endswith((".positional", ".columns")):
        if now[: len(released)] != released:
            yield f"{path}: were {released}, are {now}"
    elif len(released) != len(now):
        yield f"{path}: had {len(released)} items, has {len(now)}"
    else:
        for number, (old, new) in enumerate(zip(released, now, strict=True)):
            yield from differences(old, new, rules, f"{path}.{number}")


def _type_differences(released, now, path):
    if not _has_type_of(released, now):
        yield f"{path}: was {released!r:.200}, is {now!r:.200}"
    elif isinstance(released, dict):
        for key, value in released.items():
            if key in now:
                yield from _type_differences(value, now[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}: is gone"
    elif isinstance(released, list) and released:
        for number, item in enumerate(now):
            yield from _type_differences(released[0], item, f"{path}.{number}")


def _mask_differences(released, now, path):
    if released["size"] != now["size"]:
        yield f"{path}.size: was {released['size']}, is {now['size']}"
    elif (count := _pixels_in_one_alone(released, now)) > MASK_PIXELS:
        yield f"{path}: differs in {count} pixels"


def _pixels_in_one_alone(*masks):
    either, both = (coco_masks.area(coco_masks.merge(list(masks), intersect)) for intersect in (False, True))
    return either - both


def _has_type_of(released, now):
    """A whole number serves wherever a float did, but not the reverse."""
    return type(now) is type(released) or (type(released), type(now)) == (float, int)


@cache
def _is_under(path, patterns):
    return any(fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*") for pattern in patterns)
