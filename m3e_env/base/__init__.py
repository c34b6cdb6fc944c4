"""Errors, limits, array types, compiling and random streams."""
