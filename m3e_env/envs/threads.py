"""Threads that share each step of a batch."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from m3e_env.base.checks import whole_number


class Threads:
    """They start on first use in each process: a fork inherits the pool, but none of its threads."""

    def __init__(self, count: int) -> None:
        self.count = whole_number("threads", count, high=1024)
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process

    def sum_over(self, work: Callable[[int, int], int], total: int) -> int:
        """Split `range(total)` evenly, and add up `work(low, high)` over the parts."""
        if os.getpid() not in self._pools:
            self._pools = {os.getpid(): ThreadPoolExecutor(self.count - 1)}
        own, *others = itertools.pairwise(total * part // self.count for part in range(self.count + 1))
        parts = [self._pools[os.getpid()].submit(work, *span) for span in others]
        return work(*own) + sum(part.result() for part in parts)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.shutdown()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pools": {}}
