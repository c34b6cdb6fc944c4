import pytest

from m3e_env import Instance
from m3e_env.base.errors import InputError
from m3e_env.platform import PRESETS, Core, EnergyConstants, Platform
from m3e_env.platform_file import read_platform, resolve_platform, write_platform
from tests.readers.samples import PLATFORM, SAMPLES, TEXT_SAVINGS, saved

BIG = Core("nvdla", 64, 32, buffer_kb=1024, name="big")
LITTLE = Core("eyeriss", 12, 14, buffer_kb=108, flexible=True, name="little")
EDGE = Platform(
    [BIG, BIG, LITTLE],
    25.6,
    clock_ghz=0.8,
    bytes_per_element=2,
    energy=EnergyConstants(mac_pj=0.5, static_watts=0.25),
    name="edge",
)


@pytest.fixture
def read(tmp_path):
    return lambda content: read_platform(saved(tmp_path, content, "chip.toml"))


def test_the_sample_sets_every_field():
    assert resolve_platform(SAMPLES / "platform-v1.toml") == EDGE


def test_a_file_reads_the_same_however_it_is_saved(read):
    savings = {
        **TEXT_SAVINGS,
        "64.0": lambda text: text.replace("= 64", "= 64.0"),
        "letter case": lambda text: (
            text.replace("rows", "Rows").replace("nvdla", "NVDLA").replace("MHz", "mhz")
        ),
        "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    }
    for name, save in savings.items():
        assert read(save(PLATFORM)) == EDGE, name


@pytest.mark.parametrize(
    "written", ["25.6", '"25600MB/s"', '"0.0256 TB/s"', '"204.8 Gbit/s"', '"32 B/cycle"', '"25.6 GBps"']
)
def test_bandwidth_units(read, written):
    assert read(PLATFORM.replace('"25.6 GB/s"', written)).bandwidth == 25.6


def test_binary_units(read):
    chip = read(PLATFORM.replace("25.6 GB/s", "2 GiB/s").replace("1 MB", "512 B"))
    assert (chip.bandwidth, chip.cores[0].buffer_kb) == (2**31 / 1e9, 0.5)


def test_cores_for_measured_costs_need_only_a_name(read):
    chip = read('bandwidth = 8\ncores = [{name = "npu", count = 2}, {name = "dsp"}]')
    assert chip == Platform([Core(name="npu"), Core(name="npu"), Core(name="dsp")], 8, name="chip")


def test_a_preset_stays_a_preset_at_another_bandwidth():
    chip = resolve_platform("s2", 1)
    assert (chip.name, chip.cores, chip.bandwidth) == ("S2", PRESETS["S2"].cores, 1)
    assert Instance.build("mix", chip).cost_model == "maestro"


@pytest.mark.parametrize(("file", "first_line"), [("S1.toml", ""), ("chip.toml", 'name = "S1"')])
def test_a_file_never_passes_for_a_preset(tmp_path, file, first_line):
    cores = 'cores = [{count = 4, dataflow = "nvdla", rows = 32, cols = 64, buffer = "146 KB"}]'
    chip = read_platform(saved(tmp_path, f"{first_line}\nbandwidth = 16\n{cores}", file))
    assert chip.cores == PRESETS["S1"].cores
    assert chip.name == "S1 (file)"
    assert Instance.build("recommendation", chip).cost_model == "traffic-v2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("S22",), "Did you mean 'S2'"),
        (("missing.toml",), "missing.toml: cannot be read"),
        ((7,), "a platform is a preset's name"),
        (("S1", float("nan")), "bandwidth must be a number"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        resolve_platform(*arguments)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nlinks = 4", "line 1: m3e-platform version 2, but .* upgrade"),
        ("clock =", "clok =", "line 4: unknown key 'clok'. Did you mean 'clock'"),
        ("cols = 14", "columns = 14", "line 19: unknown key 'columns'"),
        ("mac_pj", "mac", "line 24: unknown key 'mac'"),
        ("[energy]", "[power]", "line 23: unknown key 'power'"),
        ("mac_pj = 0.5", 'clock = "1 GHz"', "line 24: clock belongs to the platform"),
        ("mac_pj = 0.5", "mac_pj = -1", "line 24: mac_pj must be a number"),
        ("rows = 12", "rows = 0", "line 18: rows must be a whole number"),
        ("rows = 12", "rows = 1.5", "line 18: rows must be a whole number"),
        ('"edge"', "0x" + "f" * 9000, "line 2: a number overflows 64 bits"),
        ("rows = 12\n", "", "line 15: the key 'rows' is missing"),
        ("count = 2", "count = -2", "line 9: count must be a whole number"),
        ("count = 2", "count = 1024", "line 15: the number of cores must be"),
        ("eyeriss", "eyris", "line 17: unknown dataflow 'eyris'. Did you mean 'eyeriss'"),
        ("true", '"yes"', "line 21: flexible must be true or false"),
        ('"108 KB"', "108", "line 20: buffer must be a number and a unit"),
        ("25.6 GB/s", "25.6 Gb/s", "line 3: .* is ambiguous: write B for bytes, or bit for bits"),
        ("25.6 GB/s", "25.6 GHz", "line 3: unknown unit of bandwidth"),
        ("25.6 GB/s", "0 GB/s", "line 3: bandwidth must be a number"),
        ('"25.6 GB/s"', "inf", "line 3: bandwidth must be a number"),
        ('"25.6 GB/s"', "25.6 GB/s", "line 3: not valid TOML"),
        (PLATFORM[PLATFORM.index("108") :], "10", "line 20: not valid TOML .*cut off"),
        (PLATFORM, "", "line 1: the file is empty"),
        (PLATFORM, "a" + ".a" * 100_000 + " = 1", "line 1: nested too deeply"),
    ],
    ids=lambda value: value[:12],
)
def test_a_fault_gets_file_line_and_cause(read, old, new, message):
    with pytest.raises(InputError, match=r"chip\.toml, " + message):
        read(PLATFORM.replace(old, new))


def test_deep_and_huge_files_are_refused(read):
    with pytest.raises(InputError, match="nested too deeply"):
        read("a = " + "[" * 100_000)
    with pytest.raises(InputError, match="larger than the limit"):
        read("#" * 2**21)


def test_a_written_platform_reads_back_equal(tmp_path):
    dpu = Core(
        "dpu", 16, 12, pixels=8, buffer_kb=1 / 3, port=6.1e-5, efficiency=0.1 + 0.2, overhead=7.3e-6 / 7
    )
    odd = Core("eyeriss", 3, 5, flexible=True, vector_lanes=2.5, name='a "b"\\\n\x7f é 😀')
    chip = Platform(
        [dpu, dpu, odd, Core(name="dsp"), dpu],
        25.6 / 3,
        clock_ghz=0.281 / 3,
        bytes_per_element=0.5,
        bytes_per_partial_sum=4,
        fusion=False,
        splitting=False,
        weight_buffer_kb=8000,
        energy=EnergyConstants(mac_pj=0, static_watts=2, process_nm=7),
        name="mine",
    )
    write_platform(tmp_path / "chip.toml", chip, "two\nlines\x00")
    assert resolve_platform(tmp_path / "chip.toml") == chip


def test_no_file_is_written_that_would_not_read_back(tmp_path):
    with pytest.raises(InputError, match="only a name, and no port"):
        write_platform(tmp_path / "chip.toml", Platform([Core(name="npu", port=2)], 8))
    assert not (tmp_path / "chip.toml").exists()
