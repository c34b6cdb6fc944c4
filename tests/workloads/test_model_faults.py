"""The ONNX and torch cases of the reference data's `faults/`: scripts that build a model and read it."""

import csv
import runpy

import pytest

from m3e_env import InputError

CASES = """
    onnx_ceil_pool onnx_fixed_reshape onnx_greater_or_equal onnx_pow_shape onnx_qlinear_add onnx_matmul_nbits
    torch_scripted_encoder torch_moe torch_cdist torch_flex_attention torch_frozen torch_cache_spoiled
"""


def right_macs(shared_data):
    with (shared_data / "faults/expected.csv").open() as stream:
        return {
            row["file"]: row["right_macs"] for row in csv.DictReader(stream) if row["file"].endswith(".py")
        }


def test_every_script_is_a_case(shared_data):
    assert set(right_macs(shared_data)) == {f"{case}.py" for case in CASES.split()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES.split())
def test_a_fault_has_its_right_value(shared_data, case):
    pytest.importorskip("onnxruntime" if "onnx" in case else "transformers" if "moe" in case else "torch")
    script, right = str(shared_data / f"faults/{case}.py"), right_macs(shared_data)[f"{case}.py"]
    if right == "refuse":
        with pytest.raises(InputError, match=r"cannot run at these sizes: Reshape .* \(8, 4, 2, 2\) into"):
            runpy.run_path(script)
    else:
        workload = runpy.run_path(script)["workload"]
        assert sum(layer.macs for layer in workload.layers) == int(right)
        assert not any("too low" in notice for notice in workload.notices)
