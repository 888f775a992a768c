"""The throwaway script that weightport replaces: torch.load, rename, pickle. Arguments: IN OUT."""

import pickle
import re
import sys

import torch

renamed = {}
for key, tensor in torch.load(sys.argv[1], map_location="cpu").items():
    name = (
        re.sub(r"layer(\d)", lambda match: f"res{int(match[1]) + 1}", key)
        if "layer" in key
        else f"stem.{key}"
    )
    name = re.sub(r"bn(\d)", r"conv\1.norm", name)
    renamed[name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")] = (
        tensor.numpy()
    )
with open(sys.argv[2], "wb") as file:
    pickle.dump({"model": renamed, "__author__": "script", "matching_heuristics": True}, file)
