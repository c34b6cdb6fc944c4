"""The figures of `m3e design` in docs/results.md.

python benchmarks/design.py search                   # against trying every design of small spaces
python benchmarks/design.py development              # other spaces, on which to choose the search's settings
python benchmarks/design.py mix XRBENCH_FOLDER       # a mix of dataflows against the best single one
"""

import contextlib
import dataclasses
import itertools
import math
import pickle
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from agents import make_solver
from m3e_bench.design.answer import recommend
from m3e_bench.design.question import pose
from m3e_bench.design.search import DesignSearch
from m3e_bench.design.space import Budget, DesignSpace
from m3e_bench.design.tables import cores_text
from m3e_bench.design.trial import SCHEDULER, judge_design, try_design
from m3e_env import read_scenario
from m3e_env.platform_file import resolve_platform

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_chip"
THREE = ("nvdla", "shidiannao", "eyeriss")
ASPECTS = (1 / 16, 1 / 4, 1, 4, 16)
ONE_KIND = {"cores": (1, 2, 3, 4), "dataflow": THREE, "aspect": ASPECTS, "other PEs": (0,)}
ONE_KIND |= {"other cores": (1,), "other dataflow": ("nvdla",), "other aspect": (1,), "other buffer": (1,)}
TWO_KINDS = {"cores": (1, 2, 3), "dataflow": THREE, "aspect": (1 / 4, 1, 4), "buffer": (1 / 2, 1)}
TWO_KINDS |= {"other PEs": (0, 1 / 4, 1 / 2), "other cores": (1,), "other dataflow": THREE}
TWO_KINDS |= {"other aspect": (1,), "other buffer": (1 / 4, 1)}


class Trials:
    """Tries a design once on few draws, and once on many."""

    def __init__(self, question):
        self.packed, self.solver, self.known = pickle.dumps(question.demand), make_solver(SCHEDULER), {}

    def try_all(self, designs, stage=""):
        return [self.one(*each) for each in designs]

    def judge(self, design, risk):
        return judge_design(design, None, risk, self.packed, self.solver, lambda: None)

    def one(self, design, to_beat):
        if (design, False) not in self.known:
            self.known[design, False] = try_design(design, 0.0, self.packed, self.solver, lambda: None)
        if not (few := self.known[design, False]).draws or few.energy >= to_beat:
            return few
        if (design, True) not in self.known:
            self.known[design, True] = try_design(design, math.inf, self.packed, self.solver, lambda: None)
        return self.known[design, True]


def small(scenario, budget, axes, base=None, **fixed):
    question = pose(read_scenario(scenario), budget, base, **fixed)
    space = dataclasses.replace(question.space, axes={**question.space.axes, **axes})
    return question._replace(space=space, given=[])


def best_of(question, trials, designs):
    """The least bandwidth and energy of those that are on time."""
    best = math.inf, math.inf
    for design in sorted(designs, key=lambda d: (d.chip.bandwidth, trials.one(d, 0.0).energy)):
        if design.chip.bandwidth > best[0] or trials.one(design, 0.0).energy > 1.01 * best[1]:
            break
        if (trial := trials.one(design, math.inf)).draws and trial.missed <= question.demand.limit:
            best = min(best, (design.chip.bandwidth, trial.energy))
    return best


def against_all(name, question, trials=None, seeds=range(10)):
    space, trials = question.space, trials or Trials(question)
    points = itertools.product(*(range(len(axis)) for axis in space.axes.values()))
    every = list(dict.fromkeys(filter(None, map(space.at, points))))
    bandwidth, energy = best_of(question, trials, every)
    assert bandwidth < math.inf, f"{name}: no design is on time, so there is nothing to find"
    hits = {"search": 0, "random": 0}
    for seed in seeds:
        search = DesignSearch(space, question.demand.limit, seed)
        search.run(len(every) // 10, trials.try_all)
        picks = np.random.default_rng(seed).choice(len(every), len(every) // 10, replace=False)
        for method, designs in (("search", search.ranking()[:1]), ("random", [every[at] for at in picks])):
            found = best_of(question, trials, designs)
            hits[method] += found[0] == bandwidth and found[1] <= 1.02 * energy
    print(
        f"{name}: {len(every):,} designs, best at {bandwidth:g} GB/s; of {len(seeds)} seeds {hits}",
        flush=True,
    )


def development():
    pair = "squeezenet:rate=150:deadline=5ms,dlrm:batch=16:rate=150:deadline=4ms"
    yield "one kind", small(pair, Budget(1024, 768, (3, 6, 12)), ONE_KIND, jobs="auto", split="auto")
    pair = "mnasnet:rate=200:deadline=3ms,squeezenet:rate=100"
    yield "two kinds", small(pair, Budget(1024, 512, (2, 4, 8)), TWO_KINDS, jobs="auto", split="auto")


def reported():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
        runpy.run_path("make_models.py", run_name="__main__")
        budget, base = Budget(2304, 1152, (3.2, 6.4, 12.8)), resolve_platform("big.toml")
        camera = small("camera.toml", budget, ONE_KIND, base, jobs="auto", split="auto")
        axes = {"cores": (1, 2, 4), "dataflow": ("nvdla",), "aspect": (1 / 4, 1, 4), "buffer": (1 / 2, 1)}
        axes |= {"other PEs": (0,), "other cores": (1,), "other dataflow": ("nvdla",)}
        axes |= {"other aspect": (1,), "other buffer": (1,), "split of ranker": ("auto",)}
        axes |= {
            "jobs of segmenter": (1, "auto"),
            "jobs of ranker": ("auto",),
            "split of segmenter": ("auto",),
        }
        axes |= {"jobs of classifier": (1, 4, "auto", 16, 32), "split of classifier": (1, "auto", "fastest")}
        choices = small("camera.toml", budget, axes, base)
    yield "camera, one kind of core", camera
    yield "camera, jobs and split", choices


class OneDataflow(DesignSpace):
    def at(self, point):
        at = self.values(point)
        return super().at(self.point(at | {"other dataflow": at["dataflow"]}))


class TwoDataflows(DesignSpace):
    def at(self, point):
        design = super().at(point)
        return design if design and len({core.dataflow for core in design.chip.cores}) > 1 else None


def mix_against_single(path):
    """The mixes are far more, so their search begins beside the best single chip, and tries more."""
    budget = Budget(4096, 2048, (6.4, 9.6, 12.8, 16, 19.2, 25.6, 38.4, 51.2))
    question = pose(read_scenario(path), budget, jobs="auto", split="auto")
    trials, space, usual = Trials(question), question.space, question.space.usual
    for kind, designs in ((OneDataflow, 100), (TwoDataflows, 140)):
        found = recommend(
            question._replace(space=kind(budget, space.base, space.axes, usual)), trials, designs, 0
        )
        figures = found.design.chip.bandwidth, 1e3 * found.judgement.energy, found.judgement.verdict.on_time
        print(
            path.stem,
            "{:g} GB/s, {:.1f} mJ, on time: {}".format(*figures),
            cores_text(found.design),
            flush=True,
        )
        usual = space.values(found.search.points[found.design])
        other = next(each for each in space.axes["dataflow"] if each != usual["dataflow"])
        usual |= {"other PEs": usual["other PEs"] or 1 / 9, "other dataflow": other, "other cores": 1}


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["mix", folder]:
            for file in sorted(Path(folder).glob("*.m"), key=lambda path: path.stat().st_size):
                mix_against_single(file)
        case ["search" | "development" as command]:
            for each in reported() if command == "search" else development():
                against_all(*each)
        case _:
            sys.exit(__doc__)
