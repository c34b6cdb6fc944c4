import subprocess
import sys

import pytest

from m3e_env import InputError
from m3e_env.workloads import Layer, Workload, load_model
from m3e_env.workloads.resolve import resolve_workload
from m3e_env.workloads.sources import read_workload
from m3e_env.workloads.zoo.catalogue import TASKS

JOBS = "1,1,64,32,1,1,1,1,0\n2,1,16,8,1,1,1,1,0\n"


def tenants(spec):
    return [
        list(dict.fromkeys(layer.tenant for layer in model.layers)) for model in resolve_workload(spec).models
    ]


def test_a_task_gives_its_models_and_a_model_is_no_task():
    task = resolve_workload("Vision")
    assert (task.name, task.is_task) == ("vision", True)
    assert tuple(model.name for model in task.models) == TASKS["vision"]
    assert not resolve_workload(["bert", "ncf"]).is_task
    assert resolve_workload(["bert", "vision"]).is_task


def test_only_the_papers_tasks_and_job_files_are_from_the_paper(tmp_path):
    jobs, gamma, saved = (tmp_path / name for name in ("jobs.csv", "gamma.csv", "saved.csv"))
    jobs.write_text(JOBS)
    gamma.write_text("K,C,Y,X,R,S,T\n64,32,1,1,1,1,0\n")
    read = read_workload(jobs)
    read.save(saved)
    for spec in ("mix", "vision:bits=4", jobs, str(jobs), read, read_workload(jobs, bits=4), ["mix", read]):
        assert resolve_workload(spec).from_paper, spec
    others = ["ncf", ["vision", "ncf"], gamma, saved, Workload("hand", read.layers)]
    for spec in (*others, "vision:psum_bits=32", f"{jobs}:psum_bits=32", read_workload(jobs, psum_bits=32)):
        assert not resolve_workload(spec).from_paper, spec


def test_options_follow_a_name():
    (model,) = resolve_workload("ResNet-50:image_size=160:batch=4").models
    assert model == load_model("resnet50", batch=4, image_size=160)
    assert model.name == "resnet50:batch=4:image_size=160"


def test_copies_become_distinct_tenants(tmp_path):
    assert tenants(["ncf", "NCF", "ncf"]) == [["ncf"], ["ncf#2"], ["ncf#3"]]
    own = [Workload(name, (Layer("fc", 4, 4),)) for name in ("a#2", "a", "a")]
    assert tenants(own) == [["a#2"], ["a"], ["a#3"]]
    (tmp_path / "jobs.csv").write_text(JOBS)
    first, second = tenants([tmp_path / "jobs.csv"] * 2)
    assert len({*first, *second}) == 4


def test_a_files_name_may_look_like_options_or_another_format(tmp_path):
    for name in ("jobs:batch=4", "jobs.onnx"):
        (tmp_path / name).write_text(JOBS)
        (model,) = resolve_workload(str(tmp_path / name)).models
        assert [layer.macs for layer in model.layers] == [64 * 32, 16 * 8]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("visoin", "Did you mean 'vision'"),
        ("resnet5:batch=2", "Did you mean 'resnet50'"),
        ("", "unknown workload"),
        pytest.param("x" * 10_000, "unknown workload", id="long"),
        ("absent.csv", "absent.csv: no such file"),
        ("absent/model.onnx:batch=2", "model.onnx: no such file"),
        ("vision:batch=2", "takes no options"),
        ("bert:batch", "write each option as"),
        ("bert:batch=two", "batch must be a whole number"),
        ("bert:batch=2:batch=3", "given twice"),
        ("jobs.csv:batch=2", "only ONNX files and a config.json take"),
        (".", "cannot be read"),
        ([], "empty"),
        ([["bert"]], "flat list"),
        (7, "not a int"),
    ],
)
def test_bad_workloads_are_refused(spec, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.csv").write_text(JOBS)
    with pytest.raises(InputError, match=message):
        resolve_workload(spec)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n" * 100 + "{}", "it has no model_type"),
        ("{" + " " * 2**22 + "}", "the length of a config.json must be"),
    ],
    ids=["indented", "long"],
)
def test_a_config_is_known_by_its_decoded_text(tmp_path, text, message):
    (tmp_path / "settings").write_text(text, encoding="utf-16")
    with pytest.raises(InputError, match=message):
        read_workload(tmp_path / "settings")


def test_read_workload_refuses_arguments_that_it_would_ignore():
    with pytest.raises(InputError, match="example_input is for torch"):
        read_workload("jobs.csv", example_input=1)
    with pytest.raises(InputError, match="a path or a torch"):
        read_workload(7)


def test_the_zoo_needs_neither_torch_nor_onnx():
    code = (
        "import sys; from m3e_env.workloads.resolve import resolve_workload; resolve_workload('mix');"
        "print({'torch', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
