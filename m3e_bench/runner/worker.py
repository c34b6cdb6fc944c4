"""A worker process as its parent sees it: it runs one search at a time, and may crash or hang."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any

from m3e_bench.runner.task import Outcome, Task, failure
from m3e_env.base.errors import notify

SILENCE_SECONDS = 600.0  # a search that takes no sample for this long, past its budget of seconds, has hung
_GRACE_SECONDS = 3.0  # for a stopped search to hand in its best
_POLL_SECONDS = 0.1
# Standard output is set aside before any import, so that what a solver prints goes to standard error.
_START = "import os; fd = os.dup(1); os.dup2(2, 1); import m3e_bench.runner.worker_main as w; w.serve(fd)"
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


class Worker:
    """Starts its process when it is first needed, and again after a crash or a timeout."""

    def __init__(
        self, import_paths: Sequence[str], folder: str, on_notice: Callable[[str], None] = notify
    ) -> None:
        self.progress = 0.0  # of the running search, from 0 to 1
        self._import_paths, self._folder, self._on_notice = import_paths, folder, on_notice
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._stop_by = float("inf")

    def wait_until_ready(self, give_up: Callable[[], bool]) -> bool:
        return True

    def run(self, task: Task) -> Outcome:
        if self._process is None or self._process.poll() is not None:
            self._start()
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(OSError):  # a dead process is noticed below
            self._process.stdin.write(pickle.dumps(task))
            self._process.stdin.flush()
        try:
            return self._await_outcome(task, self._process)
        finally:
            self.progress = 0.0

    def interrupt(self) -> None:
        """From another thread: ask the running search for its best so far, and end it if it stays silent."""
        self._stop_by = time.monotonic() + _GRACE_SECONDS
        if process := self._process:
            process.terminate()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        if hasattr(os, "killpg"):  # with whatever the solver started
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
        assert process.stdin is not None
        with contextlib.suppress(OSError):
            process.stdin.close()

    def _start(self) -> None:
        self.close()
        settings = dict.fromkeys(_THREAD_LIMITS, "1")
        settings |= {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(self._import_paths)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **settings},
            cwd=self._folder if os.path.isdir(self._folder) else None,  # noqa: PTH112
            start_new_session=True,  # Ctrl-C reaches only the parent, which passes it on
        )
        self._messages = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._process.stdout, self._messages), daemon=True).start()

    def _await_outcome(self, task: Task, process: "subprocess.Popen[bytes]") -> Outcome:
        began = heard = time.monotonic()
        silence = SILENCE_SECONDS + (task.seconds or 0.0)
        deadline, overdue = began + silence, f"it did not start within {silence:g} s"
        while True:
            try:
                kind, content = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                kind, content = "ended" if process.poll() is not None else "silence", None
            now = time.monotonic()
            if kind == "outcome":
                return content
            if kind == "ended":
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1.0)
                self.close()
                return failure(task, "failed", _cause_of_death(process.returncode), now - began)
            if kind == "notice":
                self._on_notice(content)
            elif kind == "started":
                began = heard = now
            elif kind == "progress":
                self.progress, heard = content, now
            if kind in ("started", "progress"):
                if task.timeout is None:
                    deadline, overdue = heard + silence, f"it took no sample for {silence:g} s"
                else:
                    deadline, overdue = began + task.timeout, f"it ran past the timeout of {task.timeout:g} s"
            if now > min(deadline, self._stop_by):
                self.close()
                return failure(task, "timeout", overdue, now - began)


def _relay(stream: IO[bytes], messages: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    with stream, contextlib.suppress(Exception):  # a process that dies may leave any part of a message
        while True:
            messages.put(pickle.load(stream))
    messages.put(("ended", None))


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    return f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
