"""Workloads from text files, ONNX graphs and torch modules."""
