import codecs

import pytest

from agents.rl.config import make_config
from m3e_env import InputError


def test_a_new_workload_keeps_the_platform_of_a_stored_run(tmp_path):
    make_config(workloads=["mix"], platform="S4", bandwidth=1).save(tmp_path / "config.json")
    config = make_config(tmp_path / "config.json", workload="vision")
    assert config.conditions == ({"workload": "vision", "platform": "S4", "bandwidth": 1},)
    assert make_config(tmp_path / "config.json", suite="quick").conditions == ({"suite": "quick"},)


def test_a_byte_order_mark_is_read_and_an_empty_file_is_refused(tmp_path):
    path, config = tmp_path / "config.json", make_config(algo="group")
    config.save(path)
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert make_config(path) == config
    path.write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        make_config(path)
