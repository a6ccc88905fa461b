"""The offline trainer: from a study and its images to a checked ONNX model. It needs the `train` extra."""
