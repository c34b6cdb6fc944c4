"""Today's manual works as written, and so do the manuals and the examples of earlier releases.

tests/samples/programs-vN.md holds the samples of release 0.N.0, a page under each heading, with what it
printed wherever the result must not change. A sample that a later manual still has runs only there.
"""

import csv
import importlib.util
import multiprocessing
import re
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

from docs.site.public_names import ROOT
from tests.release.pages import CUT_SHORT, Step, blocks, check_flags, commands, follow, steps_of

SAMPLES = ROOT / "tests" / "samples"
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))}
GUIDES = [name for name, path in PAGES.items() if path.parent.name == "guides"]
OUTPUTS = shutil.ignore_patterns("runs", "fitted.*")  # of a guide that was followed in the checkout

# What a user must change in a released program. CHANGELOG.md gives each step.
UPGRADES = {
    'instance.bytes_per_cycle) == ("traffic", 32)': 'instance.bytes_per_cycle) == ("traffic-v2", 32)',
    'PROBLEM["duration"])\n': 'PROBLEM["duration"]).with_jobs("layers")  # as M3EOnline-v0\n',
}


def read(path):
    return path.read_text(encoding="utf-8")


def rounded(text):
    """Another processor may differ in the last digits."""
    return re.sub(r"\d+\.\d{6,}", lambda number: f"{float(number[0]):.8g}", text)


def upgraded(path):
    text = read(path)
    for old, new in UPGRADES.items():
        text = text.replace(old, new)
    return text


def released_pages():
    """The newest release first."""
    for path in sorted(SAMPLES.glob("programs-v*.md"), reverse=True):
        _, *parts = re.split(r"^## (.*)\n", upgraded(path), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            yield f"{path.stem[-2:]}-{name}", steps_of(text, with_commands=True, with_output=True)


def not_yet_run(pages, done):
    """Each page as far as its last new sample, which may need those before it."""
    for name, steps in pages.items():
        if new := [place for place, step in enumerate(steps) if step.code not in done]:
            yield pytest.param(steps[: new[-1] + 1], id=name)
        done |= {step.code for step in steps}


TODAY = {
    name: steps_of(read(path), with_commands=name in ("README", *GUIDES), with_output=name in GUIDES)
    for name, path in PAGES.items()
}
RELEASED = dict(released_pages())
PRINTED_BY_A_RELEASE = {step.code: step.shown for steps in RELEASED.values() for step in steps if step.shown}


@pytest.fixture(scope="module")
def process():
    """One for all samples, since torch loads slowly, and not this one, which they would change."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def run(process, tmp_path):
    def run(steps, more_flags=CUT_SHORT):
        printed = process.submit(follow, steps, tmp_path, more_flags).result()
        for step, output in zip(steps, printed, strict=True):
            for line in PRINTED_BY_A_RELEASE.get(step.code, "").splitlines():
                assert line in output or rounded(line) in rounded(output), step.code
        return printed

    return run


def missing_lines(steps, printed):
    """A guide may leave out a table's last columns, which hold times."""
    assert any(step.shown for step in steps)
    pairs = zip(steps, printed, strict=True)
    return [
        line for step, text in pairs for line in step.shown.splitlines() if f"\n{line}" not in f"\n{text}"
    ]


@pytest.mark.parametrize("page", [name for name, steps in TODAY.items() if steps and name not in GUIDES])
def test_a_pages_samples_run(run, page):
    run(TODAY[page])


def test_add_a_solver(run):
    steps = TODAY["add-a-solver"]
    assert missing_lines(steps, run(steps, {"evaluate": "--workers 1"})) == []


def test_train_an_agent(run):
    """Training is cut short, so only the words of the output can be compared."""
    steps = TODAY["train-an-agent"]
    printed = run(steps, CUT_SHORT | {"evaluate": "--limit 5 --max-draws 2 --workers 1"})
    assert any(step.shown for step in steps)
    for step, text in zip(steps, printed, strict=True):
        assert set(re.findall(r"[a-z][a-z-]+", step.shown)) <= set(re.findall(r"[a-z][a-z-]+", text))


def test_choose_a_chip(run, tmp_path):
    shutil.copytree(ROOT / "examples" / "own_chip", tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["runs"])
    files = [read(path) for path in tmp_path.glob("*.toml")]
    assert all(text in files for kind, text in blocks(read(PAGES["choose-a-chip"])) if kind == "toml")
    steps = TODAY["choose-a-chip"]
    short = "--max-draws 2 --workers 1"  # the search and the verdicts take two minutes
    printed = run(steps, {"evaluate": short, "design": f"--designs 3 {short}"})
    assert missing_lines(steps[-2:], printed[-2:]) == []
    assert len(steps[1].shown.splitlines()) <= 45
    for step, text in zip(steps[1:3], printed[1:3], strict=True):
        header = next(line for line in step.shown.splitlines() if line.startswith("Bandwidth"))
        assert all(title in text for title in re.split(r"\s\s+", header))

    jobs = list(csv.DictReader(read(tmp_path / "runs" / "own_chip" / "jobs.csv").splitlines()))
    first_ranker = next(job["request"] for job in jobs if job["tenant"] == "ranker")
    macs = sum(float(job["macs"]) for job in jobs if job["request"] == first_ranker)
    assert macs == 64 * 2048 * (512 + 2048 + 16)


def test_predict_your_board(run, tmp_path):
    shutil.copytree(ROOT / "examples" / "own_board", tmp_path, dirs_exist_ok=True, ignore=OUTPUTS)
    files = [read(path) for path in tmp_path.iterdir() if path.is_file()]
    page = blocks(read(PAGES["predict-your-board"]))
    assert all(text in files for kind, text in page if kind in ("toml", "csv"))
    steps = TODAY["predict-your-board"]
    # Four timings fit more than one chip equally well, so the last column may differ by processor.
    steps = [
        steps[0]._replace(shown=re.sub(r"% +\S+%$", "%", steps[0].shown, flags=re.MULTILINE)),
        *steps[1:],
    ]
    assert missing_lines(steps, run(steps, {"evaluate": "--max-draws 2 --workers 1"})) == []
    designs = list(csv.DictReader(read(tmp_path / "runs" / "robot" / "tables" / "designs.csv").splitlines()))
    assert [float(design["misses"]) > 0 for design in designs] == [False, True]


def test_run_a_language_model(run, tmp_path):
    steps = TODAY["run-a-language-model"]
    assert missing_lines(steps, run(steps, {"evaluate": "--workers 1"})) == []

    folder = tmp_path / "runs" / "chat"
    line = next(csv.DictReader(read(folder / "tables" / "conversations.csv").splitlines()))
    requests = csv.DictReader(read(folder / "requests.csv").splitlines())
    waits = [
        float(row["latency_seconds"])
        for row in requests
        if (row["token"], row["solver"]) == ("1", line["method"])
    ]
    assert float(line["ttft_seconds"]) == pytest.approx(sum(waits) / len(waits))
    assert 'id="conversations-figure"' in read(folder / "report.html")


def test_every_guide_has_a_test():
    assert all(f"test_{name.replace('-', '_')}" in globals() for name in GUIDES)


@pytest.mark.parametrize(
    "path", [*PAGES.values(), *SAMPLES.glob("programs-*.md")], ids=lambda path: path.name
)
def test_every_command_has_valid_flags(path):
    for _, block in blocks(read(path)):
        for command in commands("\n".join(re.findall(r"^m3e (?:.*\\\n)*.*", block, re.MULTILINE))):
            check_flags(command)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(PAGES[page])):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    folders = "m3e_env|m3e_bench|agents|magma|tests|benchmarks|examples"
    for path in re.findall(rf"[` ]((?:{folders})/[a-z_/]+\.py)", read(PAGES[page])):
        assert (ROOT / path).exists(), path


@pytest.mark.parametrize(
    "steps", list(not_yet_run(RELEASED, {step.code for steps in TODAY.values() for step in steps}))
)
def test_a_released_pages_samples_run(run, steps, tmp_path):
    shutil.copytree(SAMPLES / "examples-v2" / "own_chip", tmp_path, dirs_exist_ok=True)
    run(steps)


# Each released example, with the library that only `make integrations` installs. rllib_ppo.py needs a
# cluster, so only its imports are checked. own_chip is the guide's.
EXAMPLES = {
    "own_solver.py": None,
    "rl/attention.py runs 256": None,
    "rl/learn_one_instance.py": None,
    "rl/sb3_maskable_ppo.py": None,
    "rl/sb3_online_ppo.py": None,
    "rl/sb3_ppo.py": None,
    "rl/single_file_ppo.py": None,
    "rl/single_file_ppo.py online": None,
    "rl/optuna_study.py": "optuna",
    "rl/tianshou_dqn.py": "tianshou",
    "rl/torchrl_ppo.py": "torchrl",
}
SHORTER = {  # so little training that its verdict means nothing
    r"learn\([\d_]+\)": "learn(1)",
    r"range\(UPDATES\)": "range(1)",
    r"range\(1000, 10\d0\)": "range(1000, 1002)",
    r"sys\.exit\((?=f?\"the trained)": "print(",
}


def has_changed(command):
    """Otherwise the tests of today's examples run it."""
    name = command.split()[0]
    shared = "rl/online_comparison.py" if "online" in command else "rl/comparison.py"
    today = {each: ROOT / "examples" / each for each in (name, shared)}
    return any(not path.exists() or read(path) != released(each) for each, path in today.items())


def released(name):
    return upgraded(SAMPLES / "examples-v2" / name)


@pytest.mark.parametrize("command", list(filter(has_changed, EXAMPLES)))
def test_a_released_example_runs(run, command, tmp_path):
    if EXAMPLES[command] and not importlib.util.find_spec(EXAMPLES[command]):
        pytest.skip("`make integrations` runs it")
    for path in (SAMPLES / "examples-v2").rglob("*.py"):
        text = upgraded(path)
        for long, short in SHORTER.items():
            text = re.sub(long, short, text)
        (tmp_path / path.name).write_text(text, encoding="utf-8")
    run([Step("sh", f"python {command.removeprefix('rl/')}")])
