"""`plan_conversion`: put each difference from the target into its config, the weights or a report."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from weightport.configs.framework import framework_named
from weightport.configs.settings import can_spell, spell, value_of, write_settings
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import as_text, same_value
from weightport.model.conventions import ESSENTIAL_FIELDS, INPUT_FIELDS, Conventions, InputConvention
from weightport.model.errors import Unrepresentable, WeightportError
from weightport.model.modules import Affine, GroupNorm
from weightport.model.tensors import Tensor
from weightport.passes import norms
from weightport.passes.adaptations import adapted
from weightport.passes.boxes import change_anchor_offset, change_box_weights, shift_for
from weightport.passes.image_size import at_image_size
from weightport.passes.inputs import fold_input
from weightport.passes.named import named_pass
from weightport.tables.build import check_accepted, written_values
from weightport.tables.layouts import OutputFormat
from weightport.tables.table import CANONICAL
from weightport.tables.timm_rows import table_for
from weightport.tables.twin_rows import twin_values, without_eps_setting
from weightport.writing.effects import effect_of, is_slight
from weightport.writing.layout_tensors import to_tensors

Treatment = Literal["converted", "configured", "not expressible"]
# Without these the target computes another network, not a slightly different result.
_ESSENTIAL = (
    "head_order",
    "norm_groups",
    "res5_dilation",
    "attention_heads",
    "attention_windows",
    *ESSENTIAL_FIELDS,
)


@dataclass(frozen=True)
class Difference:
    """One way in which the checkpoint differs from what the target assumes, and what was done about it."""

    name: str
    treatment: Treatment
    detail: str
    exact: bool = True


@dataclass(frozen=True)
class Plan:
    """What a conversion will write. `--dry-run` prints it.

    Attributes:
        checkpoint: after every pass, with the conventions that the target will run it under.
        tensors: under the target's names, not yet computed.
        computed: the checkpoint's tensors that a pass made, under the source's keys.
        config_values: what the target's config must say.
        dropped: components that the target has no use for.
        slight: the conventions that it cannot express, and that change little or only on some sizes.
    """

    target: OutputFormat
    checkpoint: Checkpoint
    tensors: Mapping[str, Tensor]
    computed: tuple[Tensor, ...]
    config_values: Mapping[str, Any]
    differences: tuple[Difference, ...]
    dropped: tuple[str, ...]
    slight: tuple[str, ...]


def plan_conversion(
    checkpoint: Checkpoint,
    target: OutputFormat,
    *,
    fold_all_input: bool = False,
    image_size: int | None = None,
) -> Plan:
    try:
        return _Planner(checkpoint, target).plan(fold_all_input, image_size)
    except Unrepresentable as reason:
        offer = "--only backbone, or " if _holds_its_backbone(checkpoint, target) else ""
        raise WeightportError(
            f"{target.format} cannot hold this {checkpoint.architecture}: {reason}. Nothing was written.",
            f"Try {offer}another format; `weightport formats` lists them, and safetensors holds everything.",
        ) from reason


def _holds_its_backbone(checkpoint: Checkpoint, target: OutputFormat) -> bool:
    try:
        _Planner(checkpoint.only("backbone"), target).plan(fold_all_input=False)
    except Unrepresentable:
        return False
    return True


class _Planner:
    def __init__(self, checkpoint: Checkpoint, target: OutputFormat) -> None:
        architecture = checkpoint.architecture
        self.target = target
        self.table = table_for(target.table, architecture.body).for_traits(architecture.traits)
        present = {names.component_of(name) for name in checkpoint.modules}
        useless = {*self.table.drops, *(["classifier"] if checkpoint.architecture.neck else [])}
        self.dropped = () if self.table.name == CANONICAL else tuple(sorted(present & useless))
        self.checkpoint = checkpoint.only(*(present - set(self.dropped)))
        self.facts = self.table.facts(self.checkpoint.architecture.traits)
        self.pyramid = checkpoint.architecture.has_pyramid or not checkpoint.architecture.neck
        self.differences: list[Difference] = []
        self.slight: list[str] = []

    def plan(self, fold_all_input: bool, image_size: int | None = None) -> Plan:
        check_accepted(self.checkpoint.architecture, self.facts.accepts)
        given = {tensor for _, tensor in self.checkpoint.tensors()}
        self._adapt(image_size)
        structure = written_values(
            self.table.config or self.table.name * bool(self.facts.build), self.checkpoint
        )
        structure |= twin_values(self.table, self.checkpoint)
        structure |= framework_named(self.table.config).structure(self.checkpoint)
        if self.table.name == CANONICAL:
            if fold_all_input:
                self._input(fold_all_input)
        else:
            self._biases()
            self._input(fold_all_input)
            self._norms()
            self._other_conventions()
        wanted = [
            *self.checkpoint.relevant_conventions(),
            "norm_eps",
            "pooling_samples" * ("pooling" in self.checkpoint.relevant_conventions()),
        ]
        values = structure | write_settings(
            self.facts.settings, self.checkpoint.conventions, wanted, pyramid=self.pyramid
        )
        values |= framework_named(self.table.config).for_bands(self.checkpoint.conventions.bands)
        stored = self.checkpoint
        for name in reversed(self.table.passes):
            stored = named_pass(name, self.table.name).write(stored)
        tensors = to_tensors(stored, self.table)
        computed = tuple(tensor for _, tensor in self.checkpoint.tensors() if tensor not in given)
        return Plan(
            self.target,
            self.checkpoint,
            tensors,
            computed,
            values,
            tuple(self.differences),
            self.dropped,
            tuple(self.slight),
        )

    @property
    def defaults(self) -> Conventions:
        """A target has no windows that its config does not state, whatever the tensors suggest."""
        usual = self.facts.defaults.for_bands(self.checkpoint.conventions.bands)
        return replace(self.checkpoint.architecture.settled(usual), attention_windows=usual.attention_windows)

    def _adapt(self, image_size: int | None) -> None:
        sized = [] if image_size is None else [at_image_size(self.checkpoint, image_size)]
        self.checkpoint, changes = adapted(
            sized[0].checkpoint if sized else self.checkpoint, self.facts.adapts
        )
        for _, name, detail, exact in (*sized, *changes):
            self._record(name, "converted" if exact else "not expressible", detail, exact=exact)
            self.slight += [name] * is_slight(name, None, None)
        self.facts = self.table.facts(self.checkpoint.architecture.traits)
        self.facts = without_eps_setting(self.facts, self.table, self.checkpoint)
        for reason in self.facts.refuses:
            raise Unrepresentable(reason)

    def _record(self, name: str, treatment: Treatment, detail: str, *, exact: bool = True) -> None:
        self.differences.append(Difference(name, treatment, detail, exact))

    def _can_configure(self, name: str, value: Any) -> bool:
        return can_spell(self.facts.settings.get(name), value, pyramid=self.pyramid)

    def _configured(self, name: str) -> None:
        value, setting = value_of(self.checkpoint.conventions, name), self.facts.settings[name]
        if setting.spelling == "unit":
            value = spell(setting, value, pyramid=self.pyramid)
        self._record(name, "configured", f"{as_text(value)}, in {setting.keys[0]}")

    def _biases(self) -> None:
        patterns = self.facts.storage.get("biased", ())
        before = self.checkpoint
        kept = (*self.facts.storage.get("biases_kept", ()), *before.architecture.body.BIASES_KEPT)

        def wants_bias(name: str) -> bool:
            if any(fnmatchcase(name, pattern) for pattern in kept):
                return before.modules[name].bias is not None
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        self.checkpoint, count = norms.place_biases(before, wants_bias)
        if count:
            self._record("biases", "converted", f"{count} biases before norms absorbed or added as zeros")

    def _input(self, fold_all: bool) -> None:
        """Each part goes into the config if it has a setting, and else into the first convolution."""
        source, stock = self.checkpoint.conventions.input, self.defaults.input
        if not fold_all and self._can_configure("order", source.order) and source.order != stock.order:
            stock = stock.flipped()
        turned = source if source.order == stock.order else source.flipped()
        kept = [
            not fold_all and self._can_configure(n, getattr(turned, f"pixel_{n}")) for n in ("mean", "std")
        ]
        wanted = (
            turned
            if all(kept)
            else InputConvention(
                stock.order,
                255,
                (turned if kept[0] else stock).pixel_mean,
                (turned if kept[1] else stock).pixel_std,
            )
        )
        self.checkpoint = fold_input(self.checkpoint, wanted)
        for name in ("order", "mean", "std"):
            attribute = name if name == "order" else f"pixel_{name}"
            old, new = getattr(source if name == "order" else turned, attribute), getattr(wanted, attribute)
            if not same_value(old, new):
                detail = f"{as_text(old)} to {as_text(new)}, in the first convolution"
                is_padded = name == "mean" and self._pads_pixels()
                self._record(
                    name,
                    "converted",
                    detail + "; inexact at the image border" * is_padded,
                    exact=not is_padded,
                )
            elif not same_value(new, value_of(self.defaults, name)):
                self._configured(name)

    def _pads_pixels(self) -> bool:
        """Whether the first layer sees zero padding. A patch embedding does only inside a detector."""
        first = self.checkpoint.architecture.slots[self.checkpoint.first_conv]
        return first.stride != first.shape[2] or self.checkpoint.architecture.neck is not None

    def _norms(self) -> None:
        eps, stock = self.checkpoint.conventions.norm_eps, self.defaults.norm_eps
        is_grouped = any(isinstance(module, GroupNorm) for module in self.checkpoint.modules.values())
        if not self.table.has_kind("batchnorm") or self.facts.storage.get("statistics") == "folded":
            if not self.checkpoint.has_folded_norms and any(self.checkpoint.batch_norms()):
                self._record("norm statistics", "converted", f"folded into scale and shift, with eps {eps:g}")
            self.checkpoint = norms.fold_statistics(self.checkpoint)
        has_statistics = next(self.checkpoint.batch_norms(), None) is not None
        if not (has_statistics or is_grouped):
            self._adopt("norm_eps")
        elif (
            not same_value(eps, stock)
            and not is_grouped
            and not (eps and self._can_configure("norm_eps", eps))
        ):
            self.checkpoint = norms.change_eps(self.checkpoint, stock)
            self._record("norm_eps", "converted", f"{eps:g} to {stock:g}, in each norm's weight")
        if not self.table.has_kind("affine") and any(
            isinstance(m, Affine) for m in self.checkpoint.modules.values()
        ):
            self.checkpoint = norms.unfold_affines(self.checkpoint)
            self._record(
                "norm statistics",
                "converted",
                "already folded; written as mean 0 and variance 1. Keep the norms frozen",
            )

    def _adopt(self, name: str) -> None:
        """Take the target's value for a convention, and leave the weights as they are."""
        conventions = self.checkpoint.conventions.updated({name: getattr(self.defaults, name)})
        self.checkpoint = replace(self.checkpoint, conventions=conventions)

    def _other_conventions(self) -> None:
        for name in self.checkpoint.relevant_conventions():
            value, stock = getattr(self.checkpoint.conventions, name), getattr(self.defaults, name)
            is_moot = name not in self.checkpoint.relevant_conventions()  # since another was adopted
            if name in INPUT_FIELDS or is_moot or same_value(value, stock):
                continue
            if self._can_configure(name, value):
                self._configured(name)
            elif name == "intensity_range":  # it stays in the stamp, for our own commands
                detail = f"scale images so that {value[0]:g} is 0 and {value[1]:g} is 255, and clip them"
                self._record(name, "not expressible", detail, exact=False)
            elif name == "tile":
                detail = f"cut large images into tiles of {value} pixels, and merge their detections"
                self._record(name, "not expressible", detail, exact=False)
            elif name == "box_weights" and len(value) == len(stock):
                self.checkpoint = change_box_weights(self.checkpoint, stock)
                self._record(name, "converted", f"{as_text(value)} to {as_text(stock)}, in the box deltas")
            elif name == "anchor_offset" and (shift := shift_for(self.checkpoint, stock)):
                self.checkpoint = change_anchor_offset(self.checkpoint, stock)
                detail = f"{as_text(value)} to {as_text(stock)}, in the biases of the boxes"
                self._record(name, "converted", detail + "; inexact" * (not shift.exact), exact=shift.exact)
            elif name in _ESSENTIAL or (
                name.startswith(("anchor", "box")) and isinstance(value, tuple) and len(value) != len(stock)
            ):
                raise Unrepresentable(
                    f"it computes with {name} {as_text(stock)}, and these weights need {as_text(value)}"
                )
            else:
                self._adopt(name)
                if name == "padding" and {value, stock} == {"leading", "symmetric"} and self.pyramid:
                    self._record(name, "converted", f"{value} to {stock}: the same on sizes that 32 divides")
                else:
                    detail = f"{as_text(value)} becomes {as_text(stock)}{effect_of(name, value, stock)}"
                    self._record(name, "not expressible", detail, exact=False)
                    self.slight += [name] * is_slight(name, value, stock)
