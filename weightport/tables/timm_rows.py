"""The rows of a timm model, for the layouts that store it under timm's own keys."""

from dataclasses import replace
from functools import lru_cache

from weightport.model import names
from weightport.model.architecture import Traits
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.timm_body import TimmBody
from weightport.model.family import Body
from weightport.model.timm_index import Layer, landmarks_of
from weightport.named_tensors.patterns import Pattern
from weightport.named_tensors.wrappers import unwrapped
from weightport.tables.table import PARAMETER, Facts, Row, Table
from weightport.tables.twin_rows import with_twin
from weightport.tables.twins import twin_of

COMPUTED = "tables that timm computes"


def holds_timm_models(table: Table) -> bool:
    """Under timm's keys, or under those of another library's twin, for which it has rows."""
    return table.timm_keys is not None or any(TimmBody.declares(row.ours.text) for row in table.rows)


def table_for(table: Table, body: Body) -> Table:
    """The table as it is, unless it is to hold this body under timm's keys, or those of its twin."""
    if table.twins and isinstance(body, TimmBody) and (twin := twin_of(body)):
        return with_twin(table, twin)
    is_ours = isinstance(body, TimmBody) and table.timm_keys is not None
    return _with_rows(table, TimmBody(body.name, body.arguments)) if is_ours else table  # type: ignore[attr-defined]


def lacking_keys(checkpoint: Checkpoint) -> list[str]:
    """Those that timm's model has, besides its classifier's, and that the checkpoint has no tensor for."""
    body = checkpoint.architecture.body
    if not isinstance(body, TimmBody):
        return []
    absent = [layer for name, layer in body.layers.items() if name not in checkpoint.modules]
    absent += [layer for layer in body.description.layers if layer.kind == "index"]
    return [layer.key for layer in absent if layer.path != body.last_layer]


@lru_cache(maxsize=8)
def _with_rows(table: Table, body: TimmBody) -> Table:
    description, layers = body.description, body.layers

    def row(name: str, layer: Layer) -> Row:
        theirs = f"{table.timm_keys}{layer.path}"
        spellings = dict.fromkeys((theirs, unwrapped(theirs)))  # a few models call a layer `module`
        return Row(
            Pattern(name, (name,)), (tuple(Pattern(s, (s,)) for s in spellings),), Traits(), table.name
        )

    after_body = [r for r in table.rows if names.component_of(r.ours.text) not in ("backbone", "classifier")]
    computed = {*description.buffers, *(one.path for one in description.layers if one.kind == "index")}
    computed -= {layer.key.rpartition(".")[2] for layer in layers.values()}
    mean, std, _ = description.inputs[0]
    conventions = {"range": 1, "mean": tuple(mean), "std": tuple(std)}
    conventions |= {"norm_eps": description.eps, "layer_norm_eps": description.layer_eps}
    marks = landmarks_of(description)
    return replace(
        table,
        rows=(*(row(name, layer) for name, layer in layers.items()), *after_body),
        leaves=tuple(dict.fromkeys((*table.leaves, PARAMETER))),
        blocks=(*table.blocks, (Traits({body.NAME}), Facts(conventions=conventions))),
        landmarks=tuple(name for name, layer in layers.items() if layer in marks),
        ignore={
            COMPUTED: tuple(glob for name in sorted(computed) for glob in (name, f"*.{name}")),
            "auxiliary classifier": ("AuxLogits.*",),  # Inception's, which only training uses
        },
        other_bodies={},
        parts={},
    )
