import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from skfacebayes._utils.atomic import (
    OutputDirectory,
    PendingFile,
    create_directory_atomic,
    open_atomic,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["hard links", "no hard links"])
def file_system(request, monkeypatch):
    def refuse_link(source, destination):
        raise PermissionError

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse_link)


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def write_table(data):
    with open_atomic("t.csv", backup=True) as file:
        file.write(data)


def test_exception_keeps_existing_file():
    write_table(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic("t.csv") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert read_files() == {"t.csv": b"old"}


def test_unmodified_file_is_replaced_without_backup():
    for index in range(5):
        write_table(b"%d" % index)
    assert read_files() == {"t.csv": b"4"}


@pytest.mark.usefixtures("file_system")
def test_every_edited_version_is_backed_up():
    for edit in b"first edit", b"second edit":
        Path("t.csv").write_bytes(edit)
        write_table(b"new")
    assert read_files() == {
        "t.csv": b"new",
        "t.backup.csv": b"first edit",
        "t.backup-2.csv": b"second edit",
    }


def test_edit_that_preserves_size_and_timestamp_is_backed_up():
    write_table(b"1,2")
    status = os.stat("t.csv")
    Path("t.csv").write_bytes(b"1,3")
    os.utime("t.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    write_table(b"new")
    assert read_files() == {"t.csv": b"new", "t.backup.csv": b"1,3"}


@pytest.mark.parametrize("resolution_ns", [10**7, 10**9, 2 * 10**9])
def test_edit_is_backed_up_if_timestamps_are_coarse(resolution_ns):
    """These are the resolutions of exFAT, HFS+ and FAT."""
    write_table(b"1,2")
    mtime = os.stat("t.csv").st_mtime_ns // resolution_ns * resolution_ns
    Path("t.csv").write_bytes(b"1,3")
    os.utime("t.csv", ns=(mtime, mtime))
    write_table(b"new")
    assert read_files() == {"t.csv": b"new", "t.backup.csv": b"1,3"}


def test_edit_during_write_is_backed_up():
    write_table(b"old")
    with open_atomic("t.csv", backup=True) as file:
        Path("t.csv").write_bytes(b"edit")
        file.write(b"new")
    assert read_files() == {"t.csv": b"new", "t.backup.csv": b"edit"}


def test_file_without_checksum_is_backed_up_unless_identical():
    for data, expected in (b"old", {}), (b"new", {"t.backup.csv": b"old"}):
        write_table(b"old")
        os.replace(shutil.copyfile("t.csv", "copy"), "t.csv")
        write_table(data)
        assert read_files() == {"t.csv": data} | expected


@pytest.mark.usefixtures("file_system")
def test_concurrent_commits_get_distinct_names():
    def create_file(index):
        with closing(PendingFile(Path("t.csv"))) as pending:
            pending.file.write(b"%d" % index)
            return pending.create().name

    with ThreadPoolExecutor(8) as pool:
        names = list(pool.map(create_file, range(24)))
    assert read_files() == {name: b"%d" % index for index, name in enumerate(names)}
    assert len(set(names)) == 24


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_temporary_files_and_directories_have_default_permissions():
    """On Windows, an owner-only directory passes its ACL to the files made in it."""
    Path("plain").mkdir()
    Path("plain/file").touch()
    directory_mode, file_mode = (os.stat(p).st_mode for p in ("plain", "plain/file"))
    with OutputDirectory(Path("out")) as directory:
        assert directory.make_temporary_path().parent.stat().st_mode == directory_mode
    with create_directory_atomic(Path("dataset")) as temporary:
        assert temporary.stat().st_mode == directory_mode
    write_table(b"new")
    assert os.stat("t.csv").st_mode == file_mode


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and permissions")
def test_replacement_keeps_link_and_permissions():
    Path("target.csv").touch(0o640)
    Path("t.csv").symlink_to("target.csv")
    write_table(b"new")
    assert Path("t.csv").is_symlink() and Path("target.csv").read_bytes() == b"new"
    assert os.stat("target.csv").st_mode & 0o777 == 0o640
