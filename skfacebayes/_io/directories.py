"""Finding the image and video files in directories."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from . import VIDEO_SUFFIXES
from .image_writer import SUFFIXES

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = {
    *(suffix for suffixes in SUFFIXES.values() for suffix in suffixes),
    ".heic", ".heif", ".hif", ".mpo",
}  # fmt: skip
_RAW_SUFFIXES = ".arw .cr2 .cr3 .dng .nef .nrw .orf .pef .raf .raw .rw2 .srw"
_CATEGORY_BY_SUFFIX = {
    **dict.fromkeys((*VIDEO_SUFFIXES, ".3gp", ".mpeg", ".mpg", ".wmv"), "video"),
    **dict.fromkeys(_RAW_SUFFIXES.split(), "camera raw file"),
    ".pdf": "PDF",
}
_MAX_LOGGED_PATHS = 3


def _raise_error(error: OSError) -> None:
    raise error


class FileFinder:
    """Walk directories for files with `suffixes`, and record every skipped entry.

    `on_error` receives the error of an unreadable directory; by default it is raised.
    """

    def __init__(
        self,
        on_error: Callable[[OSError], None] | None = None,
        suffixes: Collection[str] = IMAGE_SUFFIXES,
        output_directories: Collection[Path] = (),
    ) -> None:
        self._on_error = on_error or _raise_error
        self._suffixes = suffixes
        self._output_directories = set(map(os.path.realpath, output_directories))
        self._skipped: dict[str, list[Path]] = defaultdict(list)

    def _get_skip_category(self, path: Path, is_directory: bool) -> str | None:
        if path.name.startswith("."):
            return "hidden directory" if is_directory else "hidden file"
        if is_directory:
            if os.path.realpath(path) in self._output_directories:
                return "output directory"
            return "directory link" if os.path.islink(path) else None
        suffix = path.suffix.lower()
        if suffix not in self._suffixes:
            return _CATEGORY_BY_SUFFIX.get(suffix, f"{suffix or 'suffixless'} file")
        # Reading a named pipe would block.
        is_special = os.path.exists(path) and not os.path.isfile(path)
        return "special file" if is_special else None

    def _filter_entries(
        self, parent: str, names: list[str], is_directory: bool
    ) -> Iterator[Path]:
        for path in (Path(parent, name) for name in sorted(names)):
            if category := self._get_skip_category(path, is_directory):
                self._skipped[category].append(path)
            else:
                yield path

    def find_files(self, directory: Path) -> Iterator[Path]:
        """Yield the files in `directory` and its subdirectories, in sorted order."""
        for parent, children, names in os.walk(directory, onerror=self._on_error):
            included = self._filter_entries(parent, children, is_directory=True)
            children[:] = [path.name for path in included]
            yield from self._filter_entries(parent, names, is_directory=False)

    def expand_paths(self, paths: Iterable[Path]) -> dict[Path, Path]:
        """Map each distinct file in or under `paths` to its relative path and stem."""
        files: dict[Path, tuple[Path, Path]] = {}
        for path in paths:
            is_directory = os.path.isdir(path)
            contents = list(self.find_files(path)) if is_directory else [path]
            if not contents:
                self._on_error(FileNotFoundError(f"{path} contains no image files"))
            for file in contents:
                name = file.relative_to(path if is_directory else path.parent)
                files.setdefault(file.absolute(), (file, name.parent / name.stem))
        return dict(files.values())

    def log_skipped(self) -> None:
        """Log the number of skipped entries in each category, and the first paths."""
        for category, paths in sorted(self._skipped.items()):
            listing = ", ".join(map(str, paths[:_MAX_LOGGED_PATHS]))
            if len(paths) > _MAX_LOGGED_PATHS:
                listing += f" and {len(paths) - _MAX_LOGGED_PATHS} more"
            plural = category.removesuffix("y") + (
                "ies" if category[-1] == "y" else "s"
            )
            noun = plural if len(paths) > 1 else category
            logger.warning("Skipped %d %s: %s", len(paths), noun, listing)
