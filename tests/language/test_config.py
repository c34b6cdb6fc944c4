"""A config.json against small torch models that really run, counted by torch's own FLOP counter."""

import json
import sys

import numpy as np
import pytest

from m3e_env import InputError, Scenario, Tenant, read_scenario, read_workload
from m3e_env.workloads.readers.hugging_face import config
from m3e_env.workloads.resolve import resolve_workload

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 200}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 2, "pad_token_id": 0}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
FAMILIES = {
    "llama": SMALL | {"tie_word_embeddings": True},
    "mistral": SMALL | {"sliding_window": 12},
    "mixtral": SMALL | {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2_moe": SMALL | EXPERTS | {"shared_expert_intermediate_size": 64, "mlp_only_layers": [0]},
    "qwen3": SMALL | {"head_dim": 16},
    "gemma2": SMALL | {"head_dim": 16, "sliding_window": 12},
    "phi3": SMALL,
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "vocab_size": 200},
}


def folder_of(tmp_path, family, **changes):
    (tmp_path / family).mkdir(exist_ok=True)
    settings = {"model_type": family, **FAMILIES.get(family, {}), **changes}
    (tmp_path / family / "config.json").write_text(json.dumps(settings))
    return tmp_path / family


def counted_macs(family, prompt, tokens):
    from torch.utils.flop_counter import FlopCounterMode

    settings = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model, cache, counts = transformers.AutoModelForCausalLM.from_config(settings, **plain).eval(), None, []
    for length in (prompt, *[1] * (tokens - 1)):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            result = model(
                torch.arange(length)[None], past_key_values=cache, use_cache=True, logits_to_keep=1
            )
        cache = result.past_key_values
        counts.append(counter.get_total_flops() // 2)
    return counts


@pytest.mark.parametrize("family", FAMILIES)
def test_the_macs_of_a_prompt_and_of_each_token_are_those_of_a_model_that_runs(family, tmp_path):
    folder, counted = folder_of(tmp_path, family), counted_macs(family, 10, 5)  # it outgrows the window
    instance = Scenario([Tenant("chat", folder, prompt=10, tokens=5, split=1)]).instance("S1")
    assert np.bincount(instance.graph.request, instance.macs) == pytest.approx(counted, rel=1e-12)
    for option, macs in (("sequence_length=10", counted[0]), ("context=14", counted[-1])):
        (model,) = resolve_workload(f"{folder / 'config.json'}:{option}").models
        assert sum(layer.macs for layer in model.layers) == macs


@pytest.mark.parametrize(("family", "norms"), [("llama", 2), ("qwen3", 4), ("gemma2", 4)])
def test_a_block_keeps_its_familys_normalisations(family, norms, tmp_path):
    kinds = [each.kind for each in read_workload(folder_of(tmp_path, family)).operators]
    assert kinds.count("normalize") == 2 * norms


def token_bytes(model, context):
    instance = Scenario([Tenant("chat", model, prompt=context - 1, tokens=2, split=1)]).instance("S1")
    return (instance.latency * instance.demand)[list(instance.requests[1].jobs), 0].sum()


@pytest.mark.parametrize(("weight_bits", "kv_bits"), [(8, 8), (4, 16), (16, 4)])
def test_a_token_reads_its_experts_weights_and_the_cache_at_their_precisions(weight_bits, kv_bits, tmp_path):
    model = f"{folder_of(tmp_path, 'mixtral')}:weight_bits={weight_bits}:kv_bits={kv_bits}"
    weights = 2 * (2 * 64 * 64 + 2 * 64 * 16 + 64 * 8 + 2 * 3 * 64 * 96) + 64 * 200
    for context in (20, 700):
        cache = 2 * 2 * 16 * context
        expected = (weights * weight_bits + cache * kv_bits) / 8
        assert token_bytes(model, context) == pytest.approx(expected, rel=0.01)


def test_a_scenario_file_names_the_folder_whose_stated_bits_are_the_default(tmp_path):
    folder_of(tmp_path, "llama", quantization_config={"quant_method": "awq", "bits": 4})
    (tmp_path / "chat.toml").write_text('[[tenants]]\nmodel = "llama"\nprompt = [4, 9]\ntokens = 3\n')
    (tenant,) = read_scenario(tmp_path / "chat.toml").tenants
    assert (tenant.name, tenant.prompt, tenant.workload.layers[0].weight_bits) == ("llama", (4, 9), 4)
    assert read_workload(tmp_path / "llama", weight_bits=2).layers[0].weight_bits == 2
    (tmp_path / "llama" / "below").mkdir()
    assert read_workload(tmp_path / "llama" / "below" / ".." / "config.json").name == "llama"


def test_a_size_that_is_left_to_the_familys_default_gets_a_notice(tmp_path):
    (tmp_path / "own.json").write_text('{"model_type": "gpt2", "n_layer": 1, "n_embed": 96, "n_head": 4}')
    (notice,) = read_workload(tmp_path / "own.json").notices
    assert "has no n_embd, vocab_size, so" in notice
    assert not read_workload(folder_of(tmp_path, "gpt2")).notices


def test_settings_that_name_code_are_left_out(tmp_path):
    code = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    code |= dict.fromkeys(("attn_implementation", "_attn_implementation", "experts_implementation"), "own")
    folder = folder_of(tmp_path, "llama", **code)
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    assert read_workload(folder).layers == read_workload(folder_of(tmp_path, "llama")).layers


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("chatglm", {}, "'chatglm' can't be costed.*no remote code"),
        ("t5", {}, "'t5' can't be costed: it is no decoder"),
        ("bert", {}, "'bert' can't be costed: it is an encoder"),
        ("mamba", {"num_hidden_layers": 1}, "'mamba' can't be costed"),
        ("deepseek_v3", {"num_hidden_layers": 1}, "'deepseek_v3' can't be costed: it has layers beside"),
        ("llama", {"num_key_value_heads": 3}, "'llama' can't be costed: transformers can't run it"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number from 1 to 256"),
        ("llama", {"model_type": None}, "no model_type"),
    ],
)
def test_what_cannot_be_costed_is_refused_by_name(family, changes, message, tmp_path):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        read_workload(folder_of(tmp_path, family, **changes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model_type": "llama",\n"hidden_size": ', "line 2: not valid JSON"),
        ('{"model_type": "llama", "model_type": "gpt2"}', "'model_type' is given twice"),
    ],
)
def test_a_faulty_file_is_refused(text, message, tmp_path):
    (tmp_path / "config.json.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_workload(tmp_path / "config.json.txt")


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(config, "_decoder", config._decoder.__wrapped__)
    with pytest.raises(InputError, match=r'pip install "\.\[transformers\]"'):
        read_workload(folder_of(tmp_path, "llama"))
