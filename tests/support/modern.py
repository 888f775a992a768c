"""ViTs, Swins and ConvNeXts in timm, transformers and torchvision: small ones, their files, their outputs."""

import json
import runpy
from functools import partial

import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file
from timm.models._hub import save_config_for_hf

from weightport.detector.backbone import Backbone
from weightport.reading.opening import open_checkpoint

_VIT = {"img_size": 64, "embed_dim": 32, "depth": 4, "num_heads": 2, "dynamic_img_size": True}
_SWIN = {"embed_dim": 8, "depths": [2, 2, 1, 3], "num_heads": [1, 2, 2, 4], "window_size": 3}
_CONVNEXT = {"depths": [1, 2, 1, 1], "dims": [8, 16, 24, 32]}
_HUB_VIT = {"image_size": 64, "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
_HUB_PLAIN = {**_HUB_VIT, "intermediate_size": 72, "patch_size": 16}
_HUB_CONVNEXT = {"depths": _CONVNEXT["depths"], "hidden_sizes": _CONVNEXT["dims"]}

TIMM = {
    "vit": ("vit_base_patch16_224", _VIT),
    "deit-distilled": ("deit_base_distilled_patch16_224", _VIT),
    "deit3": ("deit3_base_patch16_224", _VIT),
    "mae": ("vit_base_patch16_224", _VIT | {"global_pool": "avg"}),
    "no-qkv-bias": ("vit_base_patch16_224_miil", _VIT),
    "registers": ("vit_base_patch14_reg4_dinov2", _VIT | {"img_size": 56}),
    "swiglu": ("vit_giant_patch14_dinov2", _VIT | {"img_size": 56, "embed_dim": 48}),
    "clip": ("vit_base_patch16_clip_quickgelu_224", _VIT),
    "swin": ("swin_tiny_patch4_window7_224", _SWIN | {"img_size": 96, "strict_img_size": False}),
    "convnext": ("convnext_tiny", _CONVNEXT),
    "convnext-pointwise": ("convnext_atto", _CONVNEXT),
    "convnext-norm-first": ("convnext_tiny_hnf", _CONVNEXT),
    "convnext-v2": ("convnextv2_tiny", _CONVNEXT),
}
TRANSFORMERS = {
    "vit": ("ViTForImageClassification", _HUB_PLAIN),
    "vit-bare": ("ViTModel", _HUB_PLAIN),
    "deit": ("DeiTForImageClassificationWithTeacher", _HUB_PLAIN),
    "dinov2": ("Dinov2Model", _HUB_VIT | {"patch_size": 14, "image_size": 56}),
    "dinov2-swiglu": ("Dinov2ForImageClassification", _HUB_VIT | {"patch_size": 16, "use_swiglu_ffn": True}),
    "registers": ("Dinov2WithRegistersModel", _HUB_VIT | {"patch_size": 16}),
    "clip": ("CLIPVisionModelWithProjection", _HUB_PLAIN | {"projection_dim": 5}),
    "swin": ("SwinForImageClassification", _SWIN | {"image_size": 96}),
    "swin-backbone": ("SwinBackbone", _SWIN | {"out_indices": [1, 2, 3, 4]}),
    "convnext": ("ConvNextForImageClassification", _HUB_CONVNEXT),
    "convnext-v2": ("ConvNextV2Model", _HUB_CONVNEXT),
    "convnext-backbone": ("ConvNextBackbone", _HUB_CONVNEXT | {"out_indices": [1, 2, 3, 4]}),
}
_STAGES = map(torchvision.models.convnext.CNBlockConfig, [8, 16, 24, 32], [16, 24, 32, None], [1, 2, 1, 1])
TORCHVISION = {
    "vit": partial(torchvision.models.VisionTransformer, 64, 16, 4, 2, 128, 96, num_classes=5),
    "swin": partial(
        torchvision.models.SwinTransformer, [4, 4], 8, [2, 2, 1, 3], [1, 2, 2, 4], [3, 3], num_classes=5
    ),
    "convnext": partial(torchvision.models.ConvNeXt, list(_STAGES), num_classes=5),
}
SOURCES = [
    *(f"timm/{name}" for name in TIMM),
    *(f"transformers/{name}" for name in TRANSFORMERS),
    *(f"torchvision/{name}" for name in TORCHVISION),
]


@torch.no_grad()
def randomised(model):
    """Fresh layer scales, tables and biases are about 0, and would hide a misplaced one."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.named_parameters():
        noise = torch.randn(tensor.shape, generator=generator)
        is_kernel = tensor.ndim in (2, 4) and name.endswith("weight") and "grn" not in name
        is_scale = tensor.ndim == 1 and not name.endswith("bias")
        tensor.copy_(noise * tensor[0].numel() ** -0.5 if is_kernel else noise * 0.3 + is_scale)
    return model.eval()


def saved(source, folder):
    """The model, and the path of its files as its framework saves them."""
    framework, name = source.split("/")
    folder.mkdir(exist_ok=True)
    if framework == "timm":
        architecture, arguments = TIMM[name]
        model = randomised(timm.create_model(architecture, num_classes=5, **arguments))
        save_file(model.state_dict(), folder / "model.safetensors")
        save_config_for_hf(model, folder / "config.json", model_args=arguments)
    elif framework == "transformers":
        kind, arguments = getattr(transformers, TRANSFORMERS[name][0]), TRANSFORMERS[name][1]
        model = randomised(kind(kind.config_class(**arguments)))
        model.save_pretrained(folder)
    else:
        model = randomised(TORCHVISION[name]())
        torch.save(model.state_dict(), folder / "model.pth")
    return model, folder / "model.pth" if framework == "torchvision" else folder


def loaded(format, weights):
    """The framework's model from a converted file and its config, with no key missing or left over."""
    if format == "torchvision-pth":
        return runpy.run_path(str(weights.with_suffix(".py")))["build_model"]()
    if format == "timm-safetensors":
        model = timm.create_model(f"local-dir:{weights.parent}", pretrained=False)
        model.load_state_dict(load_file(weights))
        return model.eval()
    config = json.loads(
        (
            weights.parent / "config.json" if format.endswith("tensors") else weights.with_suffix(".json")
        ).read_text()
    )
    kind = getattr(transformers, config["architectures"][0])
    options = {"add_pooling_layer": False} if kind.__name__ in ("ViTModel", "DeiTModel") else {}
    if format == "transformers-v5-pth":
        model = kind(kind.config_class.from_dict(config), **options)
        model.load_state_dict(torch.load(weights))
        return model.eval()
    model, report = kind.from_pretrained(weights.parent, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model.eval()


@torch.no_grad()
def outputs(model, pixels):
    """The last map as (N, cells, C), after any norm that is applied cell by cell; and the logits, or None."""
    if isinstance(model, transformers.PreTrainedModel):
        return _of_transformers(model, pixels)
    if hasattr(model, "forward_features"):
        last = model.forward_features(pixels)
        logits = model.forward_head(last) if model.num_classes else None
        if last.ndim == 3:
            return last[:, model.num_prefix_tokens :], logits
        return (last.flatten(2).mT if hasattr(model, "stem") else last.flatten(1, 2)), logits
    seen, is_convnext = [], isinstance(model, torchvision.models.ConvNeXt)
    layer = model.features if is_convnext else getattr(model, "encoder", None) or model.norm
    with layer.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        logits = model(pixels)
    last = (
        seen[0].flatten(2).mT
        if is_convnext
        else seen[0][:, 1:]
        if seen[0].ndim == 3
        else seen[0].flatten(1, 2)
    )
    return last, logits if any(
        name.startswith(("head", "classifier.2")) for name in model.state_dict()
    ) else None


def _of_transformers(model, pixels):
    kind, config = type(model).__name__, model.config
    if kind.endswith("Backbone"):
        return model(pixels).feature_maps[-1].flatten(2).mT, None
    options = {"interpolate_pos_encoding": True} if kind.startswith(("ViT", "DeiT", "CLIP")) else {}
    whole, body = model(pixels, **options), getattr(model, "vision_model", model.base_model)
    last, logits = body(pixels, **options).last_hidden_state, whole.get("logits", whole.get("image_embeds"))
    if kind.startswith("ConvNext"):
        return last.flatten(2).mT, logits
    last = body.post_layernorm(last) if kind.startswith("CLIP") else last
    patches = (pixels.shape[2] // config.patch_size) * (pixels.shape[3] // config.patch_size)
    return (last if kind.startswith("Swin") else last[:, -patches:]), logits


@torch.no_grad()
def our_outputs(path, pixels, **reading):
    """As `outputs` gives them, and the findings on reading."""
    opened = open_checkpoint(path, reading)
    backbone = Backbone(opened.checkpoint)
    stages = backbone.stages(pixels)
    last = [*backbone.body_part.features(stages).values()][-1].flatten(2).mT
    body = opened.checkpoint.architecture.body
    if body.NAME == "swin" and not body.output_norms:
        last = backbone.get_submodule("body.norm")(last)
    logits = backbone.body_part.logits(stages) if "classifier" in opened.checkpoint.modules else None
    return (last, logits), opened


def error(ours, theirs):
    """The larger relative error of the map and of the logits, where both sides have those."""
    pairs = [
        (one, other) for one, other in zip(ours, theirs, strict=True) if one is not None and other is not None
    ]
    assert all(one.shape == other.shape for one, other in pairs)
    return max(float((one - other).norm() / other.norm()) for one, other in pairs)


def noise(height, width):
    return torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(1))
