"""Converts a model as a user would, and tells a fair refusal from a fault. Values play no part here."""

import re
import traceback
from pathlib import Path
from typing import Any

import weightport
from benchmarks.census.cache import Model
from benchmarks.census.cases import Case, Fault, Outcome
from benchmarks.census.checkpoints import write_hollow

_DAMAGE = re.compile(r"\b(damaged|truncated|corrupt\w*|safety limit)\b")
_OFFER = "--only backbone"


def convert(model: Model, weights: Path, **options: Any) -> Any:
    output = weights.with_name("converted.safetensors")
    options |= {"conventions": model.flags}
    return weightport.convert(weights, "safetensors", output, config=model.config, force=True, **options)


def sort(model: Model, scratch: Path) -> Any:
    """A `Case`; or, if the model converts whole, the `Conversion` that is yet to be judged."""
    weights = write_hollow(scratch / "model.safetensors", model.listing)
    try:
        return convert(model, weights, dry_run=True)
    except weightport.WeightportError as refusal:
        return _refused(model, weights, refusal)
    except Exception as error:  # noqa: BLE001 - crashes are counted
        return crashed(model, error)


def crashed(model: Model, error: Exception) -> Case:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Case.failed(model, Fault.CRASH, f"{error!r} at {Path(frame.filename).name}:{frame.lineno}")


def _refused(model: Model, weights: Path, refusal: weightport.WeightportError) -> Case:
    if isinstance(refusal, weightport.ChecksFailed) or _DAMAGE.search(refusal.message):
        rule = next((found.rule for found in refusal.findings if found.severity == "error"), "")
        return Case.failed(model, Fault.CALLED_DAMAGED, f"{rule}: {refusal.message}")
    reason = short_reason(refusal.message)
    if _OFFER not in str(refusal):
        return Case(model, Outcome.REFUSED, reason, refusal.message)
    try:
        backbone = convert(model, weights, only="backbone", dry_run=True)
    except weightport.WeightportError as error:
        return Case.failed(model, Fault.FALSE_OFFER, error.message)
    except Exception as error:  # noqa: BLE001 - crashes are counted
        return crashed(model, error)
    return dropped_part(model, backbone) or Case(model, Outcome.BACKBONE, reason, refusal.message)


def dropped_part(model: Model, conversion: Any) -> Case | None:
    for finding in conversion.findings:
        if finding.rule == "unread-tensors" and finding.severity != "note":
            return Case.failed(model, Fault.DROPPED, f"{finding.where}: {finding.message}")
    return None


def short_reason(message: str) -> str:
    """The first sentence, less the paths, keys and stock phrases that tell like cases apart."""
    if named := re.search(r"looks like ([^.]+?)(\.$|, which)", message):
        return f"looks like {named[1]}"
    text = re.split(r"\.\s|\n", message)[0].rstrip(".")
    text = re.sub(r"\S*[/\\]\S+\.(safetensors|pth|ya?ml|py)\S*( line \d+:)?", "", text)
    text = re.sub(r" \([^()]*[._][^()]*\)|,? which weightport does not \w+", "", text)
    return " ".join(text.split())
