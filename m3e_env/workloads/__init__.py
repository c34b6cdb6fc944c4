"""Layers, the model zoo and the file readers."""
