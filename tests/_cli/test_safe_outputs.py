"""The command overwrites no file, exposes no face, and reports what it skips."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import skfacebayes as sfb
from skfacebayes import _batch
from skfacebayes._cli import main

requires_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs links and pipes"
)


@pytest.fixture(autouse=True)
def input_images(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Path("in/pub").mkdir(parents=True)
    for name in "in/a.png", "in/pub/b.png":
        Image.fromarray(portrait).save(name)


def read_files(directory="."):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def assert_refused(capsys, command, cause):
    before = read_files()
    capsys.readouterr()
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert cause in err and not out
    assert read_files() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--blur pub --draw pub", "--draw"),
        ("--blur pub --crop pub/faces", "--crop"),
        ("--blur pub --crop in/../PUB", "--crop"),
        ("--blur out/pub --draw out", "--draw"),
        ("--blur pub --output pub/faces.csv", "--output"),
        ("--blur pub --review pub/boxes.csv", "--review"),
        ("--blur pub --review in/a.png", "it exists"),
        ("--blur pub --review t.csv --output t.csv", "different files"),
        ("--blur pub --output pub_boxes.csv", "different files"),
        ("--blur pub --review r.json", "--review writes CSV"),
        ("--output t.xlsx", "unknown suffix"),
        ("--crop out --crop-size 0", "`shape`"),
        ("--blur in/pub", "b.png"),
        ("--blur in", "already contains"),
        ("--draw in/a.png", "not a directory"),
        ("--output in/a.png", "not a table"),
    ],
)
def test_unsafe_outputs_are_refused(capsys, options, cause):
    assert_refused(capsys, f"detect in {options}", cause)


@requires_posix
def test_symlink_to_blur_directory_is_resolved(capsys):
    Path("pub").mkdir()
    Path("other").symlink_to("pub")
    assert_refused(capsys, "detect in --blur pub --draw other", "--draw")


def test_blur_directory_contains_only_one_runs_copies(capsys):
    Path("out/safe/empty").mkdir(parents=True)
    assert main(["detect", "in", "--blur", "out/safe", "--draw", "out"]) == 0
    assert sorted(read_files("out/safe")) == ["a.png", "pub/b.png"]
    assert_refused(capsys, "detect in --blur out/safe", "new or empty directory")


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("data.npz", "not a model"),
        ("no/m.npz", "no such directory"),
        ("in", "a directory"),
    ],
)
def test_fit_checks_its_output_first(capsys, output, cause):
    np.savez("data.npz", measurements=np.arange(4))
    assert_refused(capsys, f"fit {output} --faces missing --nonfaces missing", cause)


def test_plot_replaces_only_a_plot(capsys):
    assert main(["detect", "in/a.png", "--output", "t.csv"]) == 0
    assert_refused(capsys, "evaluate t.csv --plot in/pub/b.png", "not a plot")
    assert_refused(capsys, "evaluate t.csv --plot curve.xyz", "suffix")
    for name in ["curve.png", "curve.pdf", "curve.svg"] * 2:
        assert main(["evaluate", "t.csv", "--plot", name]) == 0


def test_skipped_files_are_counted_by_category(capsys):
    videos = "1.mpg", "2.MPEG", "3.wmv", "4.3gp"
    for name in *videos, "scan.pdf", "a.CR2", "a.jpg_large", ".b.png":
        Path("in", name).touch()
    assert main(["detect", "in"]) == 0
    lines = capsys.readouterr().err.replace(f"in{os.sep}", "").splitlines()
    assert lines == [
        "Skipped 1 .jpg_large file: a.jpg_large",
        "Skipped 1 PDF: scan.pdf",
        "Skipped 1 camera raw file: a.CR2",
        "Skipped 1 hidden file: .b.png",
        "Skipped 4 videos: 1.mpg, 2.MPEG, 3.wmv and 1 more",
    ]


@requires_posix
def test_run_killed_during_a_write_leaves_no_partial_image():
    code = """if True:
        import os, resource, signal, skfacebayes._cli
        signal.signal(signal.SIGXFSZ, lambda *arguments: os._exit(9))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        skfacebayes._cli.main(["detect", "in/a.png", "--blur", "out"])
    """
    process = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True)
    assert process.returncode == 9
    ((name, data),) = read_files("out").items()
    assert data.startswith(b"\x89PNG") and len(data) == 1000
    assert name.startswith(".") and not name.endswith(".png")


@requires_posix
def test_closed_pipe_does_not_stop_blurring():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "skfacebayes", "detect", "in", "--blur", "out"]
    process = subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert process.returncode == 0
    assert sorted(read_files("out")) == ["a.png", "pub/b.png"]


@requires_posix
def test_long_file_names_do_not_abort_the_batch(capsys):
    Path("in/a.png").rename(f"in/{'é' * 125}.png")
    assert main(["detect", "x" * 300, "in", "--crop", "out"]) == 1
    assert "too long" in capsys.readouterr().err
    assert sorted(read_files("out")) == ["pub/b_face1.png", f"{'é' * 122}_face1.png"]


def test_equal_names_take_one_attempt_each(monkeypatch):
    names, attempts, link = [f"{n}/a.png" for n in range(30)], [], os.link
    for name in names:
        Path(name).parent.mkdir()
        Image.new("L", (8, 8)).save(name)
    monkeypatch.setattr(
        os, "link", lambda *paths: attempts.append(paths) or link(*paths)
    )
    assert main(["detect", *names, "--draw", "out"]) == 0
    assert len(attempts) == len(read_files("out")) == 30


def test_file_system_without_hard_links_loses_no_file(monkeypatch):
    def refuse_link(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse_link)
    before = read_files("in")
    assert main(["detect", "in/a.png", "--draw", "in"]) == 0
    assert read_files("in").items() > before.items()
    assert sfb.read_image("in/a-2.png").size


def test_memory_error_is_reported(capsys, monkeypatch):
    def raise_memory_error(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(_batch, "detect_faces", raise_memory_error)
    assert main(["detect", "in/a.png"]) == 1
    assert "a.png: out of memory" in capsys.readouterr().err
