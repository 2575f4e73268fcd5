import pytest


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
