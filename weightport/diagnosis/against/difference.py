"""The findings that say how a file differs from its source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from weightport.diagnosis.against.effective import kernel_of
from weightport.diagnosis.against.outputs import Differences
from weightport.diagnosis.against.search import Explanation
from weightport.diagnosis.against.transformers import SIZE_SETTINGS, mistaken_settings
from weightport.diagnosis.calibration import SIDE
from weightport.diagnosis.running import layer_key
from weightport.model import names
from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import as_text, same_value
from weightport.model.families.vit import TOKENS
from weightport.model.findings import Finding, rule
from weightport.model.words import CONVERT_AGAIN, counted

# Relative L2 errors. Below the second, a difference counts only if the weights show a reason for it.
_NOISE, _AGREES, _HARMLESS = 5e-5, 1e-3, 0.05
SETTING_REASONS = {
    "channel-order": "the channel order is flipped",
    "input-scale": "the input has another scale or mean",
    "stride-placement": "the stride is in the other convolution",
}


@rule("differs-from-source")
def differs_from_source(
    ours: Checkpoint,
    source: Checkpoint,
    differences: Differences,
    explanation: Explanation,
    causes: Sequence[Finding],
    residual: float | None,
    when_larger: float | None,
) -> Iterator[Finding]:
    """The file does not compute what the checkpoint given with `--against` computes.

    Both run on the same image, each with its own conventions, and the place given is the first layer whose
    output differs by more than 0.1%. Known mistakes are then made on the source until its layers become the
    file's: statistics dropped, a kernel transposed, channels flipped, another scale, eps or stride placement,
    two tensors swapped.

    Differences that a correct conversion can leave are a note, or a warning above 5%: rounding to half
    precision, another padding, and a pixel mean folded into the first layer, which changes the image's
    border. So are the differences between two frameworks' detectors, which are measured as agreement of
    detections. Two Swins that shift their windows differently on small maps are run at twice the size too,
    and if they agree there, it is a note.
    """
    largest = max(differences.layers.values())
    is_mistaken = bool(explanation.layers or causes)
    bound = _NOISE if largest <= _AGREES and is_mistaken else _AGREES
    measured = [name for name, error in differences.layers.items() if error > bound]
    unmeasured = [name for name in explanation.layers if name not in differences.layers]
    if not measured and not unmeasured:
        return
    first = ours.architecture.in_order([*measured, *unmeasured])[0]
    key = layer_key(ours, first)
    stage, error = list(differences.stages.items())[-1]
    if not is_mistaken:
        found = _lesser_difference(ours, source, explanation, key, f"{stage} by {_share(error)}", error)
        if found.severity == "warning" and when_larger is not None and when_larger <= _AGREES:
            agree = f"At {2 * SIDE} pixels the two agree, so a detector on larger images is not affected."
            found = replace(found, severity="note", evidence=(*found.evidence, agree))
        yield found
        return

    message = f"The first layer that differs from the source is {key}"
    if np.isfinite(amount := differences.layers.get(first, np.inf)):
        message += f", by {_share(amount)}"
    message += f"; {stage} differs by {_share(error)}." if error > _AGREES else "."
    reasons = [_reason(ours, reason, layers, explanation) for reason, layers in explanation.reasons.items()]
    reasons += [SETTING_REASONS[cause.rule] for cause in causes if cause.rule in SETTING_REASONS]
    evidence = [f"Found: {reason}." for reason in reasons]
    if explanation.unexplained:
        evidence.append(_resemblance(ours, source, explanation.unexplained))
    elif len(reasons) == 1:
        message, evidence = f"{message} Reason: {reasons[0]}.", []
    if residual is not None and residual <= _HARMLESS:
        closeness = f"to {residual:.1g}" if residual else "exactly"
        evidence.append(f"With the same done to the source, the two agree {closeness}.")
    yield Finding(
        "differs-from-source",
        "error" if unmeasured or largest > _AGREES else "warning",
        where=key,
        message=message,
        evidence=tuple(evidence),
        items=tuple(layer_key(ours, name) for name in explanation.layers) if explanation.layers[1:] else (),
        remedy=CONVERT_AGAIN,
    )


def other_architecture(ours: Checkpoint, source: Checkpoint) -> Iterator[Finding]:
    """differs-from-source, for networks that cannot be compared layer by layer."""
    here, there = ours.architecture, source.architecture
    pairs = zip(here.parts[1:], there.parts[1:], strict=False)
    has_other_part = any(one.NAME != other.NAME for one, other in pairs) or (
        here.neck and there.neck and here.neck.dilation != there.neck.dilation
    )
    if has_other_part or _identity(here) != _identity(there):
        kinds = (here, there) if has_other_part else (here.body_name, there.body_name)
        yield Finding.error(
            "differs-from-source",
            where=ours.key_of(ours.first_conv),
            message=f"This is a {kinds[0]}, and the source a {kinds[1]}: they are different networks.",
            remedy="Give --against the checkpoint that this file was converted from.",
        )
        return
    # The shapes of a head that lost its last layer still fit, so only the source can show the loss.
    for side, one, other in ("the source", source, ours), ("this file", ours, source):
        shared = set(map(names.component_of, other.modules)) - {"backbone"}
        layers = (name for name in one.only(*shared).modules if not names.is_norm(name))
        if keys := [one.key_of(name) for name in layers if name not in other.modules]:
            yield Finding.error(
                "differs-from-source",
                where=keys[0],
                message=f"{counted(len(keys), 'layer', 'is/are')} only in {side}, in a part that both have.",
                items=tuple(keys) if keys[1:] else (),
                remedy=CONVERT_AGAIN,
            )


def other_intensity_range(ours: Checkpoint, source: Checkpoint) -> Iterator[Finding]:
    """input-scale. The range is applied as an image is read, so no layer's output shows the difference."""
    here, there = ours.conventions.intensity_range, source.conventions.intensity_range
    if any(there) and not same_value(here, there):
        own = f"the range {as_text(here)}" if any(here) else "no range"
        yield Finding.warning(
            "input-scale",
            where="",
            message=f"16-bit and float images are scaled differently: the source has the intensity range "
            f"{as_text(there)}, and this file has {own}.",
            remedy=f"Add --set intensity_range={as_text(there)}, or convert again from the source.",
        )


def _identity(architecture: Architecture) -> tuple[str, tuple[int, ...]]:
    """A target may have no place for a ViT's registers."""
    return architecture.body_name.removesuffix(" with registers"), architecture.body.blocks


def setting_differences(ours: Checkpoint, source: Checkpoint, settings: Iterable[str]) -> Iterator[str]:
    for name in settings:
        if (here := getattr(ours.conventions, name)) != (there := getattr(source.conventions, name)):
            yield f"{name} is {here}, where the source's is {there}"


def _lesser_difference(
    ours: Checkpoint, source: Checkpoint, explanation: Explanation, key: str, effect: str, error: float
) -> Finding:
    """The weights are the source's, so this is the rounding, the border, or a setting of the body."""
    here, there = ours.conventions, source.conventions
    reasons = [f"the weights were rounded to {explanation.rounding}"] * bool(explanation.rounding)
    reasons += [f"the {clause}" for clause in setting_differences(ours, source, ["padding"])]
    relevant = {*ours.relevant_conventions(), *source.relevant_conventions()}
    sizing = setting_differences(ours, source, (name for name in SIZE_SETTINGS if name in relevant))
    reasons += [f"{clause}. That matters only at some image sizes; {SIDE} was run" for clause in sizing]
    lacking = (name for name in TOKENS if name in source.modules and name not in ours.modules)
    reasons += [f"this file has no place for {source.key_of(name)}" for name in lacking]
    if not np.allclose(sorted(here.input.pixel_mean), sorted(there.input.pixel_mean), atol=0.01):
        reasons.append(
            "another pixel mean was folded into the first layer, which is exact but for the border"
        )
    expected = bool(reasons)
    mistaken = mistaken_settings(ours, source)
    expected = expected and not mistaken
    reasons = [*setting_differences(ours, source, mistaken), *reasons]
    if ours.architecture.norm == "group":
        reasons += setting_differences(ours, source, ("norm_groups", "norm_eps"))
    return Finding(
        "differs-from-source",
        "error" if not expected else "warning" if error > _HARMLESS else "note",
        where=key,
        message=f"The weights match the source's, but the outputs differ from {key} on: {effect}.",
        evidence=tuple(f"Reason: {reason}." for reason in reasons),
        remedy=f"Build the target with the source's {' and '.join(mistaken)}." * bool(mistaken),
    )


def _reason(ours: Checkpoint, reason: str, layers: list[str], explanation: Explanation) -> str:
    first = layers[0]
    if (partner := explanation.partners.get(first)) and partner in ours.modules and len(layers) <= 2:
        return f"{reason} ({layer_key(ours, first)} and {layer_key(ours, partner)})"
    return f"{reason} ({f'{len(layers)} layers' if layers[1:] else layer_key(ours, first)})"


def _resemblance(ours: Checkpoint, source: Checkpoint, layers: list[str]) -> str:
    first = layers[0]
    others = f" or {len(layers) - 1} more" if layers[1:] else ""
    start = f"No known mistake explains {layer_key(ours, first)}{others}"
    one, other = (kernel_of(checkpoint.modules[first]).astype(np.float64) for checkpoint in (ours, source))
    if one.shape != other.shape:
        return f"{start}: its shape is {one.shape}, and the source's {other.shape}."
    with np.errstate(all="ignore"):
        cosine = np.nan_to_num(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other)))
    if cosine > 1 - 1e-9:
        return f"{start}: its weight is the source's, but its bias or its norm is not."
    kind = "close to the source's" if cosine > 0.5 else "unrelated to the source's"
    return f"{start}: its weights are {kind} (cosine {cosine:.4f})."


def _share(error: float) -> str:
    if not np.isfinite(error):
        return "an infinite amount"
    if error >= 10:
        return f"{error:{'.0f' if error < 1e4 else '.1e'}} times its size"
    return f"{100 * error:.2g}%" if error < 0.1 else f"{error:.0%}"
