"""Transformers for images."""

import re

import torch
import transformers as hf
from torchvision import models

from benchmarks.pairs.convolutional import in_timm
from benchmarks.pairs.pair import Pair
from benchmarks.pairs.ports import by_rules, qkv
from benchmarks.pairs.sides import Torch, logits

_HF = {
    "hidden_size": 48,
    "num_hidden_layers": 12,
    "num_attention_heads": 3,
    "image_size": 64,
    "patch_size": 16,
}
_TIMM = {"embed_dim": 48, "depth": 12, "num_heads": 3, "img_size": 64, "patch_size": 16}
_DEPTHS, _HEADS = [2, 2, 4, 2], [1, 2, 4, 8]


def _pooled(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    return model(x).pooler_output


def _mobilevit_block(match: re.Match[str]) -> str:
    stage, block = int(match[1]), int(match[2])
    inner = f".layer.{block}" if stage < 2 else ".downsampling_layer" * (block == 0)
    return f"mobilevit.encoder.layer.{stage}{inner}"


PAIRS = [
    Pair(
        "ViT",
        Torch("torchvision", lambda: models.VisionTransformer(64, 16, 12, 3, 48, 192)),
        in_timm("vit_tiny_patch16_224", "safetensors", **_TIMM),
        by_rules(
            ("class_token", "cls_token"),
            ("conv_proj", "patch_embed.proj"),
            ("encoder.pos_embedding", "pos_embed"),
            ("encoder.layers.encoder_layer_", "blocks."),
            ("ln_", "norm"),
            ("self_attention.in_proj_", "attn.qkv."),
            ("self_attention.out_proj", "attn.proj"),
            ("mlp.0", "mlp.fc1"),
            ("mlp.3", "mlp.fc2"),
            ("encoder.ln", "norm"),
            ("heads.", ""),
        ),
    ),
    Pair(
        "ViT, qkv split",
        in_timm("vit_tiny_patch16_224", "safetensors", **_TIMM),
        Torch(
            "transformers",
            lambda: hf.ViTForImageClassification(
                hf.ViTConfig(**_HF, intermediate_size=192, num_labels=1000, layer_norm_eps=1e-6)
            ),
            logits,
            "safetensors",
        ),
        by_rules(
            ("cls_token", "vit.embeddings.cls_token"),
            ("patch_embed.proj", "vit.embeddings.patch_embeddings.projection"),
            ("pos_embed", "vit.embeddings.position_embeddings"),
            ("blocks", "vit.layers"),
            ("norm1", "layernorm_before"),
            ("norm2", "layernorm_after"),
            ("attn.qkv", "attention.<q,k,v>_proj"),
            ("attn.proj", "attention.o_proj"),
            ("^norm", "vit.layernorm"),
            ("^head", "classifier"),
        ),
    ),
    Pair(
        "CLIP's image tower",
        Torch(
            "transformers",
            lambda: hf.CLIPVisionModel(hf.CLIPVisionConfig(**_HF, intermediate_size=192, hidden_act="gelu")),
            _pooled,
        ),
        in_timm("vit_base_patch16_clip_224", num_classes=0, **_TIMM),
        by_rules(
            ("embeddings.class_embedding", "cls_token"),
            ("embeddings.patch_embedding", "patch_embed.proj"),
            ("embeddings.position_embedding.weight", "pos_embed"),
            ("pre_layrnorm", "norm_pre"),
            ("post_layernorm", "norm"),
            ("encoder.layers", "blocks"),
            qkv("self_attn.([qkv])_proj", "attn.qkv"),
            ("self_attn.out_proj", "attn.proj"),
            ("layer_norm", "norm"),
        ),
    ),
    Pair(
        "DINOv2",
        Torch("transformers", lambda: hf.Dinov2Model(hf.Dinov2Config(**_HF)), _pooled, "safetensors"),
        in_timm("vit_small_patch14_dinov2", num_classes=0, **_TIMM),
        by_rules(
            (".*mask_token", ""),
            ("embeddings.cls_token", "cls_token"),
            ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
            ("embeddings.position_embeddings", "pos_embed"),
            ("encoder.layer", "blocks"),
            qkv("attention.([qkv])_proj", "attn.qkv"),
            ("attention.o_proj", "attn.proj"),
            (r"layer_scale(\d).lambda1", r"ls\1.gamma"),
            ("layernorm", "norm"),
        ),
    ),
    Pair(
        "Swin",
        Torch(
            "transformers",
            lambda: hf.SwinForImageClassification(
                hf.SwinConfig(embed_dim=16, depths=_DEPTHS, num_heads=_HEADS, num_labels=1000)
            ),
            logits,
        ),
        Torch("torchvision", lambda: models.SwinTransformer([4, 4], 16, _DEPTHS, _HEADS, [7, 7])),
        by_rules(
            ("swin.embeddings.patch_embeddings.projection", "features.0.0"),
            ("swin.embeddings.norm", "features.0.2"),
            (r"swin.encoder.layers.(\d).blocks", lambda m: f"features.{2 * int(m[1]) + 1}"),
            (r"swin.encoder.layers.(\d).downsample", lambda m: f"features.{2 * int(m[1]) + 2}"),
            qkv("attention.([qkv])_proj", "attn.qkv"),
            ("attention.o_proj", "attn.proj"),
            ("attention.relative_position_bias", "attn"),
            ("layernorm_before", "norm1"),
            ("layernorm_after", "norm2"),
            ("fc1", "0"),
            ("fc2", "3"),
            ("swin.layernorm", "norm"),
            ("classifier", "head"),
        ),
        lambda: torch.randn(2, 3, 224, 224),
    ),
    Pair(
        "MobileViT-XXS",
        in_timm("mobilevit_xxs"),
        Torch(
            "transformers",
            lambda: hf.MobileViTForImageClassification(
                hf.MobileViTConfig(
                    hidden_sizes=[64, 80, 96],
                    neck_hidden_sizes=[16, 16, 24, 48, 64, 80, 320],
                    expand_ratio=2.0,
                    num_labels=1000,
                )
            ),
            logits,
            "safetensors",
        ),
        by_rules(
            (r"\.conv\.", ".convolution."),
            (r"\.bn\.", ".normalization."),
            (r"\.conv_1x1", ".conv_1x1.convolution"),
            ("^stem", "mobilevit.conv_stem"),
            (r"stages.(\d).(\d)", _mobilevit_block),
            ("conv1_1x1", "expand_1x1"),
            ("conv2_kxk", "conv_3x3"),
            ("conv3_1x1", "reduce_1x1"),
            ("transformer", "transformer.layer"),
            ("attn.qkv", "attention.attention.<query,key,value>"),
            ("attn.proj", "attention.output.dense"),
            ("mlp.fc1", "intermediate.dense"),
            ("mlp.fc2", "output.dense"),
            ("norm1", "layernorm_before"),
            ("norm2", "layernorm_after"),
            (r"\.norm\.", ".layernorm."),
            ("conv_proj", "conv_projection"),
            ("conv_fusion", "fusion"),
            ("final_conv", "mobilevit.conv_1x1_exp"),
            ("head.fc", "classifier"),
        ),
        held_out=True,
    ),
    Pair(
        "PVTv2-B0",
        Torch(
            "transformers", lambda: hf.PvtV2ForImageClassification(hf.PvtV2Config(num_labels=1000)), logits
        ),
        in_timm("pvt_v2_b0"),
        by_rules(
            ("pvt_v2.encoder.layers", "stages"),
            ("stages.0.patch_embedding", "patch_embed"),
            ("patch_embedding", "downsample"),
            ("layer_norm_?", "norm"),
            ("attention", "attn"),
            ("query", "q"),
            qkv("(key|value)", "kv"),
            ("spatial_reduction", "sr"),
            ("dense", "fc"),
            ("dwconv.dwconv", "dwconv"),
            ("classifier", "head"),
        ),
        held_out=True,
    ),
]
