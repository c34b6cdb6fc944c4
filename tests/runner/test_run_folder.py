import json
import shutil

import pytest

from m3e_env import InputError
from m3e_env.files.run_folder import claim_folder
from tests.runner.helpers import ROOT


def visible(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*"))


def train(path, *, finish=True, **options):
    with claim_folder(path, "training", **options) as folder:
        folder.reserve("weights").write_text("new")
        folder.reserve("logs/events.*").parent.mkdir(exist_ok=True)
        (path / "logs" / "events.1").touch()
        if finish:
            folder.finish()


def test_two_runs_cannot_share_a_folder(tmp_path):
    with claim_folder(tmp_path, "training"), pytest.raises(InputError, match="another run"):
        train(tmp_path, overwrite=True)
    train(tmp_path)
    assert (tmp_path / "weights").exists()


def test_only_a_finished_run_needs_overwrite(tmp_path):
    train(tmp_path, finish=False)
    train(tmp_path)
    with pytest.raises(InputError, match=r"finished training run.*--overwrite"):
        train(tmp_path)


def test_another_kind_of_run_is_never_resumed(tmp_path):
    train(tmp_path, finish=False)
    with (
        pytest.raises(InputError, match="unfinished training"),
        claim_folder(tmp_path, "benchmark", resume=True),
    ):
        pass


def test_overwriting_removes_only_our_files(tmp_path):
    train(tmp_path)
    (tmp_path / "logs" / "mine.txt").touch()
    with claim_folder(tmp_path, "benchmark", overwrite=True):
        assert visible(tmp_path) == ["logs", "logs/mine.txt"]


@pytest.mark.parametrize("content", [b"", b"\0" * 80, b'{"format": "m3e-fol'])
def test_overwriting_recovers_from_a_damaged_manifest(tmp_path, content):
    train(tmp_path)
    (tmp_path / ".m3e-folder.json").write_bytes(content)
    (tmp_path / "weights").write_text("old")
    (tmp_path / "mine.txt").touch()
    with pytest.raises(InputError, match=r"damaged.*--overwrite"):
        train(tmp_path)
    with claim_folder(tmp_path, "training", overwrite=True):
        pass  # stopped before it wrote anything
    train(tmp_path)
    assert visible(tmp_path) == ["logs", "logs/events.1", "mine.txt", "weights"]
    assert (tmp_path / "weights").read_text() == "new"
    with claim_folder(tmp_path, "training", overwrite=True) as folder, pytest.raises(InputError):
        folder.reserve("mine.txt")


def test_a_users_file_is_never_replaced(tmp_path):
    (tmp_path / "weights").write_text("mine")
    with pytest.raises(InputError, match="did not write this file"):
        train(tmp_path, overwrite=True)
    assert (tmp_path / "weights").read_text() == "mine"


def test_staged_files_arrive_together_or_not_at_all(tmp_path):
    train(tmp_path)
    with claim_folder(tmp_path, "training", resume=True) as folder:
        with pytest.raises(KeyError), folder.staging() as stage:
            (stage / "weights").write_text("half")
            raise KeyError
        assert (tmp_path / "weights").read_text() == "new"
        with folder.staging(replace_all=True) as stage:
            (stage / "a[1]*").touch()
        assert visible(tmp_path) == ["a[1]*"]
        (tmp_path / "a1-mine").touch()
        folder.clear()
    assert visible(tmp_path) == ["a1-mine"]


@pytest.mark.parametrize("name", ["../outside", "/outside", "**/*", "", 3])
def test_a_manifest_cannot_point_outside_its_folder(tmp_path, name):
    manifest = {"format": "m3e-folder", "version": 1, "kind": "training", "finished": True, "files": [name]}
    (tmp_path / ".m3e-folder.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="inside the folder"):
        train(tmp_path, overwrite=True)


def test_the_committed_manifest_opens(tmp_path):
    copy = shutil.copytree(ROOT / "tests" / "samples" / "run-v1", tmp_path / "copy")
    with claim_folder(copy, "benchmark", resume=True) as folder:
        assert folder.finished
        folder.clear()
    assert visible(copy) == []
