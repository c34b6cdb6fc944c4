"""Instances from workloads, platforms and seeds."""
