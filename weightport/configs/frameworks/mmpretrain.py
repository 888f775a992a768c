"""The backbones that MMDetection takes from mmpretrain, whose configs name a size in place of its numbers."""

from dataclasses import replace
from typing import Any

from weightport.configs.config import Config, Line, nested
from weightport.configs.framework import Delivery
from weightport.configs.python_text import assignments
from weightport.model.checkpoint import Checkpoint

_BODY = "model.backbone"
_VIT = (
    ("embed_dims", "num_layers", "num_heads", "feedforward_channels"),
    {
        "s small": (768, 8, 8, 2304),
        "b base deit-b deit-base": (768, 12, 12, 3072),
        "l large": (1024, 24, 16, 4096),
        "h huge": (1280, 32, 16, 5120),
        "eva-g eva-giant": (1408, 40, 16, 6144),
        "deit-t deit-tiny": (192, 12, 3, 768),
        "deit-s deit-small dinov2-s dinov2-small": (384, 12, 6, 1536),
        "dinov2-g dinov2-giant": (1536, 40, 24, 6144),
    },
)
_CONVNEXT_SIZES = {
    "atto": (2, 6, 40),
    "femto": (2, 6, 48),
    "pico": (2, 6, 64),
    "nano": (2, 8, 80),
    "tiny": (3, 9, 96),
    "small": (3, 27, 96),
    "base": (3, 27, 128),
    "large": (3, 27, 192),
    "xlarge": (3, 27, 256),
    "huge": (3, 27, 352),
}
_SWIN_SIZES = {"t tiny": (6, 96), "s small": (18, 96), "b base": (18, 128), "l large": (18, 192)}
# For each class, the keys of its `arch`, and their values under each size's names.
_ARCHS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "VisionTransformer": _VIT,
    "DistilledVisionTransformer": _VIT,
    "ConvNeXt": (
        ("depths", "channels"),
        {
            name: ([n, n, most, n], [w << s for s in range(4)])
            for name, (n, most, w) in _CONVNEXT_SIZES.items()
        },
    ),
    "SwinTransformer": (
        ("embed_dims", "depths", "num_heads"),
        {
            names: (w, [2, 2, most, 2], [w // 32 << s for s in range(4)])
            for names, (most, w) in _SWIN_SIZES.items()
        },
    ),
}


def backbone_lines(config: Config) -> dict[str, Line]:
    """Its class under one name, and a named size written out. Its Swin gets the keys of MMDetection's own."""
    kind, arch = config.lines.get(f"{_BODY}.type"), config.lines.get(f"{_BODY}.arch")
    if kind is None or (name := str(kind.value).rpartition(".")[2]) not in _ARCHS:
        return {}
    is_swin, (keys, sizes) = name == "SwinTransformer", _ARCHS[name]
    lines = {f"{_BODY}.type": replace(kind, value=name if is_swin else f"mmpretrain.{name}")}
    values = next(
        (v for names, v in sizes.items() if arch and str(arch.value).lower() in names.split()), None
    )
    for at, key in enumerate(keys):
        own = f"{_BODY}.arch.{key}"
        if values and arch:
            lines[f"{_BODY}.{key}" if is_swin else own] = Line(values[at], arch.where, f"{_BODY}.arch")
        elif is_swin and own in config.lines:
            lines[f"{_BODY}.{key}"] = replace(config.lines[own], spelling=own)
    if config.get(activation := f"{_BODY}.layer_cfgs.act_cfg.type") == "QuickGELU":
        lines[activation] = replace(config.lines[activation], value="mmpretrain.QuickGELU")
    window = f"{_BODY}.stage_cfgs.block_cfgs.window_size"
    if is_swin and window in config.lines:
        lines[f"{_BODY}.window_size"] = replace(config.lines[window], spelling=window)
    return lines


def is_mmdetections_swin(config: Config) -> bool:
    """Of the two classes of that name, only mmpretrain's takes an `arch`."""
    return config.get(f"{_BODY}.type") == "SwinTransformer" and not config.has_section(f"{_BODY}.arch")


def backbone_facts(config: Config) -> dict[str, Any]:
    """MMDetection's Swin always shifts its windows. mmpretrain's does so only under `pad_small_map`."""
    if config.get(f"{_BODY}.type") != "SwinTransformer":
        return {}
    always = is_mmdetections_swin(config) or config.get(f"{_BODY}.pad_small_map") is True
    return {"window_shift": "always" if always else "unless-small"}


def imports_for(model: dict[str, Any]) -> dict[str, Any]:
    is_needed = model["backbone"]["type"].startswith("mmpretrain.")
    return {"custom_imports": {"imports": ["mmpretrain.models"]}} if is_needed else {}


def optimizer_for(checkpoint: Checkpoint) -> dict[str, Any]:
    """MMDetection trains Swin and ConvNeXt with AdamW, at this rate."""
    if checkpoint.architecture.norm != "layer":
        return {}
    no_decay = {"norm_decay_mult": 0, "custom_keys": {"relative_position_bias_table": {"decay_mult": 0}}}
    optimizer = {"type": "AdamW", "lr": 0.0001, "weight_decay": 0.05}
    return {"optim_wrapper": {"optimizer": optimizer, "paramwise_cfg": no_decay}}


def render_backbone(delivery: Delivery) -> str:
    """For a ViT, around which MMDetection has no neck to build a detector."""
    model = nested(delivery.values)["model"]
    weights = str(delivery.weights.absolute())
    model["backbone"]["init_cfg"] = {"type": "Pretrained", "checkpoint": weights, "prefix": "backbone."}
    model["data_preprocessor"]["type"] = "DetDataPreprocessor"
    advice = (
        "For MMDetection 3 with mmpretrain. It holds the backbone and its input: add your neck and heads."
    )
    config = {"default_scope": "mmdet", **imports_for(model), "model": model}
    return delivery.header(advice) + assignments(config) + delivery.footer
