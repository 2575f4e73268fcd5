"""Atomic writes: an output is either complete or absent."""

import filecmp
import hashlib
import io
import itertools
import logging
import os
import shutil
import signal
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

logger = logging.getLogger(__name__)

_MAX_NAME_BYTES = 255
_SECOND_NS = 10**9
_MTIME_RESOLUTION_NS = 100  # of NTFS; ext4 and APFS store nanoseconds


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which cannot be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def check_writable(path: Path) -> None:
    """Raise the `OSError` that `open_atomic` would raise, without writing."""
    try:
        if path.is_dir():
            raise IsADirectoryError("it is a directory")
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError("it is read-only")
        if not is_stream(path):
            directory = path.resolve().parent
            if not directory.is_dir():
                raise FileNotFoundError("no such directory")
            tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from None


def check_replaceable(
    path: Path, description: str, is_own_output: Callable[[Path], bool]
) -> None:
    """Require a writable `path` with no file, or one that `is_own_output` accepts."""
    check_writable(path)
    if path.is_file() and path.stat().st_size and not is_own_output(path):
        raise FileExistsError(
            f"cannot write {path}: it exists and is not {description} that "
            "skfacebayes wrote"
        )


def check_new_directory(path: Path) -> None:
    """Raise the `OSError` that `create_directory_atomic` would raise."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"cannot write {path}: name a new or empty directory")
    ancestor = next(filter(Path.exists, (path, *path.parents)))
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise PermissionError(
            f"cannot write {path}: {ancestor} is not a writable directory"
        )


def _make_temporary_path(directory: Path) -> Path:
    # Not `tempfile`, whose owner-only mode (an inherited ACL on Windows) would pass
    # to the output.
    return directory / f".{os.urandom(8).hex()}.partial"


def _move_exclusive(
    source: Path, stem: Path, tag: str, suffix: str, numbers: Iterable[int] = ()
) -> Path:
    """Move `source` to `stem` + `tag` + `suffix`, and return the path used.

    A name that exists is numbered from `numbers`, and a long `stem` is truncated.
    """
    for number in numbers or itertools.count(1):
        name, ending = stem.name, tag + (f"-{number}" if number > 1 else "") + suffix
        while len(os.fsencode(name + ending)) > _MAX_NAME_BYTES:
            name = name[:-1]
        destination = stem.parent / (name + ending)
        with suppress(FileExistsError):
            try:
                os.link(source, destination)  # unlike a rename, never replaces a file
            except OSError:  # FAT and some network file systems have no hard links
                destination.touch(exist_ok=False)
                os.replace(source, destination)
            source.unlink(missing_ok=True)
            break
    return destination


def _compute_checksum(path: Path) -> int:
    """Return a hash of a file's contents as a fraction of a second, in nanoseconds.

    Storing it in the modification time needs no second file and no extra row. An edit
    or a file system with coarse timestamps invalidates it, which causes a backup.
    """
    with open(path, "rb") as file:
        digest = int.from_bytes(hashlib.file_digest(file, "sha256").digest())
    return digest * _MTIME_RESOLUTION_NS % _SECOND_NS


def _is_unmodified(path: Path) -> bool:
    status = path.stat()
    checksum = status.st_mtime_ns % _SECOND_NS
    return not status.st_size or checksum == _compute_checksum(path)


class _CheckedFile(io.BufferedRandom):
    """A file that hides its descriptor, so that every write is checked.

    Pillow writes directly to a descriptor if there is one, and ignores a short write.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


class PendingFile:
    """A temporary `file` next to `path`, which `close` deletes unless committed."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve() if path.is_symlink() else path
        self._temporary_path = _make_temporary_path(self._path.parent)
        self.file = _CheckedFile(io.FileIO(self._temporary_path, "x+"))

    def close(self) -> None:
        with suppress(OSError):  # flushing repeats an error that was already raised
            self.file.close()
        self._temporary_path.unlink(missing_ok=True)

    def _sync_file(self) -> None:
        self.file.flush()
        os.fsync(self.file.raw.fileno())
        self.file.close()

    def _store_checksum(self) -> None:
        now = time.time_ns()
        mtime = now - (now - _compute_checksum(self._temporary_path)) % _SECOND_NS
        with suppress(OSError):  # the only consequence is an unnecessary backup
            os.utime(self._temporary_path, ns=(now, mtime))

    def replace(self, *, backup: bool = False) -> None:
        """Commit to `path`. With `backup`, keep a file there that may be edited."""
        self._sync_file()
        path = self._path
        if backup:
            self._store_checksum()
        if path.exists():
            shutil.copymode(path, self._temporary_path)
            if backup and not (
                _is_unmodified(path) or filecmp.cmp(path, self._temporary_path, False)
            ):
                moved = _move_exclusive(
                    path, path.with_suffix(""), ".backup", path.suffix
                )
                logger.warning("%s may have been edited; moved it to %s", path, moved)
        os.replace(self._temporary_path, path)

    def create(self) -> Path:
        """Commit to `path`, numbered if it exists, and return the path used."""
        self._sync_file()
        self._store_checksum()
        stem, suffix = self._path.with_suffix(""), self._path.suffix
        return _move_exclusive(self._temporary_path, stem, "", suffix)


@contextmanager
def open_atomic(
    path: str | os.PathLike[str], *, backup: bool = False
) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` if the block succeeds.

    With `backup`, an existing file is kept unless it is unmodified since it was
    written that way.
    """
    path = Path(path)
    check_writable(path)
    if is_stream(path):
        yield (buffer := io.BytesIO())
        path.write_bytes(buffer.getvalue())
        return
    with closing(PendingFile(path)) as pending:
        try:
            yield pending.file
            pending.replace(backup=backup)
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = str(path)
            raise


@contextmanager
def create_directory_atomic(path: Path) -> Iterator[Path]:
    """Yield a directory whose contents move to the empty `path` on success."""
    check_new_directory(path)
    temporary = _make_temporary_path(path if path.exists() else path.parent)
    temporary.mkdir(parents=True)
    try:
        yield temporary
        path.mkdir(exist_ok=True)
        for entry in list(temporary.iterdir()):
            entry.rename(path / entry.name)
    finally:
        shutil.rmtree(temporary)


class OutputDirectory:
    """A directory that receives complete files under unused names.

    Any thread may write to a temporary path. Committing from one thread makes the
    names reproducible. Uncommitted files are deleted when the `with` block exits.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._staging_directory = path, _make_temporary_path(path)
        # Numbering resumes for each name, so n equal names take n attempts in total.
        self._numbers: dict[tuple[Path, str, str], Iterator[int]] = defaultdict(
            lambda: itertools.count(1)
        )

    def __enter__(self) -> Self:
        try:
            self._staging_directory.mkdir(parents=True)
        except OSError as error:
            is_file = os.path.isfile(self._path)
            cause = "it is not a directory" if is_file else error.strerror
            raise OSError(f"cannot write into {self._path}: {cause}") from None
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._staging_directory)

    def make_temporary_path(self) -> Path:
        return _make_temporary_path(self._staging_directory)

    def commit(self, source: Path, stem: Path, suffix: str, tag: str = "") -> Path:
        """Move `source` to the relative `stem` + `tag` + `suffix`; return the path."""
        stem = self._path / stem
        stem.parent.mkdir(parents=True, exist_ok=True)
        numbers = self._numbers[stem, tag, suffix]
        return _move_exclusive(source, stem, tag, suffix, numbers)


class SignalGuard:
    """Turn a termination signal into `KeyboardInterrupt`, outside `defer` blocks.

    Temporary files are thus removed, and a deferred commit is never interrupted.
    Further signals within a second are ignored, since `timeout` and other wrappers
    send duplicates. A later one raises anywhere.
    """

    def __init__(self) -> None:
        self._signal_number: int | None = None
        self._signal_time, self._is_deferred = 0.0, False

    def __enter__(self) -> None:
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal)
            for number in signal.Signals
            if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
            and signal.getsignal(number) != signal.SIG_IGN
        }

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        if self._signal_number is None:
            self._signal_number, self._signal_time = signal_number, time.monotonic()
            if not self._is_deferred:
                self.check()
        elif time.monotonic() > self._signal_time + 1:
            self.check()

    def check(self) -> None:
        """Raise `KeyboardInterrupt`, in any thread, if a signal has arrived."""
        if self._signal_number:
            raise KeyboardInterrupt(self._signal_number)

    @contextmanager
    def defer(self) -> Iterator[None]:
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False
        self.check()
