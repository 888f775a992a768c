"""Run by Python 2.7: load a Detectron pickle, and save its blobs as npz."""

import sys

import cPickle
import numpy

with open(sys.argv[1], "rb") as file:
    blobs = cPickle.load(file)["blobs"]
numpy.savez(sys.argv[2], **{str(name): values for name, values in blobs.items()})
