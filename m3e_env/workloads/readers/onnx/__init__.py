"""Workloads from ONNX graphs."""
