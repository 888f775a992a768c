"""Findings on a planned conversion: non-finite results, and settings that the target cannot reproduce."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from weightport.configs.framework import framework_named
from weightport.model.findings import Finding, rule
from weightport.rules.values import non_finite_weights
from weightport.tables.timm_rows import lacking_keys
from weightport.writing.planning import Plan


def plan_findings(plan: Plan, source: str, output: str, flags: Sequence[str] = ()) -> list[Finding]:
    """`source` and `output` are quoted for a shell. With `flags`, `verify` reads both as they were meant."""
    return [
        *_spoilt(plan),
        *_other_stride(plan, output),
        *_headless(plan, output),
        *_not_expressible(plan, source, output, flags),
    ]


def _spoilt(plan: Plan) -> Iterator[Finding]:
    """Finite weights can give values that are not, as when a negative variance is folded."""
    for found in non_finite_weights(plan.computed):
        yield replace(
            found,
            message=f"Folding for {plan.target.format} would spoil the weights: {found.message}",
            remedy="Mend the norms' statistics with `weightport repair`, or convert --to safetensors, "
            "which folds nothing.",
        )


def _other_stride(plan: Plan, output: str) -> Iterator[Finding]:
    stock_model = framework_named(plan.target.table.config).stock_model
    if stock_model and any((d.name, d.treatment) == ("stride_in", "configured") for d in plan.differences):
        yield Finding.warning(
            "stride-placement",
            where=output,
            message=f"These weights stride in the {plan.checkpoint.conventions.stride_in} convolution. The "
            f"ResNet of {stock_model} does not: it would load them without a word and give wrong features.",
            remedy="Build the model with build_model() from the Python file beside the weights.",
        )


def _headless(plan: Plan, output: str) -> Iterator[Finding]:
    """timm builds the layers before its classifier even for no classes, and a detector has dropped them."""
    if plan.target.table.config == "timm" and (keys := lacking_keys(plan.checkpoint)):
        yield Finding.warning(
            "missing-tensors",
            where=output,
            message=f"timm's model has layers that no feature map depends on, and {output} lacks them.",
            items=tuple(keys),
            remedy="Load it with strict=False, and use only `forward_intermediates`.",
        )


@rule("not-expressible")
def _not_expressible(plan: Plan, source: str, output: str, flags: Sequence[str]) -> Iterator[Finding]:
    """The target computes something differently from the source, and has no setting to change that.

    The weights are written, and will give somewhat different results there. Differences in resizing are a
    note. Those in boxes, anchors or pooling move detections by about a pixel, and fine-tuning soon removes
    the loss. The wrong stride placement or padding changes every feature: choose another target, or
    fine-tune. `verify --against` measures the effect.
    """
    lost = [difference for difference in plan.differences if not difference.exact]
    if lost:
        yield Finding(
            "not-expressible",
            "note" if all(difference.name in plan.slight for difference in lost) else "warning",
            where=output,
            message=f"{plan.target.format} cannot reproduce {source} exactly: "
            f"{', '.join(d.name for d in lost)}.",
            items=tuple(f"{difference.name}: {difference.detail}" for difference in lost),
            remedy=" ".join(
                ["To measure the effect: weightport verify", output, "--against", source, *flags]
            ),
        )
