"""Fold a change of pixel mean, std or channel order into the first convolution."""

from dataclasses import replace

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import same_value
from weightport.model.conventions import InputConvention
from weightport.model.errors import WeightportError
from weightport.model.modules import Conv, Module, Norm
from weightport.passes.arithmetic import computed
from weightport.passes.norms import shifted


def fold_input(checkpoint: Checkpoint, target: InputConvention) -> Checkpoint:
    """Order and std fold exactly. So does the mean, except where the kernel overlaps the zero padding."""
    name, source = checkpoint.first_conv, checkpoint.conventions.input
    conv, norm = checkpoint.modules[name], checkpoint.modules.get(f"{name}.norm")
    if reason := checkpoint.architecture.body.unfoldable():
        if not same_value(_on_pixels(source), _on_pixels(target)):
            message = f"The input of this {checkpoint.architecture.body} cannot be changed: {reason}."
            raise WeightportError(message, "Keep its input as it is, or choose another body.", name)
        return replace(checkpoint, conventions=checkpoint.conventions.with_input(target))
    assert isinstance(conv, Conv)
    kernel = conv.weight
    if source.order != target.order:
        kernel, source = kernel.then(lambda values: values[:, ::-1]), source.flipped()
    std = np.array(source.pixel_std)

    changed: dict[str, Module] = {}
    weight, bias = kernel, conv.bias
    if not same_value(source.pixel_std, target.pixel_std):
        weight = computed(kernel, lambda: kernel.float64() * (target.pixel_std / std)[:, None, None])
    if not same_value(source.pixel_mean, target.pixel_mean):

        def offset() -> np.ndarray:
            return kernel.float64().sum((2, 3)) @ (np.subtract(target.pixel_mean, source.pixel_mean) / std)

        if old_bias := conv.bias:
            bias = computed(old_bias, lambda: old_bias.float64() + offset())
        elif not isinstance(norm, Norm):
            bias = computed(kernel, offset, kernel.shape[:1])
        else:
            changed[f"{name}.norm"] = shifted(norm, offset, checkpoint.conventions.norm_eps)
    changed[name] = Conv(weight, bias)
    return replace(checkpoint.with_modules(changed), conventions=checkpoint.conventions.with_input(target))


def _on_pixels(convention: InputConvention) -> tuple[object, ...]:
    return convention.order, convention.pixel_mean, convention.pixel_std
