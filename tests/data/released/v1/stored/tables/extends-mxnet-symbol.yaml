version: 1
extends: mxnet-symbol
