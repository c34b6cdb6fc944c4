"""Layers, the model zoo and the file readers."""

from m3e_env.workloads.layer import Layer
from m3e_env.workloads.resolve import WorkloadSpec, resolve_workload
from m3e_env.workloads.sources import read_workload
from m3e_env.workloads.workload import Workload
from m3e_env.workloads.zoo.catalogue import HELD_OUT_MODELS, MODELS, TASKS, load_model

__all__ = [
    "HELD_OUT_MODELS",
    "MODELS",
    "TASKS",
    "Layer",
    "Workload",
    "WorkloadSpec",
    "load_model",
    "read_workload",
    "resolve_workload",
]
