# ResNet-18, written by weightport.
# build_model() returns it, for RGB images from 0 to 255 that went through preprocess().
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon.model_zoo import vision

WEIGHTS = 'gluon.params'
BOTTLENECK = False
BLOCKS = [2, 2, 2, 2]
NUM_CLASSES = 10
MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]


def preprocess(images):
    """(N, H, W, 3) RGB to what the model takes: (N, 3, H, W), normalised."""
    return mx.nd.array(((np.asarray(images) / 255 - MEAN) / STD).transpose(0, 3, 1, 2))


def build_model():
    block, widths = (vision.BottleneckV1, [256, 512, 1024, 2048]) if BOTTLENECK else (vision.BasicBlockV1, [64, 128, 256, 512])
    model = vision.ResNetV1(block, BLOCKS, [64, *widths], classes=max(NUM_CLASSES, 1))
    model.load_parameters(str(Path(__file__).with_name(WEIGHTS)), allow_missing=not NUM_CLASSES)
    return model if NUM_CLASSES else model.features

# weightport: {"version": 1, "layout": "gluon", "conventions": {"order": "RGB", "range": 1, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "norm": "batch"}, "assumed": ["order", "range", "mean", "std", "stride_in", "padding", "norm_eps", "norm_groups"], "blocks": [2, 2, 2, 2], "sha256": "09dccd11a5e3cae80139ffcb8536430810d4b760afb245f40259fd1037125ace"}
