"""Every kind of stored file reaches its reader as text, in today's version."""

import json
import shutil
from pathlib import Path

import pytest

from agents.rl.config import make_config
from m3e_bench.design.run import trial_log
from m3e_bench.design.trial import Judgement, Trial
from m3e_bench.runner import store
from m3e_bench.runner.verdict_log import verdict_log
from m3e_bench.suites.own import read_settings
from m3e_bench.verdicts import Verdict
from m3e_env import InputError
from m3e_env.files.documents import Format
from m3e_env.files.table import migrated_table
from m3e_env.files.text import read_text
from m3e_env.files.toml import read_toml
from m3e_env.platform_file import read_platform

SAMPLES = Path(__file__).parents[1] / "samples"
# Version 1 had milliseconds, version 2 seconds, and version 3 renamed the field.
TIMED = Format("m3e-timed", (lambda old: {"s": old["ms"] / 1000}, lambda old: {"seconds": old["s"]}))


@pytest.mark.parametrize(("version", "key", "value"), [(1, "ms", 500), (2, "s", 0.5), (3, "seconds", 0.5)])
def test_json_and_toml_of_each_version_migrate(tmp_path, version, key, value):
    path = tmp_path / "file"
    path.write_text(json.dumps({"format": "m3e-timed", "version": version, key: value}))
    assert TIMED.read(path, ["seconds"]) == {"seconds": 0.5}
    path.write_text(f"version = {version}\n{key} = {value}")
    assert read_toml(path, TIMED).values == {"seconds": 0.5}


def test_toml_without_a_version_is_the_first(tmp_path):
    (tmp_path / "file").write_text("ms = 500")
    assert read_toml(tmp_path / "file", TIMED).values == {"seconds": 0.5}


@pytest.mark.parametrize(("version", "cause"), [("4", "upgrade M3E"), ("0", "edited"), ("1.5", "edited")])
def test_other_versions_are_refused_at_their_line(tmp_path, version, cause):
    (tmp_path / "file").write_text(f"ms = 1\nversion = {version}")
    with pytest.raises(InputError, match=f"file, line 2: .*{cause}"):
        read_toml(tmp_path / "file", TIMED)
    with pytest.raises(InputError, match=f"file, line 2: .*{cause}"):
        migrated_table("file", f"\n# m3e-timed version {version}\na,b,c\n", TIMED)


def test_a_table_migrates_once():
    stored = Format("m3e-timed", (lambda old: {"text": old["text"].replace("time", "time_ms")},))
    for text in ("a,b,time\n", "# m3e-timed v1.0\na,b,time\n", "# m3e-timed version 2\na,b,time_ms\n"):
        assert migrated_table("file", text, stored).head[-1].cells == ["a", "b", "time_ms"]


def test_the_logs_of_release_3_open():
    ((_, search),) = store.SearchLog(SAMPLES / "searches-v3.jsonl").outcomes.items()
    assert list(search["files"]) == ["weights/seed0.safetensors"]
    assert store.row_of("case", "method", 0, 0, search).queues == search["queues"]
    *trials, verdict = (each["result"] for each in trial_log(SAMPLES / "trials-v1.jsonl").outcomes.values())
    assert len([Trial(*each) for each in trials]) == 2
    assert Judgement.from_stored(verdict).verdict.on_time == "yes"
    (judged,) = verdict_log(SAMPLES / "verdicts-v1.jsonl").outcomes.values()
    assert Verdict.from_stored(judged["verdict"]).draws == 20


def test_an_old_search_log_migrates_and_grows_in_the_new_version(tmp_path, monkeypatch):
    path = Path(shutil.copy(SAMPLES / "run-v1" / "searches.jsonl", tmp_path))
    ((key, old),) = store.SearchLog(path).outcomes.items()
    today = store._FORMAT
    doubled = Format(
        today.kind, (*today.migrations, lambda search: {**search, "samples": 2 * search["samples"]})
    )
    monkeypatch.setattr(store, "_FORMAT", doubled)
    log = store.SearchLog(path)
    assert path.read_bytes() == (SAMPLES / "run-v1" / "searches.jsonl").read_bytes()
    log.add("new", old)
    samples = {key: outcome["samples"] for key, outcome in store.SearchLog(path).outcomes.items()}
    assert samples == {key: 2 * old["samples"], "new": old["samples"]}
    monkeypatch.undo()
    with pytest.raises(InputError, match=rf"version {doubled.version}, but .* upgrade M3E"):
        store.SearchLog(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_platform, (SAMPLES / "platform-v1.toml").read_text()),
        (read_settings, 'workloads = ["ncf"]'),
        (make_config, "steps = 4096"),
    ],
    ids=["platform", "suite", "training"],
)
def test_every_toml_file_takes_every_encoding(tmp_path, read, text, encoding):
    path = tmp_path / "file.toml"
    path.write_text(text)
    clean = read(path)
    path.write_text(text, encoding=encoding)
    assert read(path) == clean


@pytest.mark.parametrize("name", ["a×b→c", "ÀÉÎÕÜ", "µs", "卷积层", "Ã©", "\x1b[0m"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_taken_for_another_encoding(tmp_path, caplog, name, encoding):
    for text in (name, f"name,a,b\n{name},1,2\n", "x,1,2\n" * 900 + name):
        (tmp_path / "file").write_text(text, encoding=encoding)
        assert read_text(tmp_path / "file") == text
    assert not caplog.text


@pytest.mark.parametrize("text", ["Modèle,1,2", "ÀÉÎÕÜ,1,2"])
def test_a_file_that_is_not_unicode_gets_a_notice(tmp_path, caplog, text):
    (tmp_path / "file").write_text(text, encoding="cp1252")
    assert read_text(tmp_path / "file") == text
    assert "file: not Unicode" in caplog.text
