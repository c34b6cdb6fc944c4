"""A progress bar for searches that turn out to be long."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from m3e_env.search.counter import SampleCounter

_QUIET_SECONDS = 2.0
Listener = Callable[[SampleCounter], None]


def progress_bar() -> Progress:
    """A bar on standard error, whose description is never read as markup."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    return Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    )


@contextlib.contextmanager
def search_progress(name: str, progress: bool | Listener) -> Iterator[Listener | None]:
    if callable(progress) or not (progress and sys.stderr.isatty()):
        yield progress if callable(progress) else None
        return
    bar = progress_bar()
    task = bar.add_task(name, total=1.0)
    next_update = _QUIET_SECONDS

    def show(counter: SampleCounter) -> None:
        nonlocal next_update
        if counter.seconds >= next_update:
            next_update = counter.seconds + 0.2
            text = f"{name}: {counter.samples:,} samples, best {counter.best_value:.6g}"
            bar.update(task, completed=counter.fraction_spent, description=text)
            bar.start()

    try:
        yield show
    finally:
        bar.stop()
