"""Run by real MXNet, in a folder that the test has filled. Results go to results.npz there."""

import os
import runpy
import sys

import mxnet as mx
import numpy as np
from mxnet.gluon.model_zoo import vision

task, folder = sys.argv[1:]
os.chdir(folder)
images = np.load("images.npy")
results = {}

if task == "load":
    built = runpy.run_path("ours.py")
    results["built"] = built["build_model"]()(built["preprocess"](images))
    stock = vision.resnet50_v1()
    stock.load_parameters("stock.params")
    results["stock"] = stock(runpy.run_path("stock.py")["preprocess"](images))

if task == "save":
    mx.random.seed(0)
    pixels = mx.nd.array(
        ((images / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(0, 3, 1, 2)
    )
    for name in ("resnet18_v1", "resnet50_v1", "resnet18_v2", "resnet50_v2"):
        model = vision.get_model(name, classes=10)
        model.initialize(mx.init.Xavier())
        model(pixels)
        for key, parameter in model.collect_params().items():
            if len(parameter.shape) == 1 and (parameter.shape != (3,) or "running" in key):
                bounds = (0.5, 1.5) if key.endswith(("var", "gamma")) else (-0.2, 0.2)
                parameter.set_data(mx.nd.random.uniform(*bounds, parameter.shape))
        model.hybridize()
        results[name] = model(pixels)
        model.save_parameters(name + ".params")
        if name.endswith("v1"):
            model.export(name + "_exported")

if task == "detect":
    size = mx.nd.array([[*images.shape[1:3], 1]])
    data = {"data": mx.nd.array(images.transpose(0, 3, 1, 2)), "im_info": size}
    for symbol, weights in (("model", "model"), ("model", "ours"), ("ours", "ours")):
        arguments, statistics = mx.model.load_params(weights, 0)
        graph = mx.sym.load(f"{symbol}-symbol.json")
        rois, scores, deltas = graph.bind(mx.cpu(), {**arguments, **data}, aux_states=statistics).forward()
        outputs = {"rois": rois[:, 1:], "scores": scores, "deltas": deltas[:, :, 4:]}  # less the background
        results.update({f"{symbol} {weights} {name}": values for name, values in outputs.items()})

np.savez("results.npz", **{name: values.asnumpy() for name, values in results.items()})
