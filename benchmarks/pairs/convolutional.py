"""Convolutional networks."""

import re

import timm
import torch
import transformers as hf
from torchvision import models

from benchmarks.pairs.pair import Pair
from benchmarks.pairs.ports import KERAS_LEAVES, by_rules, from_keras, in_order, to_keras
from benchmarks.pairs.sides import Keras, Torch, keras, logits

_CONVNEXT = {"depths": [2, 2, 3, 2], "dims": [16, 32, 64, 128]}


def in_timm(name: str, container: str = "pth", **arguments: object) -> Torch:
    return Torch("timm", lambda: timm.create_model(name, **arguments), container=container)


def in_keras(name: str, side: int, container: str = "keras") -> Keras:
    options = {"weights": None, "input_shape": (side, side, 3), "classifier_activation": None}

    def build() -> object:
        keras().backend.clear_session()  # nameless layers are numbered from 0 again
        return getattr(keras().applications, name)(**options)

    return Keras(build, container)


def _torchvision_convnext() -> torch.nn.Module:
    widths = _CONVNEXT["dims"]
    stages = map(models.convnext.CNBlockConfig, widths, [*widths[1:], None], _CONVNEXT["depths"])
    return models.ConvNeXt(list(stages))


def _keras_vgg16() -> object:
    return keras().applications.VGG16(include_top=False, weights=None, pooling="avg")


def _torchvision_vgg16() -> torch.nn.Module:
    return models.vgg.make_layers(models.vgg.cfgs["D"])


def _timm_xception() -> torch.nn.Module:
    model = timm.create_model("legacy_xception")
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 1e-3
    return model


def _xception_layer(match: re.Match[str]) -> str:
    """Each block is a list of ReLU, convolution and norm, and the first block lacks its first ReLU."""
    block = int(match[1]) - 1
    return f"block{block}.rep.{3 * int(match[2]) - 2 + bool(match[3]) - (block == 1)}"


PAIRS = [
    Pair(
        "ResNet-50",
        Torch("torchvision", models.resnet50),
        Torch(
            "transformers",
            lambda: hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)),
            logits,
            "safetensors",
        ),
        by_rules(
            ("^conv1", "resnet.embedder.embedder.convolution"),
            ("^bn1", "resnet.embedder.embedder.normalization"),
            (r"^layer(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers"),
            (r"conv(\d)", lambda m: f"layer.{int(m[1]) - 1}.convolution"),
            (r"bn(\d)", lambda m: f"layer.{int(m[1]) - 1}.normalization"),
            ("downsample.0", "shortcut.convolution"),
            ("downsample.1", "shortcut.normalization"),
            ("^fc", "classifier.1"),
        ),
    ),
    Pair(
        "RegNetY-800MF",
        in_timm("regnety_008_tv", "safetensors"),
        Torch("torchvision", models.regnet_y_800mf),
        by_rules(
            (r"^s(\d).b(\d+)", lambda m: f"trunk_output.block{m[1]}.block{m[1]}-{int(m[2]) - 1}"),
            (r"conv(\d)", lambda m: f"f.{' abc'[int(m[1])]}"),
            (r"\.se\.", ".f.se."),
            ("downsample", "proj"),
            (r"\.conv\.", ".0."),
            (r"\.bn\.", ".1."),
            ("^head.", ""),
        ),
    ),
    Pair(
        "MobileNetV3-Small",
        Torch("torchvision", models.mobilenet_v3_small),
        in_timm("mobilenetv3_small_100", "safetensors", bn_eps=1e-3),
        in_order(),
    ),
    Pair(
        "EfficientNet-B0",
        in_timm("efficientnet_b0"),
        Torch("torchvision", models.efficientnet_b0),
        in_order(),
    ),
    Pair(
        "ConvNeXt",
        Torch("torchvision", _torchvision_convnext),
        in_timm("convnext_tiny", **_CONVNEXT),
        in_order(),
    ),
    Pair(
        "ConvNeXt, both sorted",
        in_timm("convnext_tiny", "safetensors", **_CONVNEXT),
        Torch(
            "transformers",
            lambda: hf.ConvNextForImageClassification(
                hf.ConvNextConfig(
                    depths=_CONVNEXT["depths"],
                    hidden_sizes=_CONVNEXT["dims"],
                    num_labels=1000,
                    layer_norm_eps=1e-6,
                )
            ),
            logits,
            "safetensors",
        ),
        in_order(),
    ),
    Pair(
        "DenseNet-121",
        in_keras("DenseNet121", 64),
        Torch("torchvision", models.densenet121),
        in_order(from_keras),
    ),
    Pair(
        "MobileNetV2",
        in_keras("MobileNetV2", 64, "weights.h5"),
        in_timm("mobilenetv2_100", pad_type="same", bn_eps=1e-3),
        in_order(from_keras),
    ),
    Pair(
        "VGG16's convolutions",
        Torch("torchvision", _torchvision_vgg16, lambda model, x: model(x).mean((2, 3))),
        Keras(_keras_vgg16, "h5"),
        in_order(to_keras),
    ),
    Pair(
        "Xception",
        in_keras("Xception", 71),
        Torch("timm", _timm_xception, container="safetensors"),
        by_rules(
            (r"^conv2d(?:_(\d))?/", lambda m: f"#block{(1, 2, 3, 12)[int(m[1] or 0)]}.skip/"),
            (r"^batch_normalization(?:_(\d))?/", lambda m: f"#block{(1, 2, 3, 12)[int(m[1] or 0)]}.skipbn/"),
            (r"^block1_conv(\d)_bn", r"bn\1"),
            (r"^block1_", ""),
            (r"^block14_sepconv(\d)(_bn)?", lambda m: f"{'bn' if m[2] else 'conv'}{int(m[1]) + 2}"),
            (r"^block(\d+)_sepconv(\d)(_bn)?", _xception_layer),
            ("/depthwise_kernel", ".conv1.weight"),
            ("/pointwise_kernel", ".pointwise.weight"),
            ("^predictions", "fc"),
            ("^#", ""),
            *KERAS_LEAVES,
            change=from_keras,
        ),
        lambda: torch.randn(4, 3, 71, 71),  # every map is then odd, so that both pad their pools alike
        held_out=True,
    ),
]
