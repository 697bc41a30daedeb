"""A run in the formats of other tools: ONNX with a model card, and TensorBoard."""
