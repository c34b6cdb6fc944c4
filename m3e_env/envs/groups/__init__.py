"""The compiled episode of `M3E-v0`."""
