"""Which of timm's architectures a file holds: as --body, a stamp or a config names it, or by its shapes."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from weightport.configs.config import nested
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError
from weightport.model.families.timm_body import TimmBody
from weightport.model.findings import Finding, rule
from weightport.model.modules import Conv, Linear
from weightport.model.options import ReadOptions
from weightport.model.tensors import TensorFile
from weightport.model.timm_index import Description, catalogue, description_of
from weightport.model.words import counted, printable
from weightport.named_tensors.wrappers import unwrapped
from weightport.reading.config_search import config_beside, embedded_stamp
from weightport.reading.evidence import Evidence
from weightport.reading.matching import Match
from weightport.reading.timm_shapes import ShapeMatcher
from weightport.reading.twin_bodies import twin_by_shapes
from weightport.reading.unsupported import KEEP_NAMES, UnknownNetwork, refusal
from weightport.tables.loading import builtin_table
from weightport.tables.table import Table
from weightport.tables.timm_rows import holds_timm_models, table_for
from weightport.tables.twins import twin_of

# The architectures that our own families compute exactly, and that can therefore go to other frameworks.
_OWN_FAMILIES = re.compile(
    r"resnet\d+[cdst]?|resnet50_gn|resnext\d+d?_\d+x\d+d|wide_resnet\d+_2"
    r"|(vit|deit3?)_[a-z]+_(distilled_)?patch\d+_(\d+(_miil)?|clip_(quickgelu_)?\d+|(reg4_)?dinov2)"
    r"|swin_[a-z0-9]+_(patch4_window\d+|tiny|small|base)_\d+"
    r"|convnext(v2)?_(atto|femto|pico|nano|tiny|tiny_hnf|small|base|large|xlarge|huge)"
)


class Choice(NamedTuple):
    """
    Attributes:
        origin: what names it, for messages: "--body", a config, the file itself, or "" for its shapes.
        tag: of the published weights, where --body gives one.
        alike: other names for the same network, if its shapes alone tell it.
    """

    body: TimmBody
    origin: str
    tag: str = ""
    alike: tuple[str, ...] = ()
    is_stamped: bool = False


def named_body(file: TensorFile, reading: ReadOptions) -> Choice | None:
    """The flag overrules the file's stamp, and that the config beside it."""
    if flag := reading.get("body"):
        name, _, tag = flag.removeprefix("timm/").partition(".")
        if (description := description_of(name)) is None:
            raise WeightportError(printable(f"timm has no architecture named {name}."), _near_names(name))
        tags = [one for *_, some in description.inputs for one in some if one]
        if tag and tag not in tags:
            remedy = f"Give --body {name}" + f", or add one of its tags: {', '.join(tags)}" * bool(tags)
            raise WeightportError(printable(f"timm has no weights of {name} that are tagged {tag}."), remedy)
        stated = _stated_body(file)
        choice = stated if stated and stated.body.name == name else Choice(TimmBody.named(name), "")
        return choice._replace(origin="--body", tag=tag)
    return _stated_body(file)


def _stated_body(file: TensorFile) -> Choice | None:
    if stamp := embedded_stamp(file):
        fields = [str(stamp.architecture.get(f"body.{field}")) for field in ("name", "arguments", "version")]
        is_timm = stamp.architecture.get("body") == TimmBody.NAME
        return Choice(TimmBody.named(*fields), file.source, is_stamped=True) if is_timm else None
    if file.module_attributes:
        return _body_of_module(file)
    try:
        config = config_beside(file, builtin_table("timm"))
    except WeightportError:
        return None  # reported later, if this turns out to be the layout
    if config is None:
        return None
    name = str(config.get("architecture"))
    own = {
        key: line for key, line in config.lines.items() if not line.spelling
    }  # not those that tidying adds
    given = nested({key: line.value for key, line in own.items() if key.startswith("model_args.")})
    if (usual := description_of(name)) is None:
        return None
    arguments = _of_the_body(given.get("model_args", {}), config.get("pretrained_cfg.input_size"), usual)
    return Choice(TimmBody.named(name, json.dumps(arguments, sort_keys=True, default=str)), config.origin)


def _body_of_module(file: TensorFile) -> Choice | None:
    """timm's models carry their name and arguments. Those of our own families are checked layer by layer."""
    held = {unwrapped(path): value for path, value in file.module_attributes.items()}
    ending = "pretrained_cfg.architecture"
    start = next((path.removesuffix(ending) for path in held if path.endswith(ending)), None)
    name = str(held.get(f"{start}{ending}"))
    if start is None or _OWN_FAMILIES.fullmatch(name) or (usual := description_of(name)) is None:
        return None
    given = {
        path.removeprefix(f"{start}_model_args."): v
        for path, v in held.items()
        if path.startswith(f"{start}_model_args.")
    }
    arguments = _of_the_body(given, held.get(f"{start}pretrained_cfg.input_size"), usual)
    body = TimmBody.named(name, json.dumps(arguments, sort_keys=True))
    for layer in (layer for layer in body.layers.values() if layer.kind == "conv"):
        if held.get(key := f"{start}{layer.path}.stride") not in (
            None,
            [layer.stride] * 2,
            [layer.stride, 1],
        ):
            claim = f"{file.source} is a {name} whose {key} has been changed to {held[key]}"
            raise refusal(file, None, claim, backbone_is_usable=False)
    return Choice(body, file.source, str(held.get(f"{start}pretrained_cfg.tag") or ""))


def _of_the_body(arguments: Mapping[str, Any], input_size: Any, usual: Description) -> dict[str, Any]:
    """Without those that the shapes give, or that only training uses: any that is left costs a build."""
    kept = {k: v for k, v in arguments.items() if k not in ("num_classes", "in_chans") and "drop" not in k}
    size = list(input_size[1:]) if isinstance(input_size, list | tuple) else usual.size
    return {"img_size": size} | kept if usual.is_built_for_size and size != usual.size else kept


def _near_names(name: str) -> str:
    known = catalogue()["architectures"]
    plain = name.lower().replace("-", "_")
    near = get_close_matches(plain, known, n=3) or [one for one in known if plain in one][:3]
    listing = "`timm.list_models()` gives all the names."
    return f"Did you mean {' or '.join(near)}? {listing}" if near else listing


def needs_timm(choice: Choice) -> bool:
    """Whether none of our own families describes it, with every one of its arguments."""
    if choice.is_stamped or not _OWN_FAMILIES.fullmatch(choice.body.name):
        return True
    return bool(choice.body.model_args) and not _followed_arguments().issuperset(choice.body.model_args)


def _followed_arguments() -> set[str]:
    whole = builtin_table("timm")
    blocks = [facts for family in whole.parts for _, facts in whole.for_traits([family]).blocks]
    keys = [key for facts in blocks for key in facts.build]
    keys += [key for facts in blocks for setting in facts.settings.values() for key in setting.keys]
    return {key.removeprefix("model_args.") for key in keys}


def own_conventions(choice: Choice) -> dict[str, Any]:
    """What --body says of a network that our own families read, beyond its shapes."""
    name, description = choice.body.name, choice.body.description
    mean, std, _ = description.inputs[0]
    values = {} if description.inputs[1:] else {"range": 1, "mean": tuple(mean), "std": tuple(std)}
    values |= {"activation": "quick-gelu" if "quickgelu" in name else "gelu"} if "clip" in name else {}
    return values | tag_input(choice)


def refuse_other_own(file: TensorFile, choice: Choice, checkpoint: Checkpoint) -> None:
    """Our own families read a network from any layout, so it is held against --body by its layers' sizes."""
    layers = (one for name, one in choice.body.layers.items() if not name.startswith("classifier"))
    named = [math.prod(layer.shape) for layer in layers if layer.kind in ("conv", "linear")]
    held = [
        m.weight.size for m in checkpoint.only("backbone").modules.values() if isinstance(m, Conv | Linear)
    ]
    if sorted(named[1:]) != sorted(held[1:]):  # the first may take any number of bands
        found = checkpoint.architecture.body
        message = f"{file.source} is not the {choice.body.name} that --body names, but a {found}."
        raise WeightportError(message, "Leave --body out.", file.source)


def by_shapes(
    file: TensorFile, reading: ReadOptions, *, may_be_damaged: bool, placing: Collection[str] = ()
) -> Choice | None:
    """None if it is none of timm's, or one that our own families describe.

    Args:
        placing: paths in the file, for at least one of which it must have a place.
    """
    layout = (reading.get("layout") or "").partition("-")[0]
    if reading.get("mapping") or layout not in ("", "timm", "torchvision"):
        return None
    if layout != "timm" and (twin := twin_by_shapes(file)):
        return Choice(TimmBody.named(twin.name), "")
    fits = (
        [fit for fit in ShapeMatcher(file).fits() if fit.is_exact or may_be_damaged]
        if layout != "torchvision"
        else []
    )
    if not fits or any(_OWN_FAMILIES.fullmatch(fit.body.name) for fit in fits):
        return None
    if placing and all(fit.explained.isdisjoint(map(unwrapped, placing)) for fit in fits):
        return None
    return _chosen(file, [fit.body for fit in fits])


@rule("other-body")
def other_body(file: TensorFile) -> Iterator[Finding]:
    """The file was read as one of weightport's own families, with doubts, and is whole as another of timm's.

    Qwen3's ViT, which has rotary positions, has just the tensors of a plain ViT without a class token.
    Nothing in a bare state dict tells the two apart.
    """
    names = [fit.body.name for fit in ShapeMatcher(file).fits() if fit.is_exact]
    if names and not any(map(_OWN_FAMILIES.fullmatch, names)):
        yield Finding.warning(
            "other-body",
            where=file.source,
            message=f"The shapes in {file.source} also fit other models of timm's: {', '.join(names)}.",
            remedy=f"If it is such a model, say so, as in --body {names[0]}.",
        )


def twin_in(file: TensorFile, match: Match) -> Choice | None:
    """For a table with rows for a timm model: the one among the names that it accepts that fits best."""
    if TimmBody.NAME not in match.traits:
        return None
    shapes = {
        place.module: file.tensors[path].shape for path, place in match.placed() if place.field == "weight"
    }
    own = {pair for pair in shapes.items() if pair[0].startswith("timm.")}

    def differences(body: TimmBody) -> int:
        return len(own ^ {(name, one.shape) for name, one in body.layers.items() if name.startswith("timm.")})

    if not (accepted := match.table.facts(match.traits).accepts.get("name")):
        message = f"The {match.table.name} table reads a timm model from {file.source}, and does not name it."
        raise WeightportError(message, "Give --body NAME.", file.source)
    return Choice(min(map(TimmBody.named, accepted), key=differences), f"the {match.table.name} table")


def tables_for(file: TensorFile, tables: Sequence[Table], body: TimmBody) -> list[Table]:
    """Those that may hold the body. Under timm's keys, only a stamp tells our layout from timm's."""
    stamp = embedded_stamp(file)
    layouts = {"timm", *([stamp.layout] if stamp else [])} if tables[1:] else {tables[0].name}
    able = (table for table in tables if holds_timm_models(table) or (table.twins and twin_of(body)))
    return [table_for(t, body) for t in able if t.timm_keys is None or t.name in layouts] or list(tables)


def _chosen(file: TensorFile, bodies: list[TimmBody]) -> Choice:
    """Raises UnknownNetwork if they do not all compute the same. timm's training script records its own."""
    bodies.sort(key=lambda body: (len(body.name), body.name))
    if own := [body for body in bodies if body.name == str(file.metadata.get("arch")).partition(".")[0]]:
        return Choice(own[0], file.source)
    if len({body.description.recipe for body in bodies if not body.description.problem}) > 1:
        names = [body.name for body in bodies]
        raise UnknownNetwork(
            f"The shapes in {file.source} fit {len(names)} of timm's architectures, which compute "
            f"differently: {', '.join(names)}.",
            f"Say which it is, as in --body {names[0]}, or put its config.json beside it.",
            file.source,
        )
    return Choice(bodies[0], "", alike=tuple(body.name for body in bodies[1:]))


def misfit(file: TensorFile, choice: Choice) -> WeightportError | None:
    """The error for tensors that are not those of the named architecture, nor a damaged copy of them."""
    matcher = ShapeMatcher(file)
    if (fit := matcher.fit_of(choice.body)).is_exact:
        return None
    others = [other.body.name for other in matcher.fits() if other.is_exact]
    if fit.is_close and not others:
        return None
    faults = [*fit.amiss, *(f"it has no place for {key}" for key in fit.extra)]
    more = f", and {counted(len(faults) - 1, 'more tensor')} {'do' if faults[2:] else 'does'} not fit"
    is_flag = choice.origin == "--body"
    return (WeightportError if is_flag else UnknownNetwork)(
        f"{file.source} is not the {choice.body.name} that {choice.origin} names: "
        f"{faults[0]}{more * bool(faults[1:])}.",
        f"Its tensors fit {' and '.join(others)}. Give --body {'one of those' if others[1:] else others[0]}."
        if others
        else f"They fit none of timm's architectures. {KEEP_NAMES}",
        file.source,
    )


def refuse_without_maps(file: TensorFile, body: TimmBody) -> None:
    if problem := body.description.problem:
        claim = f"{file.source} is a {body}, which cannot be a detector's body: {problem}."
        raise UnknownNetwork(claim, KEEP_NAMES, file.source)


def tag_input(choice: Choice) -> dict[str, Any]:
    """The input of the weights that --body names by their tag."""
    inputs = choice.body.description.inputs if choice.tag else ()
    return next(
        ({"range": 1, "mean": tuple(m), "std": tuple(s)} for m, s, t in inputs if choice.tag in t), {}
    )


def notes_on(evidence: Evidence, choice: Choice, conventions: Conventions) -> Iterator[Finding]:
    if (
        conventions.source_of("mean") == "assumed"
        and evidence.stamp is None
        and evidence.match.table.timm_keys is not None
    ):
        yield from _assumed_input(evidence.file.source, choice)
    yield from _fixed_size(evidence.file.source, choice.body)


def _assumed_input(source: str, choice: Choice) -> Iterator[Finding]:
    """assumed-convention, where the published weights of a network differ in their input."""
    bodies = [choice.body, *map(TimmBody.named, choice.alike)]
    inputs: dict[str, str] = {}
    for body in bodies:
        for mean, std, tags in body.description.inputs:
            inputs.setdefault(f"mean {tuple(mean)}, std {tuple(std)}", f"{body.name}.{tags[0]}".rstrip("."))
    if len(inputs) > 1:
        yield Finding.note(
            "assumed-convention",
            where=source,
            message=f"{source}: the published weights of this network differ in their input. "
            f"That of {next(iter(inputs.values()))} was assumed.",
            items=tuple(f"{name}: {text}" for text, name in inputs.items()),
            remedy="Name the weights that these come from, as in --body NAME.TAG, or give --mean and --std.",
        )


@rule("fixed-size-body")
def _fixed_size(source: str, body: TimmBody) -> Iterator[Finding]:
    """The body is bound to one image size, as BEiT and MLP-Mixer are by their tables and layers.

    A smaller image is padded to that size. A larger one is cut into tiles of it, whose feature maps are put
    together again, so the body sees nothing across a tile's edge. The neck and the head do.
    """
    if not body.description.multiple:
        height, width = body.description.size
        yield Finding.note(
            "fixed-size-body",
            where=source,
            message=f"{body.name} takes only {width}x{height} pixels. Smaller images are padded to that, and "
            "larger ones go through it in tiles.",
        )
