"""Workloads from text files. The content chooses the reader, never the file's name."""

from pathlib import Path

from m3e_env.files import PathLike
from m3e_env.table_file import TextTable
from m3e_env.text_file import read_text
from m3e_env.workloads.layer import Workload
from m3e_env.workloads.readers.job_file import read_job_file


def read_text_workload(path: PathLike) -> Workload:
    table = TextTable(path, read_text(path))
    layers = read_job_file(table)
    return Workload(Path(path).stem, tuple(layers), table.notices)
