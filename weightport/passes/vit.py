"""Adaptations of a ViT to a target that lacks one of its parts, or needs one that it lacks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable, WeightportError
from weightport.model.families.simple_pyramid import STRIDE
from weightport.model.families.vit import PATCHES, POSITIONS, TOKENS, Vit
from weightport.model.modules import Conv, Linear, Module, Parameter
from weightport.model.tensors import Tensor
from weightport.passes.arithmetic import computed, filled
from weightport.passes.changes import Change, changed, plain_norm
from weightport.passes.resampling import MARGIN, resampled

MOST_POSITIONS = 256  # along a side


def _vit(checkpoint: Checkpoint) -> Vit:
    if not isinstance(body := checkpoint.architecture.body, Vit):
        raise Unrepresentable(f"its table adapts a {body} as if it were a ViT")
    return body


def _through(tensor: Tensor, change: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> Tensor:
    return computed(tensor, lambda: change(tensor.float64()), shape)


def at_image_size(checkpoint: Checkpoint, side: int) -> Change:
    """With the positions that its own framework would compute for a square image of this side."""
    body, rule = _vit(checkpoint), checkpoint.conventions.position_resampling
    grid, rest = divmod(side, body.patch)
    if rest or not 0 < grid <= MOST_POSITIONS:
        nearest = min(max(round(side / body.patch), 1), MOST_POSITIONS) * body.patch
        raise WeightportError(
            f"--image-size {side} does not fit this ViT. It takes multiples of its patch size, {body.patch}, "
            f"up to {MOST_POSITIONS * body.patch}.",
            f"The nearest is --image-size {nearest}.",
        )

    def resample(table: np.ndarray) -> np.ndarray:
        tokens, patches = np.split(table[0], [body.placed_tokens])
        cells, taps = np.arange(float(grid)), np.arange(-MARGIN, body.grid + MARGIN, 1.0)
        patches = resampled(patches.reshape(body.grid, body.grid, -1), cells, cells, taps, rule)
        return np.concatenate([tokens, patches.reshape(-1, body.width)])[None]

    table = _through(
        checkpoint.modules[POSITIONS].weight, resample, (1, body.placed_tokens + grid**2, body.width)
    )
    done = "kept" if grid == body.grid else f"resampled to {grid}x{grid}"
    detail = f"{body.grid}x{body.grid} {done}, for images of {side}x{side}"
    return Change(changed(checkpoint, {POSITIONS: Parameter(table)}), "positions", detail)


def _with_placed_tokens(checkpoint: Checkpoint, count: int) -> Change | None:
    """A token's position is a constant that is added to it, so it can move into the token."""
    body, table = _vit(checkpoint), checkpoint.modules[POSITIONS].weight
    if body.placed_tokens == count:
        return None
    modules: dict[str, Module] = {}
    start = 0

    def with_position(start: int, token: np.ndarray) -> np.ndarray:
        positions = table.float64()[:, : body.placed_tokens][:, start : start + token.shape[1]]
        return token + np.pad(positions, [(0, 0), (0, token.shape[1] - positions.shape[1]), (0, 0)])

    for name in (name for name in TOKENS if name in checkpoint.modules):
        token = checkpoint.modules[name].weight
        modules[name] = Parameter(_through(token, partial(with_position, start), token.shape))
        start += token.shape[1]
    modules[POSITIONS] = Parameter(
        _through(
            table,
            lambda values: np.pad(values[:, body.placed_tokens :], [(0, 0), (count, 0), (0, 0)]),
            (1, count + body.grid**2, body.width),
        )
    )
    steps = {"added into the tokens themselves": body.placed_tokens, "stored as zeros": count}
    detail = ", and ".join(f"{number} {done}" for done, number in steps.items() if number)
    return Change(changed(checkpoint, modules), "tokens' positions", detail)


def class_position(checkpoint: Checkpoint) -> Change | None:
    """The class and distillation tokens have a position each, and registers have none."""
    body = _vit(checkpoint)
    return _with_placed_tokens(checkpoint, body.class_token + body.distilled)


def no_token_positions(checkpoint: Checkpoint) -> Change | None:
    return _with_placed_tokens(checkpoint, 0)


def all_positions_or_none(checkpoint: Checkpoint) -> Change | None:
    body = _vit(checkpoint)
    return None if body.placed_tokens == body.token_count else _with_placed_tokens(checkpoint, 0)


def folded_layer_scale(checkpoint: Checkpoint) -> Change | None:
    if not (body := _vit(checkpoint)).layer_scale:
        return None

    def scaled(tensor: Tensor, scale: Tensor) -> Tensor:
        return _through(tensor, lambda values: (values.T * scale.float64()).T, tensor.shape)

    modules, scales = dict[str, Module](), []
    for block in (f"body.blocks.{number}" for number in range(body.depth)):
        for name, scale in (
            (f"{block}.attn.proj", f"{block}.ls1.gamma"),
            (f"{block}.mlp.fc2", f"{block}.ls2.gamma"),
        ):
            layer, gamma = checkpoint.modules[name], checkpoint.modules[scale].weight
            modules[name] = Linear(scaled(layer.weight, gamma), layer.bias and scaled(layer.bias, gamma))
            scales.append(scale)
    return Change(changed(checkpoint, modules, scales), "layer scale", "folded into the layers before it")


def unit_layer_scale(checkpoint: Checkpoint) -> Change | None:
    if (body := _vit(checkpoint)).layer_scale:
        return None
    ones = Parameter(filled(checkpoint.modules[POSITIONS].weight, 1, body.width))
    scales = {f"body.blocks.{number}.ls{i}.gamma": ones for number in range(body.depth) for i in (1, 2)}
    return Change(changed(checkpoint, scales), "layer scale", "added as ones")


def token_norm(checkpoint: Checkpoint) -> Change | None:
    """A norm that followed the pooling is applied to each token instead."""
    body = _vit(checkpoint)
    if not body.pooled_norm:
        return None
    if body.classifier is not None:
        raise Unrepresentable("its classifier reads the class token, and this one reads the patches' mean")
    moved = {} if body.final_norm else {"body.norm": checkpoint.modules["body.fc_norm"]}
    detail = "the norm after pooling is " + ("left out" if body.final_norm else "applied to each token")
    return Change(changed(checkpoint, moved, ["body.fc_norm"]), "final norm", detail, exact=body.final_norm)


def final_norm(checkpoint: Checkpoint) -> Change | None:
    if (body := _vit(checkpoint)).final_norm:
        return None
    added = changed(checkpoint, {"body.norm": plain_norm(checkpoint, body.width)})
    return Change(added, "final norm", "added, so the last tokens are normalised", exact=False)


def classifier_on_token_and_mean(checkpoint: Checkpoint) -> Change | None:
    body = _vit(checkpoint)
    if body.classifier is None or body.reads_mean_too:
        return None
    layer = checkpoint.modules["classifier"]
    weight = _through(
        layer.weight,
        lambda values: np.pad(values, [(0, 0), (0, body.width)]),
        (body.classifier, 2 * body.width),
    )
    widened = changed(checkpoint, {"classifier": Linear(weight, layer.bias)})
    return Change(widened, "classifier", "padded with zeros, since the target's also reads the patches' mean")


def classifier_on_token(checkpoint: Checkpoint) -> None:
    if _vit(checkpoint).reads_mean_too:
        raise Unrepresentable(
            "its classifier reads the class token alone, and this one the patches' mean too"
        )


def projection(checkpoint: Checkpoint) -> Change | None:
    """CLIP's last layer has no bias."""
    layer = checkpoint.modules.get("classifier")
    if layer is None or layer.bias is None:
        return None
    if layer.bias.float64().any():
        raise Unrepresentable("it ends in a projection without a bias, and this classifier has one")
    return Change(
        changed(checkpoint, {"classifier": Linear(layer.weight)}),
        "biases",
        "the classifier's is all zeros, and left out",
    )


def patches_only(checkpoint: Checkpoint) -> Change | None:
    """ViTDet's body has no token but the patches, and no final norm."""
    body = _vit(checkpoint)
    if not (body.token_count or body.final_norm or body.pooled_norm):
        return None
    if checkpoint.architecture.head:
        raise Unrepresentable(
            "its ViT has no class token and no final norm, and this detector was trained with them. To train "
            "one that it can hold, convert the bare body to this format first, and fine-tune that file"
        )
    detail = (
        "left out, with the final norm, so this is an initialisation and not the same function. Without "
        "the token, the last patch tokens are off by 0.4 of their size in ViT-B, and by 1.3 in DINOv2-S"
    )
    return Change(
        changed(checkpoint, {}, [*TOKENS, "body.norm", "body.fc_norm"]), "class token", detail, False
    )


def one_unused_position(checkpoint: Checkpoint) -> Change | None:
    return _with_placed_tokens(checkpoint, 1)


def patch_16(checkpoint: Checkpoint) -> Change | None:
    """The kernel that gives on 16x16 pixels what the old one gives once they are resized to its own side."""
    body, layer = _vit(checkpoint), checkpoint.modules[PATCHES]
    if body.patch == STRIDE:
        return None
    step = STRIDE / body.patch
    distances = ((np.arange(body.patch) + 0.5) * step - 0.5)[:, None] - np.arange(STRIDE)
    # Bilinear, and wider where it would skip pixels.
    resize = (1 - abs(distances) / (step if step >= 2 else 1)).clip(0)
    resize /= resize.sum(1, keepdims=True)
    kernel = _through(
        layer.weight, lambda old: resize.T @ old @ resize, (*layer.weight.shape[:2], STRIDE, STRIDE)
    )
    detail = (
        f"{body.patch} pixels become {STRIDE}, as if each image were resized by {body.patch}/{STRIDE} first"
    )
    return Change(changed(checkpoint, {PATCHES: Conv(kernel, layer.bias)}), "patch size", detail, exact=False)


def without_patch_bias(checkpoint: Checkpoint) -> Checkpoint:
    """No framework gives one to a ViT with a norm before its blocks. Every patch's position can hold it."""
    body = checkpoint.architecture.body
    if not (isinstance(body, Vit) and body.pre_norm and (bias := checkpoint.modules[PATCHES].bias)):
        return checkpoint
    table = checkpoint.modules[POSITIONS].weight
    is_patch = np.arange(table.shape[1])[:, None] >= body.placed_tokens
    shifted = _through(table, lambda values: values + is_patch * bias.float64(), table.shape)
    layer = Conv(checkpoint.modules[PATCHES].weight)
    return changed(checkpoint, {POSITIONS: Parameter(shifted), PATCHES: layer})
