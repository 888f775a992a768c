"""The rows and the config of a timm model in torchvision's layout, where torchvision has a twin of it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from weightport.model import names
from weightport.model.architecture import Traits
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.families import mobile_fpn
from weightport.model.families.timm_body import TimmBody
from weightport.model.timm_index import landmarks_of
from weightport.named_tensors.patterns import Pattern
from weightport.tables.table import Facts, Row, Table
from weightport.tables.twins import FEATURES, IN_DETECTORS, Twin, twin_of

_DETECTOR = Traits({mobile_fpn.MobileFpn.NAME})


@lru_cache(maxsize=8)
def with_twin(table: Table, twin: Twin) -> Table:
    body, when = TimmBody.named(twin.name), Traits({TimmBody.NAME, "backbone"})
    rows = [
        Row(Pattern.parse(name), (tuple(map(Pattern.parse, spellings)),), when, table.name, form)
        for name, (spellings, form) in twin.modules.items()
    ]
    rows += [
        Row(
            Pattern.parse(name),
            ((Pattern.parse(key.replace(FEATURES, IN_DETECTORS)),),),
            _DETECTOR,
            table.name,
        )
        for name, ((key, *_), _) in twin.modules.items()
        if key.startswith(FEATURES) and twin.name == mobile_fpn.BODY
    ]
    others = [
        row
        for row in table.rows
        if TimmBody.declares(row.ours.text)
        or names.component_of(row.ours.text) not in ("backbone", "classifier")
    ]
    marks = landmarks_of(body.description)
    return replace(
        table,
        rows=(*rows, *others),
        blocks=(*table.blocks, (when, Facts(conventions=twin.conventions))),
        landmarks=tuple(name for name, layer in body.layers.items() if layer in marks),
        other_bodies={},
    )


def without_eps_setting(facts: Facts, table: Table, checkpoint: Checkpoint) -> Facts:
    """A twin's eps is folded into its weights, so that torchvision's stock model computes the same."""
    if not _is_for_twin(table, checkpoint):
        return facts
    return replace(facts, settings={name: one for name, one in facts.settings.items() if name != "norm_eps"})


def _is_for_twin(table: Table, checkpoint: Checkpoint) -> bool:
    return bool(table.twins) and {TimmBody.NAME, "backbone"} <= checkpoint.architecture.traits


def twin_values(table: Table, checkpoint: Checkpoint) -> dict[str, Any]:
    """What the Python file beside the weights needs: the model, and the parts that it has no weights for."""
    body = checkpoint.architecture.body
    if not (_is_for_twin(table, checkpoint) and isinstance(body, TimmBody)):
        return {}
    if (twin := twin_of(body)) is None:
        reason = " with these constructor arguments" * bool(body.model_args)
        raise Unrepresentable(f"none of its models computes what {body.name} does{reason}")
    paths = {name: spellings[0].split(".") for name, (spellings, _) in twin.modules.items()}
    filled = [path for name, path in paths.items() if name in checkpoint.modules]
    used = {tuple(path[:end]) for path in filled for end in range(len(path))}
    absent = (path for name, path in paths.items() if name not in checkpoint.modules)
    parts = (next(p[:end] for end in range(1, len(p) + 1) if tuple(p[:end]) not in used) for p in absent)
    return {"MODEL": twin.model, "WITHOUT": list(dict.fromkeys(map(".".join, parts)))}
