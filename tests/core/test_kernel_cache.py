"""The disk cache compiles again when, and only when, something that a kernel bakes in has changed."""

import importlib
import os
import subprocess
import sys

import numba
import pytest

from m3e_env.base.code_digest import digest_of
from m3e_env.base.random_stream import new_stream, uniform
from m3e_env.envs.groups.dynamics import step_episodes

FILES = {
    "cached_settings": """
import enum
from typing import NamedTuple
import numpy as np
from m3e_env.base.records import Record

ORDERS = ("longest", "ends")
ENDS = ORDERS.index("ends")
OFFSET = 1000
UNUSED = 5
TABLE = np.array([10_000, 20_000])

class Mode(enum.IntEnum):
    FAST = 100_000

class Span(NamedTuple):
    low: int; high: int

class Built(NamedTuple):
    left: int; right: int

class Row(Record):
    first: int; second: int
""",
    "cached_helper": '''
import cached_settings
from cached_settings import ENDS, TABLE, Built, Mode
from m3e_env.base.compiled import kernel

@kernel
def helper(default=0):
    """A docstring."""
    return ENDS + cached_settings.OFFSET + TABLE[1] + Mode.FAST.value + Built(0, 2).left + default
''',
    "cached_main": """
import numpy as np
from cached_helper import helper
from cached_settings import Row, Span
from m3e_env.base.compiled import kernel

@kernel
def total(span, rows):
    return helper() + span.low + rows[0].first

def arguments():
    rows = np.zeros(1, Row.dtype)
    rows["first"], rows["second"] = 100, 200
    return Span(low=10, high=20), rows
""",
}
UNEDITED = 121_111


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import the three files afresh, after an edit. Gives the kernel's result, and whether it compiled."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def run(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        main = importlib.import_module("cached_main")
        return main.total(*main.arguments()), bool(main.total.stats.cache_misses)

    assert run() == (UNEDITED, True)
    yield run
    for name in FILES:
        sys.modules.pop(name, None)


def test_whatever_is_baked_in_compiles_again(run):
    for old, new, change in [
        ('"longest", "ends"', '"ends", "longest"', -1),
        ("OFFSET = 1000", "OFFSET = 3000", 2000),
        ("20_000", "50_000", 30_000),
        ("FAST = 100_000", "FAST = 200_000", 100_000),
        ("low: int; high: int", "high: int; low: int", 0),
        ("left: int; right: int", "right: int; left: int", 2),
        ("first: int; second: int", "second: int; first: int", 0),
        ("default=0", "default=7", 7),
        ("return ENDS +", "return -ENDS +", -2),
    ]:
        assert run(old, new) == (UNEDITED + change, True), new


def test_other_edits_do_not(run):
    for old, new in [
        ("UNUSED = 5", "UNUSED = 6"),
        ("A docstring.", "Another one,\n\n    longer."),
        ("@kernel", "def unrelated(): pass\n\n# A comment.\n@kernel"),
    ]:
        assert run(old, new) == (UNEDITED, False), new


def test_a_change_to_the_operators_of_vectors_compiles_again(run, monkeypatch):
    monkeypatch.setattr("m3e_env.base.simd._EXTREMES", {min: ">", max: "<"})
    assert run() == (UNEDITED, True)


def test_a_damaged_cache_compiles_again_and_is_mended(run, tmp_path):
    def hollowed(stored):
        third = len(stored) // 3
        return stored[:third] + bytes(third) + stored[2 * third :]

    for damage in (lambda stored: b"", lambda stored: stored[:-9], hollowed):
        files = list(tmp_path.glob("__pycache__/*"))
        assert len(files) == 1  # the helper is part of its caller
        for file in files:
            file.write_bytes(damage(file.read_bytes()))
        assert run() == (UNEDITED, True)
        assert run() == (UNEDITED, False)


def test_another_process_finds_the_same_file():
    program = (
        "from m3e_env.base.code_digest import digest_of; "
        "from m3e_env.envs.groups.dynamics import step_episodes; "
        "print(digest_of(step_episodes))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == digest_of(step_episodes)


def test_a_cached_kernel_runs_without_the_compiler():
    program = (
        "import sys; from m3e_env.base.random_stream import new_stream, uniform; "
        "print(uniform(new_stream(1)), 'numba.np.linalg' in sys.modules)"
    )
    expected = uniform(new_stream(1))  # which caches it
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{expected} False\n"
