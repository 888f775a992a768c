# VGG16, written by weightport.
# build_model() returns it, for RGB images from 0 to 255 that went through preprocess().
from pathlib import Path

import keras
import numpy as np
from keras import layers

WEIGHTS = 'keras.h5'
BLOCKS = [2, 2, 3, 3, 3]
NUM_CLASSES = 10
WIDTHS = [8, 8, 8, 8, 8]
HIDDEN_WIDTHS = [8, 8]
MEAN = [103.939, 116.779, 123.68]


def preprocess(images):
    """(N, H, W, 3) RGB to what the model takes: BGR, less the mean."""
    return np.asarray(images, "float32")[..., ::-1] - np.float32(MEAN)


def body(x):
    for stage, (count, width) in enumerate(zip(BLOCKS, WIDTHS), 1):
        for number in range(1, count + 1):
            x = layers.Conv2D(width, 3, padding="same", activation="relu", name=f"block{stage}_conv{number}")(x)
        x = layers.MaxPooling2D(2, name=f"block{stage}_pool")(x)
    if HIDDEN_WIDTHS:
        x = layers.Flatten(name="flatten")(x)
    for number, width in enumerate(HIDDEN_WIDTHS, 1):
        x = layers.Dense(width, activation="relu", name=f"fc{number}")(x)
    return x


def build_model(input_shape=(224, 224, 3)):
    images = keras.Input(input_shape)
    x = body(images)
    if NUM_CLASSES:
        x = layers.Dense(NUM_CLASSES, activation="softmax", name="predictions")(x)
    model = keras.Model(images, x)
    model.load_weights(str(Path(__file__).with_name(WEIGHTS)))
    return model

# weightport: {"version": 1, "layout": "keras", "conventions": {"order": "BGR", "range": 255, "mean": [103.939, 116.779, 123.68], "std": [1.0, 1.0, 1.0], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1.001e-05, "norm_groups": 32, "norm": "batch"}, "assumed": ["stride_in", "padding", "norm_eps", "norm_groups"], "blocks": [2, 2, 3, 3, 3], "sha256": "a01197d94080642c3268ffc36f9f0d2c106faf0269d6f483ed69540d209fafcb"}
