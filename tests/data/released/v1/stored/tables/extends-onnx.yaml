version: 1
extends: onnx
