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
from m3e_bench.runner.ray_worker import RayWorker, ray_cluster
from m3e_bench.runner.task import INTERRUPTED, Outcome, Task, failure
from m3e_bench.runner.worker import Worker
from m3e_env.base.errors import notify


class AnyWorker(Protocol):
    progress: float

    def wait_until_ready(self, give_up: Callable[[], bool]) -> bool: ...

    def run(self, task: Task) -> Outcome: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


def run_tasks(
    tasks: Sequence[Task],
    store: Callable[[Task, Outcome], None],
    progress: RunProgress,
    workers: int | None,
    ray_address: str | None,
) -> int:
    """Call `store` for each task as it ends, and return how many workers ran."""
    with _workers(len(tasks), workers, ray_address) as pool, progress:
        _Dispatcher(tasks, pool, store, progress).run()
        return len(pool)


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


class _Dispatcher:
    """One thread feeds each worker and stores its outcomes, so Ctrl-C never lands inside a write."""

    def __init__(
        self,
        tasks: Sequence[Task],
        pool: Sequence[AnyWorker],
        store: Callable[[Task, Outcome], None],
        progress: RunProgress,
    ) -> None:
        self._pending = collections.deque(tasks)
        self._pool, self._store, self._progress = pool, store, progress
        self._storing = threading.Lock()
        self._stopping = False
        self._exits: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(self) -> None:
        threads = [threading.Thread(target=self._feed, args=(worker,), daemon=True) for worker in self._pool]
        running = len(threads)
        try:
            for thread in threads:
                thread.start()
            while running:
                with contextlib.suppress(queue.Empty):
                    if error := self._exits.get(timeout=0.25):
                        raise error
                    running -= 1
                self._progress.show(sum(worker.progress for worker in self._pool))
        except BaseException:
            self._stopping = True
            self._pending.clear()
            for worker in self._pool:
                worker.interrupt()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            raise

    def _feed(self, worker: AnyWorker) -> None:
        try:
            with contextlib.closing(worker):
                if worker.wait_until_ready(give_up=lambda: not self._pending):
                    while task := self._next_task():
                        self._record(task, worker.run(task))
        except BaseException as error:
            self._exits.put(error)
        else:
            self._exits.put(None)

    def _next_task(self) -> Task | None:
        try:
            return self._pending.popleft()
        except IndexError:
            return None

    def _record(self, task: Task, outcome: Outcome) -> None:
        with self._storing:
            if outcome["status"] == INTERRUPTED:
                self._progress.cut_short(task, outcome)
                outcome = failure(task, "failed", "a signal stopped it", outcome["seconds"])
            if outcome["status"] == "ok" or not self._stopping:
                self._store(task, outcome)
                self._progress.advance()
