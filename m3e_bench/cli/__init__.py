"""The `m3e` command. Its modules import the rest of the project only once a command runs."""

import io
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from m3e_bench.cli.calibrate import calibrate
from m3e_bench.cli.design import design
from m3e_bench.cli.evaluate import evaluate
from m3e_bench.cli.inspect import inspect, models
from m3e_bench.cli.record import record
from m3e_bench.cli.score import score
from m3e_bench.cli.study import study
from m3e_bench.cli.train import train
from m3e_bench.plain_text import printable

_INTERRUPTED = 130

app = typer.Typer(
    help="Map the layers of many DNNs onto the cores of an accelerator.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(train)
app.command()(record)
app.command()(evaluate)
app.command()(design)
app.command()(study)
app.command()(score)
app.command()(calibrate)
app.command()(inspect)
app.command()(models)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit: 0 if all went well, 1 on a failure, 2 on bad input, 130 on Ctrl-C."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that its encoding lacks must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = app(args=arguments or ["--help"], prog_name="m3e", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = _INTERRUPTED
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError:
        _fail("out of memory; use fewer jobs or fewer workers", 1)
    except typer.TyperException as error:
        _fail(f"{error.format_message()} (see --help)", 2)
    except Exception as error:
        from m3e_env.base.errors import InputError

        if not isinstance(error, InputError):
            raise
        _fail(str(error), 2)
    finally:
        signal.signal(signal.SIGTERM, previous)
    if status == _INTERRUPTED:
        print("stopped", file=sys.stderr)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
