"""Run in Python 2.7: print each blob's sum, as Detectron would load the pickle."""

import json
import sys

import cPickle
import numpy

with open(sys.argv[1], "rb") as file:
    blobs = cPickle.load(file)["blobs"]
sums = {name: float(blob.astype("float64").sum()) for name, blob in blobs.items() if blob.dtype == "float32"}
sys.stdout.write(json.dumps({"numpy": numpy.__version__, "sums": sums}))
