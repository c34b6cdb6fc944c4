"""Workloads from torch modules."""
