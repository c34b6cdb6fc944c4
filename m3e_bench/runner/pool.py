"""Handing tasks to workers, here or on Ray, and collecting their outcomes as they end."""

import collections
import contextlib
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from m3e_bench.runner.machine import allowed_cpus
from m3e_bench.runner.progress import RunProgress
from m3e_bench.runner.ray_worker import RayWorker, check_address, ray_cluster
from m3e_bench.runner.task import INTERRUPTED, Outcome, Task, failure
from m3e_bench.runner.worker import Worker
from m3e_env.base.checks import whole_number
from m3e_env.base.errors import notify

_MOST_WORKERS = 4096


class AnyWorker(Protocol):
    progress: float

    def wait_until_ready(self, give_up: Callable[[], bool]) -> bool: ...

    def run(self, task: Task) -> Outcome: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


def checked_workers(workers: int | None, ray_address: str | None) -> int | None:
    """Before a run claims its folder. A cluster's address must answer."""
    workers = None if workers is None else whole_number("workers", workers, high=_MOST_WORKERS)
    if ray_address is not None:
        check_address(ray_address)
    return workers


@contextlib.contextmanager
def dispatching(
    most_at_once: int,
    store: Callable[[Task, Outcome], None],
    progress: RunProgress,
    workers: int | None,
    ray_address: str | None,
) -> Iterator["Dispatcher"]:
    """Workers that last over several rounds of tasks. `store` is called for each task as it ends."""
    with _workers(most_at_once, workers, ray_address) as pool, progress:
        dispatcher = Dispatcher(pool, store, progress)
        try:
            dispatcher.start()
            yield dispatcher
        except BaseException:
            dispatcher.interrupt()
            raise
        finally:
            dispatcher.close()


@contextlib.contextmanager
def _workers(tasks: int, count: int | None, ray_address: str | None) -> Iterator[list[AnyWorker]]:
    import_paths, folder = [str(Path(path).absolute()) for path in sys.path], str(Path.cwd())
    if ray_address is not None:
        with ray_cluster(ray_address) as (ray, cpus):
            yield [RayWorker(ray, import_paths, folder) for _ in range(min(count or cpus, tasks))]
        return
    cpus = allowed_cpus()
    count = min(count or cpus, tasks)
    if count > cpus:
        notify(f"{count} workers share {cpus} CPUs, so each search's seconds are too high")
    yield [Worker(import_paths, folder) for _ in range(count)]


class Dispatcher:
    """One thread feeds each worker and stores its outcomes, so Ctrl-C never lands inside a write."""

    def __init__(
        self, pool: Sequence[AnyWorker], store: Callable[[Task, Outcome], None], progress: RunProgress
    ) -> None:
        self.workers = len(pool)
        self._pool, self._store, self._progress = pool, store, progress
        self._pending: collections.deque[Task] = collections.deque()
        self._changed, self._storing = threading.Condition(), threading.Lock()
        self._closing = self._stopping = False
        self._ends: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        # A worker's process ends with the thread that started it, so the threads last as well.
        self._threads = [threading.Thread(target=self._feed, args=(each,), daemon=True) for each in pool]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def run(self, tasks: Sequence[Task], *, last: bool = False) -> None:
        """Return once all are stored. In the `last` round, a worker with nothing left to do ends at once."""
        with self._changed:
            self._pending.extend(tasks)
            self._closing = last
            self._changed.notify_all()
        left = len(tasks)
        while left:
            with contextlib.suppress(queue.Empty):
                if error := self._ends.get(timeout=0.25):
                    raise error
                left -= 1
            self._progress.show(sum(worker.progress for worker in self._pool))

    def interrupt(self) -> None:
        self._stopping = True
        with self._changed:
            self._pending.clear()
        for worker in self._pool:
            worker.interrupt()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def _feed(self, worker: AnyWorker) -> None:
        try:
            with contextlib.closing(worker):
                if worker.wait_until_ready(give_up=lambda: self._closing and not self._pending):
                    while task := self._next_task():
                        self._record(task, worker.run(task))
                        self._ends.put(None)
        except BaseException as error:
            self._ends.put(error)

    def _next_task(self) -> Task | None:
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closing)
            return self._pending.popleft() if self._pending else None

    def _record(self, task: Task, outcome: Outcome) -> None:
        with self._storing:
            if outcome["status"] == INTERRUPTED:
                self._progress.cut_short(task, outcome)
                outcome = failure(task, "failed", "a signal stopped it", outcome["seconds"])
            if outcome["status"] == "ok" or not self._stopping:
                self._store(task, outcome)
                self._progress.advance()
