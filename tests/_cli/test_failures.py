"""Failed, interrupted and concurrent runs of `detect` lose nothing."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image
from video_files import write_video

import skfacebayes as sfb
from skfacebayes._cli import main
from skfacebayes._utils.atomic import OutputDirectory, open_atomic

COMMAND = [sys.executable, "-m", "skfacebayes", "detect"]
IMAGE_SUFFIXES = "jpg", "png", "tif", "webp", "avif", "gif", "bmp", "ppm", "jp2", "tga"
VIDEO_SUFFIXES = "mp4", "mov", "mkv", "webm", "avi", "mts"
FAST_SEARCH = ["--min-size", "40", "--max-tilt", "0"]

requires_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs resource limits, signals and named pipes"
)


@pytest.fixture(autouse=True)
def input_images(tmp_path, monkeypatch, portrait):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name in "a.png", "b.png":
        Image.fromarray(portrait).save(f"in/{name}")


def run_detect(arguments):
    return main(["detect", *arguments.split(), *FAST_SEARCH])


def read_files(directory="."):
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.as_posix(): path.read_bytes() for path in paths}


def read_column(path, column):
    with open(path, newline="") as file:
        return {row[column] for row in csv.DictReader(file)}


def list_hidden_entries():
    return list(Path().rglob(".*"))


@contextmanager
def limit_file_size(byte_count):
    import resource

    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


@contextmanager
def start_detect(arguments, **options):
    def reset_sigint():  # a background job inherits SIG_IGN
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*COMMAND, *arguments.split(), *FAST_SEARCH]
    with subprocess.Popen(command, preexec_fn=reset_sigint, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("inputs", ["typo", "junk.png", "empty", "in --views side"])
@pytest.mark.parametrize("table", ["t.csv", "t.jsonl"])
def test_run_that_processes_no_file_changes_nothing(inputs, table):
    Path("junk.png").write_bytes(b"junk")
    Path("empty").mkdir()
    assert run_detect(f"in --output {table}") == 0
    expected = read_files()
    assert run_detect(f"{inputs} --output {table} --blur out") in (1, 2)
    assert read_files() == expected


def test_rerun_backs_up_only_an_edited_table(capsys):
    assert run_detect("in/a.png --output t.csv") == 0
    assert run_detect("in typo --output t.csv") == 1
    assert sorted(os.listdir()) == ["in", "t.csv"]
    assert read_column("t.csv", "image") == {"in/a.png", "in/b.png"}

    edited = Path("t.csv").read_bytes() + b"in/a.png,1,1,30,30\n"
    Path("t.csv").write_bytes(edited)
    assert run_detect("in/b.png --output t.csv") == 0
    assert Path("t.backup.csv").read_bytes() == edited
    assert read_column("t.csv", "image") == {"in/b.png"}
    assert "t.backup.csv" in capsys.readouterr().err


@requires_posix
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((suffix, "--draw out") for suffix in IMAGE_SUFFIXES + VIDEO_SUFFIXES),
        *((suffix, "--blur out") for suffix in ("jpg", "mp4")),
        *((suffix, "--crop out") for suffix in ("jpg", "tif", "mp4")),
        *(("jpg", f"--output out/t.{suffix}") for suffix in ("csv", "jsonl", "json")),
        *(("jpg", f"--output out --format {name}") for name in ("voc", "yolo")),
        ("gif", "--output out --format yolo"),
        ("jpg", "--review out/r.csv"),
    ],
)
def test_short_write_commits_no_truncated_file(capsys, portrait, suffix, options):
    if suffix in VIDEO_SUFFIXES:
        write_video(f"a.{suffix}", [portrait], audio=None)
    else:
        Image.fromarray(portrait).save(f"a.{suffix}")
    assert run_detect(f"a.{suffix} {options}") == 0
    size = max(map(len, read_files("out").values()))
    for limit in size - 1, size // 2:
        shutil.rmtree("out", ignore_errors=True)
        capsys.readouterr()
        with limit_file_size(limit):
            exit_status = run_detect(f"a.{suffix} {options}")
        assert exit_status in (1, 2) and "skfacebayes: " in capsys.readouterr().err
        assert not read_files("out") and not list_hidden_entries()


@requires_posix
def test_short_write_keeps_existing_table(capsys):
    assert run_detect("in/a.png --output t.csv") == 0
    expected = read_files()
    with limit_file_size(len(expected["t.csv"]) + 1):
        assert run_detect("in --output t.csv") == 2
    assert "cannot write t.csv" in capsys.readouterr().err
    assert read_files() == expected


@requires_posix
@pytest.mark.parametrize("name", ["model.npz", "sheet.jpg"])
def test_short_write_keeps_existing_model_or_image(portrait, name):
    def save():
        if name == "model.npz":
            sfb.load_model("default").save(name)
        else:
            with open_atomic(name) as file:
                Image.fromarray(portrait).save(file, "JPEG")

    save()
    expected = read_files()
    with limit_file_size(len(expected[name]) - 1), pytest.raises(OSError, match=name):
        save()
    assert read_files() == expected


@requires_posix
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_short_write_to_standard_output_fails(capsys, unbuffered):
    assert run_detect("in") == 0
    size = len(capsys.readouterr().out)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    command = [*COMMAND, "in", *FAST_SEARCH]
    with open("t.csv", "wb") as file, limit_file_size(size - 1):
        process = subprocess.run(
            command, stdout=file, stderr=subprocess.PIPE, env=environment
        )
    assert process.returncode == 2
    assert process.stderr.startswith(b"skfacebayes: cannot write standard output")
    assert len(process.stderr.splitlines()) == 1


@requires_posix
def test_concurrent_runs_keep_both_review_files():
    """The first run blocks on a named pipe while the second runs to completion."""
    os.mkfifo("pipe.png")
    with start_detect("pipe.png --blur out") as process:
        with open("pipe.png", "wb") as pipe:
            assert run_detect("in/b.png --blur other --review out_boxes.csv") == 0
            pipe.write(Path("in/a.png").read_bytes())
        assert process.wait(60) == 0
    assert read_column("out_boxes.csv", "image") == {"in/b.png"}
    assert read_column("out_boxes-2.csv", "image") == {"pipe.png"}


@requires_posix
@pytest.mark.parametrize(("name", "workers"), [("SIGINT", 1), ("SIGTERM", 2)])
def test_signal_lists_finished_outputs_under_new_names(name, workers):
    for index in range(2000):
        os.link("in/a.png", f"in/{index:04}.png")
    assert run_detect("in/b.png --output t.csv --review out_boxes.csv") == 0
    earlier = {path: Path(path).read_bytes() for path in ("t.csv", "out_boxes.csv")}
    arguments = f"in --blur out --crop crops --output t.csv --workers {workers}"
    with start_detect(arguments) as process:
        wait_until(Path("out/0002.png").exists)
        for _ in range(2):  # as `timeout` does
            process.send_signal(signal.Signals[name])
        assert process.wait(60) == 128 + signal.Signals[name]
    originals = {f"in/{copy}" for copy in os.listdir("out")}
    assert 3 <= len(originals) < 2000
    assert read_column("out_boxes-2.csv", "image") == originals
    assert read_column("t-2.csv", "image") == originals
    assert read_column("t-2.csv", "crop") == read_files("crops").keys()
    assert all(Path(path).read_bytes() == data for path, data in earlier.items())
    assert not list_hidden_entries()


@requires_posix
@pytest.mark.parametrize("table", ["t.csv", "t.json", "dataset --format yolo"])
def test_signal_during_commit_waits_for_the_rows(monkeypatch, table):
    commit = OutputDirectory.commit

    def commit_and_signal(*arguments):
        path = commit(*arguments)
        signal.raise_signal(signal.SIGTERM)
        return path

    monkeypatch.setattr(OutputDirectory, "commit", commit_and_signal)
    assert run_detect(f"in --crop crops --output {table}") == 128 + signal.SIGTERM
    assert os.listdir("crops") == ["a_face1.png"]
    (annotation,) = sfb.read_boxes(table.split()[0])
    assert Path(annotation.name).name == "a.png" and len(annotation.boxes) == 1
    assert not list_hidden_entries()


@requires_posix
def test_signal_during_video_lists_its_crops_but_no_copy(portrait):
    write_video("a.mp4", [portrait] * 200, audio=None)
    with start_detect(
        "in/a.png a.mp4 --blur out --crop crops --output t.csv"
    ) as process:
        wait_until(Path("crops/a_frame1_face1.jpg").exists)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert os.listdir("out") == ["a.png"]
    assert read_column("out_boxes.csv", "image") == {"in/a.png"}
    assert read_column("t.csv", "crop") == read_files("crops").keys()
    assert not list_hidden_entries()
