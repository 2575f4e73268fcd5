"""The `skfacebayes` command."""

import argparse
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TextIO

from tqdm import tqdm

from .. import __version__
from .._utils.atomic import SignalGuard
from .._utils.validation import describe_error
from . import detect, evaluate, fit

logger = logging.getLogger(__name__)


def _discard_output(stream: TextIO) -> None:
    """Redirect a failed stream to the null device, so that flushing it succeeds."""
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


class _ConsoleHandler(logging.Handler):
    """Write messages to standard error without disturbing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "skfacebayes: " if record.levelno >= logging.ERROR else ""
        try:
            tqdm.write(prefix + self.format(record), file=sys.stderr)
        except OSError:  # a closed pipe or terminal must not stop the command
            _discard_output(sys.stderr)


@contextmanager
def _log_to_console() -> Iterator[None]:
    package_logger, handler = logging.getLogger("skfacebayes"), _ConsoleHandler()
    previous_level = package_logger.level
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)


@contextmanager
def _configure_stdout() -> Iterator[None]:
    """Write UTF-8 through a buffer, and raise an error of the final flush."""
    with ExitStack() as stack:
        if isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
            # With PYTHONUNBUFFERED, the text layer ignores a short write.
            buffered = open(sys.stdout.fileno(), "w", 1, "utf-8", closefd=False)  # noqa: SIM115
            stack.enter_context(redirect_stdout(stack.enter_context(buffered)))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(
                encoding="utf-8", errors="surrogateescape", newline=""
            )
        try:
            yield
        finally:
            try:
                sys.stdout.flush()
            except OSError as error:
                _discard_output(sys.stdout)
                if not isinstance(error, BrokenPipeError):
                    raise OSError(
                        f"cannot write standard output: {error.strerror}"
                    ) from None


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Return 1 if it skipped files, and 2 if it could not run."""
    parser = argparse.ArgumentParser(
        prog="skfacebayes",
        description="Detect faces in images, train a detector, or evaluate one.",
        epilog="example: skfacebayes detect photo.jpg --draw annotated",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (detect, fit, evaluate):
        command.add_parser(subparsers)
    options = parser.parse_args(arguments, argparse.Namespace(signals=SignalGuard()))
    tqdm.set_lock(threading.RLock())  # the default lock starts a second interpreter
    with _log_to_console():
        try:
            with _configure_stdout(), options.signals:
                return options.run(options)
        except BrokenPipeError:  # the reader, such as `head`, has exited
            return 1
        except (OSError, ValueError, MemoryError) as error:
            logger.error("%s", describe_error(error))
            return 2
        except KeyboardInterrupt as interrupt:
            return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
