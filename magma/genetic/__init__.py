"""MAGMA: its generations, its four operators and its warm start."""
