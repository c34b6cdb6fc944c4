"""The `m3e` command. Its modules import the rest of the project only once a command runs."""

import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from m3e_bench.cli.terminal import printable

app = typer.Typer(
    help="Map the layers of many DNNs onto the cores of an accelerator.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback()
def _group() -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit: 0 if all went well, 1 on a failure, 2 on bad input, 130 on Ctrl-C."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(args=arguments, prog_name="m3e")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError:
        _fail("out of memory; use fewer jobs or fewer workers", 1)
    except ValueError as error:
        from m3e_env.errors import InputError

        if not isinstance(error, InputError):
            raise
        _fail(str(error), 2)
    finally:
        signal.signal(signal.SIGTERM, previous)
    sys.exit(0)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
