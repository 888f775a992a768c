"""Run by real Keras, in a folder that the test has filled. Results go to results.npz there."""

import os
import runpy
import sys

import keras
import numpy as np

os.chdir(sys.argv[1])
images = np.load("images.npy")
results = {}

for name in ("timm", "vgg"):
    built = runpy.run_path(f"{name}.py")
    results[name] = built["build_model"](images.shape[1:])(built["preprocess"](images))

stock = keras.applications.ResNet50(weights=None, input_shape=images.shape[1:])
stock.load_weights("stock.h5")
results["stock"] = stock(keras.applications.resnet50.preprocess_input(images.copy()))
stock.save("saved.keras")
stock.save("saved.h5")
stock.save_weights("saved.weights.h5")

np.savez("results.npz", **{name: np.asarray(values) for name, values in results.items()})
