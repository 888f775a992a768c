"""What leaves weightport for other programs: ONNX files, and predictions as JSON."""
