"""Constraint programming, through OR-Tools."""
