"""Workers on a Ray cluster. Each actor holds the same kind of worker process that runs locally."""

import contextlib
import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from m3e_bench.runner.task import Outcome, Task
from m3e_bench.runner.worker import Worker
from m3e_env import InputError
from m3e_env.base.errors import import_extra, notify

_CONNECT_SECONDS = 10.0


class _Host:
    def __init__(self, import_paths: Sequence[str], folder: str) -> None:
        self._notices: list[str] = []
        self._worker = Worker(import_paths, folder, self._notices.append)

    def ready(self) -> None:
        """Returns once the cluster has found a CPU for this actor."""

    def run(self, task: Task) -> tuple[Outcome, list[str]]:
        self._notices.clear()
        return self._worker.run(task), self._notices

    def interrupt(self) -> None:
        self._worker.interrupt()


class RayWorker:
    progress = 0.0  # only whole searches are reported across the network

    def __init__(self, ray: Any, import_paths: Sequence[str], folder: str) -> None:
        self._ray = ray
        # A lost node costs only a retry. The second thread is for `interrupt`.
        host = ray.remote(num_cpus=1, max_concurrency=2, max_restarts=3, max_task_retries=3)(_Host)
        self._actor = host.remote(import_paths, folder)

    def wait_until_ready(self, give_up: Callable[[], bool]) -> bool:
        """A busy cluster may never place this actor, so it takes no task before then."""
        ready = self._actor.ready.remote()
        while not give_up():
            if self._ray.wait([ready], timeout=0.2)[0]:
                return True
        return False

    def run(self, task: Task) -> Outcome:
        try:
            outcome, notices = self._ray.get(self._actor.run.remote(task))
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(
                f"a Ray worker failed ({cause}); check that every node has M3E, and run again to resume"
            ) from error
        for notice in notices:
            notify(notice)
        return outcome

    def interrupt(self) -> None:
        self._actor.interrupt.remote()

    def close(self) -> None:
        self._ray.kill(self._actor)


def check_address(address: str) -> None:
    """Ray itself would retry a wrong address for minutes, and start a cluster on the word "local"."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16):
        raise InputError(f"a Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r:.80}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Ray cluster answers at {address} ({error}); start one with `ray start`"
        ) from error


@contextlib.contextmanager
def ray_cluster(address: str) -> Iterator[tuple[Any, int]]:
    """The `ray` module, connected, and the cluster's CPUs. A connection that the caller made is kept."""
    ray = import_extra("ray", "ray", "--ray")
    connected = ray.is_initialized()
    if not connected:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address} ({error})") from error
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler prints a stack dump
    try:
        yield ray, max(1, int(ray.cluster_resources().get("CPU", 1)))
    finally:
        if not connected:
            ray.shutdown()
