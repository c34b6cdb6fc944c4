"""One entry to every reader, chosen by the source's content."""

from collections.abc import Mapping

from m3e_env.errors import InputError, notify
from m3e_env.files import PathLike
from m3e_env.workloads.layer import Workload


def read_workload(source: PathLike, *, dimensions: Mapping[str, int] | None = None) -> Workload:
    """The layers of a file."""
    workload = read_source(source, dimensions=dimensions)
    for notice in workload.notices:
        notify(notice)
    return workload


def read_source(source: PathLike, *, dimensions: Mapping[str, int] | None = None) -> Workload:
    from m3e_env.workloads.readers import read_text_workload

    if dimensions:
        raise InputError(f"{source}: only ONNX files take options")
    return read_text_workload(source)
