"""The inside of a worker process: tasks come on standard input, and messages leave on standard output."""

import contextlib
import ctypes
import logging
import os
import pickle
import queue
import signal
import sys
import threading
from typing import BinaryIO

from m3e_bench.runner.task import Task, perform


class _Outbox(logging.Handler):
    """Sends messages to the parent. Notices go there too, so that each appears once for all workers."""

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__()
        self._stream = stream
        self._sending = threading.Lock()

    def send(self, kind: str, content: object = None) -> None:
        with self._sending:
            self._stream.write(pickle.dumps((kind, content)))
            self._stream.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send("notice", record.getMessage().removeprefix("note: ").strip())


def serve(messages_fd: int) -> None:
    inbox, outbox = os.fdopen(os.dup(0), "rb"), _Outbox(os.fdopen(messages_fd, "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":  # PR_SET_PDEATHSIG, which also ends a solver that never releases the GIL
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    logging.captureWarnings(True)
    for name in ("m3e", "py.warnings"):
        logging.getLogger(name).addHandler(outbox)
        logging.getLogger(name).propagate = False
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(inbox, tasks), daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            with contextlib.chdir("."):  # back afterwards, wherever the solver went
                outcome = perform(
                    tasks.get(), lambda: outbox.send("started"), lambda share: outbox.send("progress", share)
                )
            outbox.send("outcome", outcome)
    os._exit(1)


def _receive(inbox: BinaryIO, tasks: "queue.SimpleQueue[Task]") -> None:
    try:
        while True:
            tasks.put(pickle.load(inbox))
    finally:  # the pipe closes when the parent ends, however it ends
        os._exit(0)
